"""Times faircatch beside its peers, each in an environment of its own. Run it on an idle machine."""

import argparse
import compileall
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import inputs
import measure
from environments import SCRIPT_DIRECTORY, ensure_environment

import faircatch

FAIRCATCH = [sys.executable, "-m", "faircatch"]


class Benchmark:
    """The benchmark's sections, configured by the command-line `options`. Each `time_*` method prints table rows."""

    def __init__(self, options):
        self.options = options
        self.work_directory = options.work.resolve()
        self.work_directory.mkdir(parents=True, exist_ok=True)
        self.compare_commands = partial(measure.compare_commands, repeat_count=options.repeats)

    def time_small_csv(self):
        path = inputs.simulate_transactions(self.work_directory / "small.csv", 10_000, fraud_rate=0.03)
        self._time_core_commands("10,000 rows", path)
        audit_directory = self._ensure_audit(path)
        arguments_by_title = {
            "`--help`": ["--help"],
            "`report`": ["report", audit_directory / "result.json", "--out", "."],
            "`init`, 10,000 rows": ["init", path, "--label", "isFraud"],
            "`demo`": ["demo"],
            "`simulate`, 1M rows": ["simulate", "rows.csv", "--rows", 1_000_000],
        }
        self.compare_commands({title: [*FAIRCATCH, *arguments] for title, arguments in arguments_by_title.items()})

    def time_full_csv(self):
        self._time_core_commands("6.4M rows", self._ensure_full_csv())

    def time_full_parquet(self):
        self._time_core_commands("6.4M rows, Parquet", self._ensure_full_parquet(), with_recipe_audit=False)

    def time_frame_calls(self):
        """Time the Python API on a loaded pandas frame."""
        path = self._ensure_full_parquet()
        model_directory = self._ensure_audit(self._ensure_full_csv()) / "model"
        compare_calls = partial(self.compare_commands, as_call=True)
        proxies_call = _build_call_command("detect_proxies", path)
        compare_calls({"`detect_proxies`": proxies_call}, self._build_recipe_peer("proxies", path))
        features_call = _build_call_command("audit_features", path, write="f.parquet", with_groups=True)
        compare_calls({"`audit_features`": features_call}, self._build_recipe_peer("features", path, "f.parquet"))
        score_call = _build_call_command("write_scores", path, model=str(model_directory), write="s.parquet")
        score_peer = self._build_recipe_peer("score", path, "s.parquet", model_directory)
        compare_calls({"`write_scores`": score_call}, score_peer)
        compare_calls({"`audit`, no remedies": _build_call_command("audit", path, remedies=False)})

    def time_decision_audit(self):
        path = inputs.generate_decisions(self.work_directory / "decisions.csv")
        peers = {
            "Aequitas": self._build_tool_command("aequitas", "aequitas_decisions", path),
            "OxonFair": self._build_tool_command("oxonfair", "oxonfair_decisions", path),
        }
        command = [*FAIRCATCH, "audit", path, "--label", "y", "--group", "g", "--decision", "d"]
        self.compare_commands({"given decisions, 1.27M rows": command}, peers)
        peers["Fairlearn, one bootstrap replicate"] = self._build_tool_command("recipe", "fairlearn_replicate", path)
        audit_call = _build_call_command("audit", path, label="y", groups=["g"], decision="d")
        self.compare_commands({"the same, as a call": audit_call}, peers, as_call=True)

    def time_array_calls(self):
        """Time `evaluate_fairness` on a loaded pandas frame. The verdict on the small table is inconclusive."""
        large_path = inputs.generate_decisions(self.work_directory / "decisions.csv")
        small_path = inputs.generate_decisions(self.work_directory / "decisions-5000.csv", 5_000)
        for size_label, path in {"1.27M rows": large_path, "5,000 rows": small_path}.items():
            command = [sys.executable, SCRIPT_DIRECTORY / "faircatch_arrays.py", path]
            peers = {
                "Aequitas": self._build_tool_command("aequitas", "aequitas_decisions", path),
                "Fairlearn's `MetricFrame`": self._build_tool_command("recipe", "fairlearn_decisions", path),
            }
            self.compare_commands({f"`evaluate_fairness`, {size_label}": command}, peers, as_call=True)

    def time_production_inputs(self):
        """Time a join, scoring by external models and, with --postgres, a database query."""
        keyed_path, customers_path, joined_path = inputs.generate_join_tables(
            self.work_directory, self._ensure_full_parquet()
        )
        flags = ["--label", "isFraud", "--score", "amount", "--group", "region", "--no-remedies"]
        join_command = [*FAIRCATCH, "audit", keyed_path, "--join", customers_path, "--on", "who", *flags]
        self.compare_commands(
            {"`audit --join`, 1M customers": join_command},
            {"the same, joined beforehand": [*FAIRCATCH, "audit", joined_path, *flags]},
        )
        for library in ("xgboost", "lightgbm", "catboost"):
            script = [sys.executable, SCRIPT_DIRECTORY / "models.py", library]
            self.compare_commands(
                {f"scoring by {library}": [*script, "faircatch", keyed_path]},
                {"its `predict_proba`": [*script, "native", keyed_path]},
                as_call=True,
            )
        if address := self.options.postgres:
            inputs.load_into_postgres(address, self._ensure_full_parquet())
            command = [*FAIRCATCH, "proxies", address, "--query", "SELECT * FROM faircatch_benchmark"]
            peer_command = self._build_peer_command("sql", "read_sql.py", address)
            self.compare_commands({"`proxies` from PostgreSQL": command}, {"`pandas.read_sql` alone": peer_command})

    def time_monitor(self):
        path = inputs.generate_live_log(self.work_directory / "log-1000000.parquet", 1_000_000)
        options = {"label": "y", "groups": ["g"], "score": "score", "time": "when", "since": "2025-03-31"}
        peers = {
            name: self._build_peer_command(name.lower(), "monitors.py", name.lower(), path)
            for name in ("NannyML", "Evidently")
        }
        self.compare_commands({"`monitor`, 1M rows": [*FAIRCATCH, "monitor", path, *_format_flags(options)]}, peers)
        monitor_call = _build_call_command("monitor", path, **options)
        self.compare_commands({"the same, as a call": monitor_call}, peers, as_call=True)

    def time_daily_monitor(self):
        """Time `monitor` on small logs of 100 groups, by day."""
        options = {"label": "y", "groups": ["g"], "score": "score", "time": "when", "since": "2025-05-06"}
        shapes = {"no change": {}, "ten features drift": {"day_count": 60, "drifting_count": 10}}
        for title, shape in shapes.items():
            path = inputs.generate_daily_log(self.work_directory / f"daily, {title}.csv", **shape)
            command = [*FAIRCATCH, "monitor", path, *_format_flags(options), "--period", "day"]
            self.compare_commands({f"`monitor`, 100 groups by day, {title}": command})

    def time_model_comparison(self):
        path = inputs.generate_live_log(self.work_directory / "log-1000000.parquet", 1_000_000)
        arguments = [path, "--label", "y", "--group", "g", "--score", "score"]
        self.compare_commands(
            {"`compare`, 1.25M rows": [*FAIRCATCH, "compare", *arguments, "--score", "number_1"]},
            {"one audit": [*FAIRCATCH, "audit", *arguments, "--no-remedies"]},
        )

    def time_table_shapes(self):
        """Time tables with many features, many groups or a high fraud rate."""
        shapes = {
            "20 features": {"numeric_count": 20},
            "200 features": {"numeric_count": 200},
            "500 groups": {"group_count": 500},
            "30% positives": {"fraud_rate": 0.3},
            "30 text columns": {"numeric_count": 2, "text_count": 30},
        }
        flags_by_command = {"proxies": [], "features": [], "audit": ["--no-remedies"]}
        for title, shape in shapes.items():
            path = inputs.generate_table(self.work_directory / f"{title}.csv", **shape)
            commands = {
                f"`{command}`, {title}": [*FAIRCATCH, command, path, "--label", "y", "--group", "g", *flags]
                for command, flags in flags_by_command.items()
            }
            self.compare_commands(commands)

    def time_table_sizes(self):
        """Time every command at each row count in --rows, on Parquet, CSV and a loaded frame."""
        for row_count in self.options.rows:
            live_count = row_count * 4 // 5
            parquet_path = inputs.generate_live_log(self.work_directory / f"log-{live_count}.parquet", live_count)
            csv_path = inputs.convert_to_csv(parquet_path.with_suffix(".csv"), parquet_path)
            for command, function_name, job_options in self._list_jobs():
                options = job_options | {"memory": "2GB"}
                model_arguments = [options["model"]] if command == "score" else []
                flags = _format_flags({name: value for name, value in options.items() if name != "model"})
                title = f"`{command}`, {row_count:,} rows"
                commands = {
                    f"{title}, {file_format}": [*FAIRCATCH, command, *model_arguments, path, *flags]
                    for file_format, path in {"Parquet": parquet_path, "CSV": csv_path}.items()
                }
                self.compare_commands(commands)
                call_command = _build_call_command(function_name, parquet_path, **options)
                self.compare_commands({f"{title}, a frame": call_command}, as_call=True)

    def _list_jobs(self):
        """Return (command, API function name, options for the live log) for each command that reads a table."""
        role_options = {"label": "y", "groups": ["g"]}
        training_options = role_options | {"exclude": ["score"]}
        training_path = inputs.generate_live_log(self.work_directory / "log-80000.parquet", 80_000)
        model_directory = self._ensure_audit(training_path, *_format_flags(training_options)) / "model"
        return [
            ("init", "draft_spec", role_options),
            ("proxies", "detect_proxies", role_options),
            ("features", "audit_features", training_options | {"write": "f.parquet"}),
            ("audit", "audit", training_options | {"out": "."}),
            ("score", "write_scores", {"model": str(model_directory), "write": "s.parquet", "prefix": "new_"}),
            ("compare", "compare", role_options | {"score": ["score", "number_1"]}),
            ("monitor", "monitor", role_options | {"score": "score", "time": "when", "since": "2025-03-31"}),
        ]

    def _time_core_commands(self, size_label, path, *, with_recipe_audit=True):
        """Time proxies, features, score and audit on `path` against the peers. `size_label` ends each row's title."""
        peers = self._build_core_peers("proxies", path)
        if path.suffix == ".csv":
            peers["OxonFair"] = self._build_tool_command("oxonfair", "oxonfair_proxies", path)
        self.compare_commands({f"`proxies`, {size_label}": [*FAIRCATCH, "proxies", path]}, peers)
        features_command = [*FAIRCATCH, "features", path, "--write", "f.parquet", "--with-groups"]
        features_peer = self._build_core_peers("features", path, "f.parquet")
        self.compare_commands({f"`features --write`, {size_label}": features_command}, features_peer)
        model_directory = self._ensure_audit(path) / "model"
        for output_name in dict.fromkeys(["s.parquet", f"s{path.suffix}"]):
            score_command = [*FAIRCATCH, "score", model_directory, path, "--write", output_name]
            score_peer = self._build_core_peers("score", path, output_name, model_directory)
            self.compare_commands({f"`score` to {Path(output_name).suffix}, {size_label}": score_command}, score_peer)
        audit_command = [*FAIRCATCH, "audit", path, "--out", "."]
        audit_commands = {
            f"`audit --no-remedies`, {size_label}": [*audit_command, "--no-remedies"],
            f"`audit`, {size_label}": audit_command,
        }
        self.compare_commands(audit_commands, self._build_recipe_peer("audit", path) if with_recipe_audit else None)

    def _ensure_full_csv(self):
        """Return the path of --full, or else of a simulated CSV file with PaySim's row count."""
        default_path = self.work_directory / "full.csv"
        return (self.options.full or inputs.simulate_transactions(default_path, inputs.PAYSIM_ROW_COUNT)).resolve()

    def _ensure_full_parquet(self):
        csv_path = self._ensure_full_csv()
        return inputs.convert_to_parquet(self.work_directory / f"{csv_path.stem}.parquet", csv_path)

    def _ensure_audit(self, path, *flags):
        """Return the output directory of an audit of `path` with `flags`, which is run on first use."""

        def run_audit(output_directory):
            command = [*FAIRCATCH, "audit", path, *flags, "--no-remedies", "--out", output_directory]
            subprocess.run(command, check=True, capture_output=True)

        return inputs.ensure_path(self.work_directory / f"audit-{path.stem}", run_audit)

    def _build_recipe_peer(self, job_name, *arguments):
        """Return {title: command line} for the job `job_name` of peers/recipe.py."""
        title = "pandas and the booster" if job_name == "score" else "the recipe"
        return {title: self._build_peer_command("recipe", "recipe.py", job_name, *arguments)}

    def _build_core_peers(self, job_name, *arguments):
        """Return {title: command line} for the job `job_name` of the recipe and of hand-written Polars."""
        title = "Polars and the booster" if job_name == "score" else "Polars"
        polars_command = self._build_peer_command("polars", "polars_jobs.py", job_name, *arguments)
        return self._build_recipe_peer(job_name, *arguments) | {title: polars_command}

    def _build_tool_command(self, environment, job_name, path):
        return self._build_peer_command(environment, "tools.py", job_name, path)

    def _build_peer_command(self, environment, script_name, *arguments):
        """Return the command line that runs `script_name` with `arguments` in the virtual `environment`."""
        return [ensure_environment(environment, self.work_directory), SCRIPT_DIRECTORY / script_name, *arguments]


