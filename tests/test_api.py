"""Tests that the public functions accept the options of their commands, and that their docstring examples run."""

import doctest
import inspect

import pytest
import typer
from tables import ROLES, generate_payments

import faircatch
from faircatch.cli.commands import app
from faircatch.command_registry import COMMANDS

PUBLIC_OBJECTS = [
    getattr(faircatch, name)
    for name in [*faircatch.__all__, "FeatureTransformer"]
    if "Error" not in name and "__" not in name
]
PUBLIC_OBJECTS += [faircatch.FraudModel.score, faircatch.FraudModel.write_scores, faircatch.Result.save]
parametrize_public_objects = pytest.mark.parametrize(
    "public_object", PUBLIC_OBJECTS, ids=lambda public_object: public_object.__name__
)


@pytest.fixture(scope="module")
def saved_audit(tmp_path_factory):
    """A directory that contains a saved audit in audit/, and the audited rows."""
    directory = tmp_path_factory.mktemp("examples")
    rows = faircatch.simulate(3_000, fraud_rate=0.1)
    faircatch.audit(rows, remedies=False, out=directory / "audit")
    return directory, rows


@parametrize_public_objects
def test_docstring_example_passes(public_object, saved_audit, monkeypatch):
    monkeypatch.chdir(saved_audit[0])
    global_names = {"faircatch": faircatch, "rows": saved_audit[1]}
    examples = doctest.DocTestParser().get_doctest(
        inspect.getdoc(public_object), global_names, public_object.__name__, None, 0
    )
    doctest_result = doctest.DocTestRunner().run(examples)
    assert doctest_result.attempted and not doctest_result.failed


@parametrize_public_objects
def test_every_parameter_is_documented(public_object):
    parameters = (
        set(inspect.signature(public_object).parameters) - {"self"} if inspect.isfunction(public_object) else set()
    )
    assert [name for name in parameters if f"    {name}: " not in public_object.__doc__] == []
    assert (
        parameters
        or public_object is faircatch.result_schema
        or "Attributes:" in public_object.__doc__
        or "Args:" in public_object.__doc__
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_registry_entry_matches_public_function_and_result_class(name):
    definition = COMMANDS[name]
    assert {definition.function_name, definition.result_class_name} <= set(faircatch.__all__)
    return_annotation = inspect.signature(getattr(faircatch, definition.function_name)).return_annotation
    assert return_annotation.__forward_arg__ == definition.result_class_name
    assert hasattr(getattr(faircatch, definition.result_class_name), "fails_gate") == bool(definition.gate_help)


@pytest.mark.parametrize(
    ("command", "function"),
    [*((name, definition.function_name) for name, definition in COMMANDS.items()), ("init", "draft_spec")],
)
def test_command_options_match_function_parameters(command, function):
    flags = {parameter.name for parameter in typer.main.get_command(app).commands[command].params}
    assert flags - {"as_json", "details", "fail_on", "no_entity"} == set(
        inspect.signature(getattr(faircatch, function)).parameters
    )


@pytest.mark.parametrize("function", [faircatch.detect_proxies, faircatch.audit_features])
@pytest.mark.parametrize("option", ["score", "threshold", "lable"])
def test_function_rejects_unsupported_option(function, option):
    with pytest.raises(faircatch.SpecError, match=f'no option "{option}"'):
        function(generate_payments(), **ROLES, **{option: "nope"})


def test_score_rejects_threshold_option(saved_audit):
    with pytest.raises(faircatch.SpecError, match='no option "threshold"'):
        faircatch.load_model(saved_audit[0] / "audit" / "model").score(saved_audit[1], threshold=0.9)


def test_detect_proxies_rejects_unknown_time_column():
    with pytest.raises(faircatch.DataError, match='Did you mean "day"'):
        faircatch.detect_proxies(generate_payments(), **ROLES, time="dey")


def test_draft_spec_is_independent_of_thread_count(saved_audit):
    assert faircatch.draft_spec(saved_audit[1], threads=1) == faircatch.draft_spec(saved_audit[1])
