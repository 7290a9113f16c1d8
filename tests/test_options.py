"""An option's keyword and its spec key are declared separately, and must agree."""

import inspect
from collections.abc import Collection
from datetime import date, timedelta
from typing import get_args, get_origin

import pytest

import faircatch
from faircatch.command_registry import COMMANDS
from faircatch.spec import options
from faircatch.spec.loading import apply_options
from faircatch.spec.model import Spec
from faircatch.spec.options import get_flag, get_options, get_union_members

KEYWORD_CLASSES = [value for name, value in vars(options).items() if name.endswith("Keywords")]
KEYWORDS = {name: annotation for keywords in KEYWORD_CLASSES for name, annotation in keywords.__annotations__.items()}
SPEC_KEYS = {
    **options.DataOptions.__annotations__,
    **options.BudgetOptions.__annotations__,
    **options.MonitorOptions.__annotations__,
    "seed": options.Seed,
}
KEYS_WITHOUT_KEYWORD = {"test_share"}
KEYWORDS_WITHOUT_KEY = {"groups", "exclude", "join", "on", "partial_history", "query", "engine", "memory", "threads"}
# Python may give these as numbers, dates or durations. The spec stores them as text.
TIME_VALUES = {"maturity": timedelta(days=2), "period": 24, "as_of": date(2025, 1, 1), "since": 481.0}


def test_keywords_and_spec_keys_have_same_names():
    assert KEYWORDS.keys() - KEYWORDS_WITHOUT_KEY == SPEC_KEYS.keys() - KEYS_WITHOUT_KEYWORD


@pytest.mark.parametrize("name", sorted(KEYWORDS.keys() & SPEC_KEYS.keys() - TIME_VALUES.keys()))
def test_keyword_type_matches_spec_key_type(name):
    expected = get_union_members(SPEC_KEYS[name])
    if get_origin(SPEC_KEYS[name]) is tuple:
        element_type = get_args(SPEC_KEYS[name])[0]
        expected = {*get_union_members(element_type), Collection[element_type]}
    assert get_union_members(KEYWORDS[name]) == expected


@pytest.mark.parametrize(("name", "value"), TIME_VALUES.items())
def test_time_keyword_is_stored_as_text(name, value):
    assert KEYWORDS[name].__origin__ in (options.Timestamp, options.Duration)
    assert get_union_members(SPEC_KEYS[name]) == {str}
    spec = apply_options(Spec(), {name: value})
    assert isinstance(getattr(spec.monitor if name == "since" else spec.data, name), str)


@pytest.mark.parametrize("keywords", KEYWORD_CLASSES, ids=lambda keywords: keywords.__name__)
def test_every_keyword_is_optional_and_has_flag_in_known_panel(keywords):
    assert not keywords.__required_keys__
    assert get_options(keywords).keys() == keywords.__annotations__.keys()


@pytest.mark.parametrize("definition", COMMANDS.values(), ids=COMMANDS)
def test_every_function_keyword_has_flag(definition):
    parameters = inspect.signature(getattr(faircatch, definition.function_name)).parameters
    assert [name for name, parameter in parameters.items() if not get_flag(parameter.annotation)] == ["data"]
