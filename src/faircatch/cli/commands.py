"""The CLI commands. Each defers its imports until it runs, so that `--help` starts quickly."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import faircatch
from faircatch import api
from faircatch.cli.exit_codes import GateFailure, guard_stdout, print_stderr
from faircatch.cli.options import SingleValueCommand, add_options_from
from faircatch.cli.progress import report_progress
from faircatch.command_registry import COMMANDS, CommandDefinition
from faircatch.errors import SpecError
from faircatch.spec.options import (
    HistoryOption,
    InputKeywords,
    OverwriteOption,
    PrefixOption,
    ReasonsOption,
    get_options,
)
from faircatch.utils.formatting import escape_controls, format_count, format_percent

if TYPE_CHECKING:
    from faircatch.reporting.results import Result

app = typer.Typer(
    help="Audit fraud data and fraud models for fairness.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
register_command = app.command(cls=SingleValueCommand)


class Gate(StrEnum):
    """The values of `--fail-on`."""

    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


DataArgument = Annotated[str, Argument(metavar="DATA", help="A file, a folder, a glob or a postgresql:// address.")]
AsJson = Annotated[bool, Option("--json", help="Print the result document in place of the summary.")]
Details = Annotated[bool, Option("--details", help="Print all the evidence, not just one screen.")]
RowCount = Annotated[int, Option(metavar="N", help="How many transactions.")]
RowSeed = Annotated[int, Option(metavar="N", help="The same seed gives the same rows.")]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"faircatch {faircatch.__version__}")
        raise typer.Exit


@app.callback()
def _configure_streams(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def _add_result_command(name: str, definition: CommandDefinition) -> None:
    """Add the command `name`, which calls the function of `definition`, prints its result and applies `--fail-on`."""
    function = getattr(api, definition.function_name)

    def run_command(data: DataArgument, as_json: AsJson = False, details: Details = False, **options: Any) -> None:
        fail_on = options.pop("fail_on", None)
        with report_progress(options["out"]):
            if options.get("remedy") and options["out"] is None:
                raise SpecError("--remedy chooses the model to save, so it needs --out.")
            result = function(data, **options)
            _print_result(result, options["out"], as_json=as_json, details=details)
            if options.get("write"):
                print_stderr(f"Wrote {options['write']}")
            if fail_on and result.fails_gate(fail_on):
                raise GateFailure

    gate_option = {"fail_on": Annotated[Gate | None, Option(help=definition.gate_help)]} if definition.gate_help else {}
    summary = function.__doc__.partition("\n")[0]
    app.command(name, cls=SingleValueCommand, help=summary)(add_options_from(gate_option, function)(run_command))


for _name, _definition in COMMANDS.items():
    _add_result_command(_name, _definition)


@register_command
@add_options_from(get_options(InputKeywords))
def score(
    model: Annotated[Path, Argument(metavar="MODEL", help="The model folder that `audit --out` wrote.")],
    data: DataArgument,
    write: Annotated[str, Option(metavar="FILE", help="Where to save the scored rows, as Parquet or CSV.")],
    history: HistoryOption = None,
    reasons: ReasonsOption = 0,
    prefix: PrefixOption = "",
    overwrite: OverwriteOption = False,
    as_json: Annotated[bool, Option("--json", help="Print the counts as JSON.")] = False,
    **options: Any,
) -> None:
    """Apply a saved model: add score and alert to each row, in input order."""
    import json

    with report_progress():
        fraud_model = faircatch.load_model(model)
        summary = fraud_model.write_scores(
            data, write, history=history, reasons=reasons, prefix=prefix, overwrite=overwrite, **options
        )
        for name, row_count in summary.missing.items():
            print_stderr(f"{name}: missing on {format_count(row_count, 'row')}, which were still scored.")
        message = f"Scored {format_count(summary.rows, 'row')} into {write}"
        if summary.alerts is not None:
            message += f", with {format_count(summary.alerts, 'alert')}"
            if summary.rows and (expected_alert_rate := fraud_model.saved.expected.get("alert_rate")):
                alert_rate = summary.alerts / summary.rows
                message += f" ({format_percent(alert_rate)}; its audit had {format_percent(expected_alert_rate)})"
        _print_line(json.dumps(summary.to_dict(), indent=2) if as_json else message)


@register_command
@add_options_from()
def report(
    result: Annotated[Path, Argument(metavar="RESULT.json", help="A saved result.")],
    out: Annotated[Path | None, Option(metavar="DIR|FILE.html", help="Default: report.html beside the result.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Render the report again from a saved result."""
    from faircatch.files.atomic_write import to_local_path
    from faircatch.files.output_directory import REPORT, plan_report_output

    with report_progress():
        html = faircatch.load_result(result).to_html()
        result = to_local_path(result)
        result_directory = result if result.is_dir() else result.parent
        report_path = to_local_path(out or result_directory)
        if report_path.suffix.lower() not in (".html", ".htm"):
            report_path /= REPORT
        with plan_report_output(report_path, [result], overwrite=overwrite).stage_files() as staging_directory:
            (staging_directory / report_path.name).write_text(html, encoding="utf-8")
        _print_line(f"Wrote {report_path}")