SECTIONS = {
    "small": Benchmark.time_small_csv,
    "full": Benchmark.time_full_csv,
    "parquet": Benchmark.time_full_parquet,
    "frames": Benchmark.time_frame_calls,
    "decisions": Benchmark.time_decision_audit,
    "arrays": Benchmark.time_array_calls,
    "production": Benchmark.time_production_inputs,
    "monitor": Benchmark.time_monitor,
    "daily": Benchmark.time_daily_monitor,
    "comparing": Benchmark.time_model_comparison,
    "shapes": Benchmark.time_table_shapes,
    "sizes": Benchmark.time_table_sizes,
}


def _build_call_command(function_name, path, **options):
    """Return the command line that times the API function `function_name` with `options` on the table at `path`."""
    return [sys.executable, SCRIPT_DIRECTORY / "faircatch_call.py", function_name, path, json.dumps(options)]


def _format_flags(options):
    """Return the API's keyword `options` as command-line flags, with one flag per list item."""
    flags = []
    for name, value in options.items():
        flag = "group" if name == "groups" else name
        values = value if isinstance(value, list) else [value]
        flags += [f"--{flag}={item}" for item in values]
    return flags


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--full", type=Path, help="a full-size CSV in PaySim's layout; default: simulated")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 6_400_000, 64_000_000], help="for sizes")
    parser.add_argument("--postgres", help="the address of a scratch database, in which a table will be made")
    parser.add_argument("--work", type=Path, default=Path(".benchmarks"), help="for tables and environments")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown_sections := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown_sections)}")
    compileall.compile_dir(Path(faircatch.__file__).parent, quiet=1)  # pip has byte-compiled the peers too.
    benchmark = Benchmark(options)
    for section in options.sections or SECTIONS:
        print(f"\n### {section}\n\n{measure.HEADER}", flush=True)
        SECTIONS[section](benchmark)


if __name__ == "__main__":
    main()
