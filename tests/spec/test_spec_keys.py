"""Every spec key, given to every command, changes its output, is rejected by name, or is documented as not its own."""

import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import faircatch
from faircatch.command_registry import COMMANDS
from faircatch.spec.model import Excluded, Feature, Grouping, Section, Spec

ALL_COMMANDS = [*COMMANDS, "score", "init"]
NAMED_SECTIONS = {"groups": Grouping, "features": Feature, "excluded": Excluded}
# The entry of each named section that receives a key.
ENTRY_NAMES = {"groups": "tier", "features": "input", "excluded": "other_risk"}
BASE_KEYS = {
    "data.label": "y",
    "data.time": "day",
    "data.score": "risk",
    "groups.column": "zone",
    "features.sql": "noise",
}
BASE_KEYS_BY_COMMAND = {"monitor": {"monitor.since": "2025-03-03"}}
TRAINED = {"data.score": None}
DECIDED = {"data.score": None, "data.decision": "action", "data.alert_value": "decline"}
REORDERED = DECIDED | {"data.alert_value": None, "data.actions": ["approve", "decline", "review"]}
BY_ACTION = {"groups.column": "action"}
BINNED = {"groups.column": "amount", "groups.edges": [50]}
# These conflict with another key of their section, so they cannot all be given at once.
EXCLUSIVE_KEYS = {"data.actions", "operating_point.false_alarm_rate", "operating_point.alert_rate"}
# `compare` takes a pair of each as options, and not those of the spec.
PAIRED_KEYS = ["data.score", "data.decision"]
PARTLY_LABELLED = {"data.label": "reviewed_label"}


def build_gate_probe(name, value):
    return value, {"limits.gates": name, "data.amount": "amount", "data.entity": "customer"}


# By key: a value, and the other keys without which it can have no effect. None removes a key of `BASE_KEYS`.
PROBES = {
    "notes": ("A sentence for the result.", {}),
    # Expected counts under 5 need a seeded Monte Carlo test.
    "seed": (1, BINNED | {"groups.edges": [2, 50]}),
    "data.label": ("other_label", {}),
    "data.positive": (0, {}),
    "data.amount": ("amount", {}),
    "data.time": ("other_day", {"data.time": "day", "data.as_of": "2025-04-20"}),
    "data.entity": ("customer", {}),
    "data.score": ("amount", {}),
    "data.decision": ("other_label", {}),
    "data.alert_value": ("review", DECIDED),
    "data.actions": (["approve", "review", "decline"], REORDERED),
    "data.fraud_class": (0, {}),
    "data.legit_weight": (5, {}),
    "data.weight": ("sampling_weight", {}),
    "data.unlabelled": ("legitimate", PARTLY_LABELLED),
    "data.verified_labels": (True, DECIDED | {"data.label": "censored_label"}),
    "data.missing_group": ("random", {"groups.column": "partial_region"}),
    "data.outcome": ("default", {}),
    "data.simulated": (True, {}),
    "data.maturity": ("14d", {}),
    "data.as_of": ("2025-04-20", {}),
    "data.period": ("14", {}),
    "data.where": ("amount > 10", {}),
    "data.split": ("time", TRAINED),
    "data.test_share": (0.4, TRAINED | {"data.split": "time"}),
    "data.missing": (["north", "web", "app"], {}),
    "data.text": ("no_such_column", {}),
    "data.encoding": ("utf-16", {}),
    "data.delimiter": (";", {}),
    "data.escape": ("e", {}),
    "data.decimal": (",", {"data.where": "amount > 10"}),
    "data.date_format": ("%Y-%d-%m", {"data.as_of": "2025-04-20"}),
    "data.timezone": ("Pacific/Auckland", {"data.time": "instant", "data.as_of": "2025-04-20"}),
    "data.header_row": (2, {}),
    "data.sheet": ("Second", {}),
    "operating_point.threshold": (0.3, {}),
    "operating_point.false_alarm_rate": (0.3, {}),
    "operating_point.alert_rate": (0.5, {}),
    "groups.column": ("channel", {}),
    "groups.sql": ("amount > 50", {"groups.column": None, "groups.sql": "amount > 30"}),
    "groups.cross": (["region", "channel"], {"groups.column": None, "groups.cross": ["zone", "channel"]}),
    "groups.values": ({"Upland": "north"}, {}),
    "groups.otherwise": ("Lowland", {"groups.values": {"Upland": "north"}}),
    "groups.edges": ([30], BINNED),
    "groups.quantiles": (2, {"groups.column": "amount"}),
    "groups.labels": (["small", "large"], BINNED),
    "groups.ranks": ([1, 3], BINNED),
    "groups.no_fraud_expected": ("island", {}),
    "groups.why": ("It stands for wealth.", {}),
    "features.sql": ("amount > 50", {}),
    "features.categories": (["web"], {"features.sql": "channel"}),
    "features.why": ("Some channels are riskier.", {}),
    "features.risk": ("It may track the region.", {}),
    "excluded.kind": ("leak", {"features.sql": None}),
    "excluded.why": ("It is set after the decision.", {"excluded.kind": "leak", "features.sql": None}),
    "limits.recall_gap": (0.01, {}),
    "limits.false_alarm_ratio": (0.99, BY_ACTION),
    "limits.statistical_parity_difference": (0.01, BY_ACTION),
    "limits.equalized_odds_difference": (0.01, {}),
    "limits.recall_ratio": (0.99, {}),
    "limits.money_recall_gap": build_gate_probe("money_recall_gap", 0.01),
    "limits.victims_protected_gap": build_gate_probe("victims_protected_gap", 0.01),
    "limits.customers_disturbed_ratio": build_gate_probe("customers_disturbed_ratio", 0.99),
    "limits.gates": ("statistical_parity_difference", {}),
    "limits.strength_bands": ([0.001, 0.002], {}),
    "limits.recall_loss": (0.9, {}),
    "monitor.since": ("2025-03-17", {}),
    "monitor.recall_floor": (0.99, {}),
    "monitor.group_recall_floor": (0.99, {}),
    "monitor.drift": (0.99, {}),
    "monitor.limits": ("recall_gap", {}),
}