@register_command
@add_options_from(api.draft_spec)
def init(data: DataArgument, **options: Any) -> None:
    """Print a commented draft of a spec for this table."""
    with report_progress():
        draft = api.draft_spec(data, **options)
        with guard_stdout():
            typer.echo(draft.encode(), nl=False)


@register_command
@add_options_from()
def simulate(
    file: Annotated[str, Argument(metavar="FILE", help="Where to write, as CSV or Parquet.")],
    rows: RowCount = 100_000,
    seed: RowSeed = 0,
    plant: Annotated[
        list[str] | None, Option(metavar="NAME", help="starved-group, recall-gap or curable-gap; repeatable.")
    ] = None,
    fraud_rate: Annotated[float, Option(metavar="R", help="The share of fraud, before any is planted away.")] = 0.01,
    from_day: Annotated[
        int, Option(metavar="N", help="Plant only from this day on, of 30, for a monitor to catch.")
    ] = 1,
    overwrite: OverwriteOption = False,
) -> None:
    """Write seeded, PaySim-shaped transactions, with or without planted disparities."""
    with report_progress():
        faircatch.simulate(
            rows,
            seed=seed,
            plant=plant or (),
            fraud_rate=fraud_rate,
            from_day=from_day,
            write=file,
            overwrite=overwrite,
        )
        _print_line(f"Wrote {format_count(rows, 'simulated transaction')} to {file}")


@register_command
@add_options_from()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the report.")] = Path("faircatch-demo"),
    rows: RowCount = 200_000,
    seed: RowSeed = 0,
    overwrite: OverwriteOption = False,
    as_json: AsJson = False,
    details: Details = False,
) -> None:
    """Find a planted gap in simulated transactions, close it, and write a report on each."""
    from faircatch.cli.demo import audit_planted_gap, audit_with_remedy

    with report_progress():
        table, baseline = audit_planted_gap(rows, seed, out, overwrite=overwrite)
        _print_result(baseline, out, as_json=as_json, details=details)
        if remedied := audit_with_remedy(table, baseline, out / "after", overwrite=overwrite):
            gap_before, gap_after = (
                result.fairness["balance_group"].checks.recall_gap.value or 0 for result in (baseline, remedied)
            )
            print_stderr(
                f"With the new inputs and as many alerts, the gap in frauds caught goes from {100 * gap_before:.0f} "
                f"to {100 * gap_after:.0f} points."
            )
            print_stderr(f"Wrote {out / 'after' / 'report.html'}")


def _print_line(line: str) -> None:
    with guard_stdout():
        typer.echo(escape_controls(line))


def _print_result(result: Result, out: Path | str | None, *, as_json: bool, details: bool) -> None:
    """Print `result` as JSON if `as_json`, or else as text, and name the report that was saved in `out`."""
    with guard_stdout():
        if as_json:
            sys.stdout.write(result.to_json())
        else:
            from faircatch.reporting.renderers.terminal import render_text

            sys.stdout.write(render_text(result, stream=sys.stdout, details=details))
    if out is not None:
        print_stderr(f"Wrote {Path(out, 'report.html')}")