def list_spec_keys():
    """Return every key of the spec, as "section.key" if it is in a section."""
    keys = []
    for name, field in Spec.model_fields.items():
        section = NAMED_SECTIONS.get(name, field.annotation)
        is_section = inspect.isclass(section) and issubclass(section, Section)
        keys += [f"{name}.{key}" for key in section.model_fields] if is_section else [name]
    return keys


def read_documented_commands():
    """Return, by key, the commands that docs/spec.md says it belongs to. A key that it does not list belongs to all."""
    text = (Path(__file__).parents[2] / "docs" / "spec.md").read_text(encoding="utf-8")
    table = text.partition("| Key | Belongs to |")[2].partition("\n\n")[0]
    commands_by_key = {}
    for row in table.splitlines()[2:]:
        patterns, commands = (re.findall(r"`([^`]+)`", cell) for cell in row.split("|")[1:3])
        for pattern in patterns:
            keys = [key for key in list_spec_keys() if pattern in (key, f"[{key.partition('.')[0]}]")]
            assert keys, f"docs/spec.md lists {pattern}, which is not a spec key"
            commands_by_key |= dict.fromkeys(keys, commands)
    return commands_by_key


def generate_log(row_count=800):
    """Return 16 weeks of rows with an unfair score, a drifting column, and a column for each of `PROBES`."""
    generator = np.random.default_rng(0)
    day_index = np.sort(generator.integers(0, 112, row_count))
    day = pd.Timestamp("2025-01-06") + pd.to_timedelta(day_index, "D")
    region = generator.choice(["north", "south"], row_count)
    is_fraud = generator.random(row_count) < 0.3
    risk = 1 / (1 + np.exp(-generator.normal(is_fraud * np.where(region == "north", 1, 4) - 1)))
    action = np.select([risk > 0.8, risk > 0.5], ["decline", "review"], "approve")
    return pd.DataFrame(
        {
            "region": region,
            "partial_region": np.where(generator.random(row_count) < 0.3, None, region),
            "zone": np.where(~is_fraud & (generator.random(row_count) < 0.2), "island", region),
            "channel": np.where(generator.random(row_count) < np.where(day_index > 70, 0.05, 0.6), "app", "web"),
            "noise": generator.normal(day_index > 70, 0.3).round(2),
            "amount": generator.uniform(1, 100, row_count).round(2),
            "customer": generator.integers(0, 200, row_count),
            "sampling_weight": generator.integers(1, 4, row_count),
            "day": day,
            "other_day": day + pd.Timedelta(days=20),
            "instant": (day + pd.Timedelta(hours=20)).tz_localize("UTC"),
            "risk": risk.round(3),
            "other_risk": generator.beta(1 + 2 * is_fraud, 2).round(3),
            "action": action,
            "y": is_fraud.astype(int),
            "other_label": (generator.random(row_count) < risk).astype(int),
            "reviewed_label": np.where(generator.random(row_count) < 0.7, is_fraud, np.nan),
            "censored_label": (is_fraud | (action == "decline")).astype(int),
        }
    )


def build_spec(values):
    """Return the spec with `values`, which are keyed as in `list_spec_keys`."""
    spec = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        table = spec
        for section in [*sections, *(ENTRY_NAMES[section] for section in sections if section in ENTRY_NAMES)]:
            table = table.setdefault(section, {})
        table[name] = value
    return spec


def to_keyword(key):
    return key.rpartition(".")[2]


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    """Return a function that runs a command with spec values, and returns its output or its error."""
    directory = tmp_path_factory.mktemp("spec_keys")
    path = directory / "log.csv"
    generate_log().to_csv(path, index=False)
    workbook_path = directory / "log.xlsx"
    generate_log(10).drop(columns="instant").to_excel(workbook_path, index=False)

    @cache
    def load_model():
        features = {"channel": {}, "amount": {}, "days": {"sql": "isodow(instant) + isodow(day)"}}
        spec = {"data": {"label": "y"}, "groups": {"region": {}}, "features": features}
        # With naive training times, `score` needs a time zone for the zoned times of `path`.
        rows = generate_log().assign(instant=lambda log: log.instant.dt.tz_localize(None))
        faircatch.audit(rows, spec=spec, remedies=False, threads=1, out=directory / "audit")
        return faircatch.load_model(directory / "audit" / "model")

    def compute_output(command, values):
        data = workbook_path if "data.sheet" in values else path
        if command in ("score", "init"):
            # These take no spec, so a key is given as a keyword.
            keywords = {to_keyword(key): value for key, value in values.items()}
            if command == "score":
                return load_model().score(data, **({"timezone": "UTC", "threads": 1} | keywords)).to_pydict()
            return faircatch.draft_spec(data, **({"label": "y", "groups": ["region"], "threads": 1} | keywords))
        options = {"remedies": "limits.recall_loss" in values} if command == "audit" else {}
        if command == "compare":
            options = (
                {"decision": ["action"] * 2} if "data.alert_value" in values else {"score": ["risk", "other_risk"]}
            )
        run = getattr(faircatch, COMMANDS[command].function_name)
        document = run(data, spec=build_spec(values), threads=1, **options).to_dict()
        provenance = document.pop("provenance")
        return document, provenance["simulated"], provenance["spec"].get("notes")

    outputs = {}

    def run_cached(command, values):
        values = {key: value for key, value in values.items() if value is not None}
        cache_key = (command, repr(sorted(values.items())))
        if cache_key not in outputs:
            try:
                outputs[cache_key] = compute_output(command, values)
            except faircatch.FaircatchError as error:
                outputs[cache_key] = error
        return outputs[cache_key]

    return run_cached


def build_base_values(command, context):
    """Return the keys that `command` needs in order to run, updated with those of `context` that it can take."""
    if command in COMMANDS:
        return BASE_KEYS | BASE_KEYS_BY_COMMAND.get(command, {}) | context
    values = {"data.time": "day"} | context
    return {key: value for key, value in values.items() if has_keyword(command, key)}


def has_keyword(command, key):
    functions = {name: getattr(faircatch, definition.function_name) for name, definition in COMMANDS.items()}
    functions |= {"score": faircatch.FraudModel.score, "init": faircatch.draft_spec}
    return to_keyword(key) in inspect.signature(functions[command]).parameters


def list_foreign_keys(command):
    """Return the keys that docs/spec.md lists as belonging to other commands than `command`."""
    return [key for key, commands in read_documented_commands().items() if command not in commands]


def is_accounted_for(run_command, command, key):
    """Return whether `command` rejects `key` by name, or else has another output or error with it than without."""
    value, context = PROBES[key]
    base_values = build_base_values(command, context)
    output = run_command(command, base_values | {key: value})
    if isinstance(output, Exception) and re.search(rf"(--|\.|\b){to_keyword(key)}\b", str(output).replace("-", "_")):
        return True
    base_output = run_command(command, base_values)
    assert not isinstance(base_output, Exception), key
    return output != base_output


def test_every_spec_key_has_a_probe():
    assert sorted(PROBES) == sorted(list_spec_keys())


@pytest.mark.parametrize("command", COMMANDS)
def test_keys_of_other_commands_are_not_options_and_have_no_effect(run_command, command):
    foreign_keys = list_foreign_keys(command)
    assert [key for key in foreign_keys if has_keyword(command, key)] == ([] if command != "compare" else PAIRED_KEYS)
    values = {key: PROBES[key][0] for key in foreign_keys if key not in EXCLUSIVE_KEYS}
    base_values = build_base_values(command, {})
    output = run_command(command, base_values | values)
    assert not isinstance(output, Exception)
    assert output == run_command(command, base_values)


@pytest.mark.slow
@pytest.mark.parametrize("command", ALL_COMMANDS)
def test_every_other_key_is_used_or_rejected_by_name(run_command, command):
    foreign_keys = list_foreign_keys(command) if command in COMMANDS else []
    keys = [key for key in list_spec_keys() if key not in foreign_keys]
    assert [key for key in keys if not is_accounted_for(run_command, command, key)] == []


@pytest.mark.parametrize("option", [{"alert_value": 1}, {"period": "week"}, {"split": "folds"}], ids=str)
def test_option_without_the_column_or_model_that_it_applies_to_is_rejected(option):
    with pytest.raises(faircatch.SpecError, match=f"^{next(iter(option))} "):
        faircatch.audit(generate_log(100), label="y", groups=["region"], score="risk", **option)
