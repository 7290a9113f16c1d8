"""The options of the Python functions and the command line, and the spec keys that they set.

An option is one entry of a `TypedDict`: the type that Python accepts, and a `Flag`. One that is also a spec key has a
field in `DataOptions`, `BudgetOptions` or `MonitorOptions`, with its validated type, bounds and default. Type checkers
need both declarations; tests/test_options.py checks that they agree. No slow import is made, so `--help` is fast.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import wraps
from types import NoneType
from typing import Annotated, Any, Literal, TypedDict, Union, cast, get_args, get_origin

from annotated_types import Ge, Gt, Le, Len, Lt

from faircatch.errors import SpecError
from faircatch.files.atomic_write import PathLike
from faircatch.utils.formatting import quote_value, suggest_match

Scalar = str | bool | int | float
Split = Literal["folds", "time"]
Unlabelled = Literal["random", "legitimate"]
MissingGroup = Literal["random"]
DecimalMark = Literal[".", ","]
Proportion = Annotated[float, Ge(0), Le(1)]
Seed = Annotated[int, Ge(0), Lt(2**63)]
ColumnNames = str | Collection[str] | None
Scalars = Scalar | Collection[Scalar] | None
Timestamp = str | float | date | None
Duration = str | float | timedelta | None


@dataclass(frozen=True)
class Flag:
    """The command-line form of an option.

    `name` defaults to the keyword with hyphens. `negation_help` is the help text of --no-NAME, if that flag exists.
    """

    placeholder: str
    help: str
    panel: str | None = None
    name: str | None = None
    negation_help: str | None = None


# The panels of `--help`.
AUDIT_PANEL = "What to audit"
MODEL_PANEL = "Model and operating point"
JOIN_PANEL = "Other tables"
MONITOR_PANEL = "What to watch against"
FORMAT_PANEL = "How the file was saved"
ENGINE_PANEL = "Where it runs"
_PANEL_ORDER = (AUDIT_PANEL, MODEL_PANEL, MONITOR_PANEL, JOIN_PANEL, FORMAT_PANEL, ENGINE_PANEL)


class DataOptions:
    """The keys of [data]."""

    label: str | None = None
    positive: Scalar | None = None
    amount: str | None = None
    time: str | None = None
    entity: str | Literal[False] | None = None
    score: str | None = None
    decision: str | None = None
    alert_value: tuple[Scalar, ...] = ()
    actions: tuple[Scalar, ...] = ()
    fraud_class: Annotated[int | None, Ge(0), Le(1)] = None
    legit_weight: Annotated[float, Gt(0)] = 1.0
    weight: str | None = None
    unlabelled: Unlabelled | None = None
    verified_labels: bool = False
    missing_group: MissingGroup | None = None
    outcome: Annotated[str | None, Len(1, 40)] = None
    simulated: bool = False
    maturity: str | None = None
    as_of: str | None = None
    period: str | None = None
    where: str | None = None
    split: Split | None = None
    test_share: Annotated[float, Gt(0), Lt(1)] = 0.2
    missing: tuple[Scalar, ...] = ()
    text: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: Annotated[str | None, Len(1, 1)] = None
    escape: Annotated[str | None, Len(1, 1)] = None
    decimal: DecimalMark | None = None
    date_format: str | None = None
    timezone: str | None = None
    header_row: Annotated[int | None, Ge(1), Le(10**6)] = None
    sheet: str | None = None


class BudgetOptions:
    """The keys of [operating_point]."""

    threshold: float | None = None
    false_alarm_rate: Proportion | None = None
    alert_rate: Proportion | None = None


class MonitorOptions:
    """The keys of [monitor] that have flags."""

    since: str | None = None


class InputKeywords(TypedDict, total=False):
    """The options for reading input tables, which every public function accepts."""

    join: Annotated[
        object | Sequence[object], Flag("DATA", "A table with one row a key, whose columns are added.", JOIN_PANEL)
    ]
    on: Annotated[ColumnNames, Flag("KEY", "The join's key; OURS=THEIRS if its names differ.", JOIN_PANEL)]
    partial_history: Annotated[
        bool | None, Flag("", "Accept a short --history: no other earlier rows exist.", JOIN_PANEL)
    ]
    query: Annotated[str | None, Flag("SQL", "The rows to read, when the data is a postgresql:// address.", JOIN_PANEL)]
    missing: Annotated[Scalars, Flag("VALUE", "Another spelling of missing.", FORMAT_PANEL)]
    text: Annotated[ColumnNames, Flag("COL", "A column of text that looks like numbers.", FORMAT_PANEL)]
    encoding: Annotated[str | None, Flag("NAME", "Such as cp1252 or utf-16 (default utf-8).", FORMAT_PANEL)]
    delimiter: Annotated[str | None, Flag("CHAR", "If not a comma, semicolon, tab or bar.", FORMAT_PANEL)]
    escape: Annotated[str | None, Flag("CHAR", "What stands before a quote inside quotes.", FORMAT_PANEL)]
    decimal: Annotated[DecimalMark | None, Flag(".|,", "The decimal mark, if that is unclear.", FORMAT_PANEL)]
    date_format: Annotated[str | None, Flag("FORMAT", "Such as %d/%m/%Y, where dates are ambiguous.", FORMAT_PANEL)]
    timezone: Annotated[
        str | None,
        Flag("ZONE", "Such as Africa/Accra: the zone of hours, periods and times with no offset.", FORMAT_PANEL),
    ]
    header_row: Annotated[int | None, Flag("N", "The row that holds the column names.", FORMAT_PANEL)]
    sheet: Annotated[str | None, Flag("NAME", "The workbook's sheet.", FORMAT_PANEL)]
    engine: Annotated[
        Literal["duckdb", "spark"] | None,
        Flag("duckdb|spark", "With spark, the data may also be a catalogue table.", ENGINE_PANEL),
    ]
    memory: Annotated[str | None, Flag("SIZE", "Such as 2GB; the working copy is then kept on disk.", ENGINE_PANEL)]
    threads: Annotated[int | None, Flag("N", "Default: every core.", ENGINE_PANEL)]


class _RowKeywords(InputKeywords, total=False):
    """The options that select the rows to evaluate, their labels and their groups."""

    label: Annotated[str | None, Flag("COL", "The column that marks fraud.", AUDIT_PANEL)]
    positive: Annotated[Scalar | None, Flag("VALUE", "Its value for fraud, if not 1, true or yes.", AUDIT_PANEL)]
    groups: Annotated[ColumnNames, Flag("COL", "A grouping; a+b crosses two.", AUDIT_PANEL, "--group")]
    time: Annotated[str | None, Flag("COL", "When it happened.", AUDIT_PANEL)]
    entity: Annotated[
        str | Literal[False] | None,
        Flag(
            "COL",
            "Whose row it is. By default, any repeating identifier.",
            AUDIT_PANEL,
            negation_help="Take rows as independent.",
        ),
    ]
    legit_weight: Annotated[float | None, Flag("W", "How many each legitimate row stands for.", AUDIT_PANEL)]
    weight: Annotated[str | None, Flag("COL", "How many rows each row stands for.", AUDIT_PANEL)]
    unlabelled: Annotated[
        Unlabelled | None,
        Flag("random|legitimate", "Rows with no label are like those with one, or are legitimate.", AUDIT_PANEL),
    ]
    outcome: Annotated[str | None, Flag("WORD", "What the label marks, if not fraud, such as default.", AUDIT_PANEL)]
    simulated: Annotated[bool | None, Flag("", "Say on the report that the data is simulated.", AUDIT_PANEL)]
    maturity: Annotated[Duration, Flag("60d", "Labels of rows younger than this are not final.", AUDIT_PANEL)]
    as_of: Annotated[Timestamp, Flag("TIME", "When the labels were taken; by default, the latest row.", AUDIT_PANEL)]
    where: Annotated[str | None, Flag("SQL", "Audit only the rows that meet this condition.", AUDIT_PANEL)]


class _AlertKeywords(TypedDict, total=False):
    """The options that convert a model's output to alerts."""

    alert_value: Annotated[Scalars, Flag("VALUE", "A decision that counts as an alert.", MODEL_PANEL)]
    actions: Annotated[Scalars, Flag("A,B,C", "The decisions, mildest first; each step is judged.", MODEL_PANEL)]
    verified_labels: Annotated[
        bool | None, Flag("", "Every label was verified, even where an action has one label value only.", AUDIT_PANEL)
    ]
    fraud_class: Annotated[
        int | None, Flag("0|1", "Which class is fraud, for a model file that names none.", MODEL_PANEL)
    ]
    threshold: Annotated[float | None, Flag("T", "Alert at this score or more.", MODEL_PANEL)]
    false_alarm_rate: Annotated[float | None, Flag("R", "Flag this share of the legitimate rows.", MODEL_PANEL)]
    alert_rate: Annotated[float | None, Flag("R", "Flag this share of all rows; by default, fraud's.", MODEL_PANEL)]


class _SingleModelKeywords(TypedDict, total=False):
    """The options for one model's output column and its reporting period."""

    score: Annotated[str | None, Flag("COL", "Audit these scores; higher means fraud.", MODEL_PANEL)]
    decision: Annotated[str | None, Flag("COL", "Audit the decisions in this column.", MODEL_PANEL)]
    period: Annotated[
        Duration,
        Flag("UNIT|N", "For results over time: day, week, month, quarter, year, or N days or steps.", MODEL_PANEL),
    ]


_AmountOption = Annotated[str | None, Flag("COL", "The money moved, to give harm in money.", AUDIT_PANEL)]
_ExcludeOption = Annotated[ColumnNames, Flag("COL", "A column that must not be a feature.", AUDIT_PANEL)]
_SeedOption = Annotated[int | None, Flag("N", "Seed for folds and samples (default 0).", AUDIT_PANEL)]
_MissingGroupOption = Annotated[
    MissingGroup | None, Flag("random", "Rows with no group are like the others.", AUDIT_PANEL)
]


class ProxyKeywords(_RowKeywords, total=False):
    """The options of `detect_proxies`."""

    seed: _SeedOption


class DatasetKeywords(ProxyKeywords, total=False):
    """The options of a function that builds features and evaluates no model."""

    exclude: _ExcludeOption


class AuditKeywords(DatasetKeywords, _SingleModelKeywords, _AlertKeywords, total=False):
    """The options of `audit`."""

    amount: _AmountOption
    missing_group: _MissingGroupOption
    split: Annotated[Split | None, Flag("folds|time", "Judge out of fold, or on the latest period.", MODEL_PANEL)]


class CompareKeywords(_RowKeywords, _AlertKeywords, total=False):
    """The options of `compare`."""

    amount: _AmountOption
    missing_group: _MissingGroupOption


class MonitorKeywords(_RowKeywords, _SingleModelKeywords, _AlertKeywords, total=False):
    """The options of `monitor`."""

    exclude: _ExcludeOption
    since: Annotated[Timestamp, Flag("TIME", "Rows before this are the reference.", MONITOR_PANEL)]


# Options that only some functions take, as named parameters.
SpecOption = Annotated[
    PathLike | Mapping[str, Any] | None, Flag("FILE|paysim", "A TOML spec or a preset. Other options win over it.")
]
OutOption = Annotated[PathLike | None, Flag("DIR", "Write the result, its reports and any trained model here.")]
StrataOption = Annotated[str | None, Flag("COL", "Also compare the groups inside the strata of this column.")]
HistoryOption = Annotated[object, Flag("DATA", "Earlier rows, for window features to look back on.")]
ReferenceOption = Annotated[object, Flag("DATA", "The reference, as a table of its own.", MONITOR_PANEL)]
ModelOption = Annotated[object, Flag("PATH", "A saved model, or an XGBoost, LightGBM or CatBoost file or object.")]
ScorePairOption = Annotated[Sequence[str] | None, Flag("COL", "A model's scores; the incumbent's first.", MODEL_PANEL)]
DecisionPairOption = Annotated[
    Sequence[str] | None, Flag("COL", "A model's decisions; the incumbent's first.", MODEL_PANEL)
]
ModelPairOption = Annotated[
    object | Sequence[object], Flag("PATH", "A saved or supplied model; the incumbent first.", MODEL_PANEL)
]
RemedyOption = Annotated[str | None, Flag("NAME", "Save this remedy in place of the plain model.")]
RemediesOption = Annotated[bool, Flag("", "Whether to try remedies.", name="--remedies/--no-remedies")]
WriteOption = Annotated[PathLike | None, Flag("FILE", "Save the features and the label as Parquet or CSV.")]
WithGroupsOption = Annotated[bool, Flag("", "Add the groupings to the written table.")]
OverwriteOption = Annotated[bool, Flag("", "Replace the target even if faircatch did not write it, or it was edited.")]
ReasonsOption = Annotated[int, Flag("N", "Add each alert's N strongest reasons.")]
PrefixOption = Annotated[str, Flag("TEXT", "Put this before the new columns' names.")]


def get_flag(annotation: object) -> Flag | None:
    """Return the `Flag` in the `Annotated` metadata of `annotation`, or None."""
    return next((item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, Flag)), None)


def get_union_members(annotation: object) -> set[Any]:
    """Return the types that `annotation` allows, without `Annotated` metadata and without None."""
    if get_origin(annotation) is Annotated:
        return get_union_members(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return {member for argument in get_args(annotation) for member in get_union_members(argument)}
    return {annotation} - {NoneType}


def is_repeatable(annotation: object) -> bool:
    """Return whether `annotation` allows a collection of values."""
    return any(get_origin(member) in (tuple, Sequence, Collection) for member in get_union_members(annotation))


def get_options(keywords: type, panels: Sequence[str] = _PANEL_ORDER) -> dict[str, Any]:
    """Return the annotations of the TypedDict `keywords` whose flags are in `panels`, ordered by panel."""
    return {
        name: annotation
        for panel in panels
        for name, annotation in keywords.__annotations__.items()
        if (flag := get_flag(annotation)) and flag.panel == panel
    }


def expand_keywords[F: Callable[..., Any]](function: F) -> F:
    """Return `function` with the keys of its `**options: Unpack[...]` in its signature and its docstring.

    The returned function raises SpecError for any other keyword.
    """
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = dict(signature.parameters)
    (keywords,) = get_args(parameters.pop("options").annotation)
    for name, annotation in get_options(keywords).items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    @wraps(function)
    def check_keywords(*arguments: Any, **options: Any) -> Any:
        for name in options.keys() - parameters.keys():
            raise SpecError(f"{function.__name__} has no option {quote_value(name)}.{suggest_match(name, parameters)}")
        return function(*arguments, **options)

    flags = {name: get_flag(parameter.annotation) for name, parameter in parameters.items()}
    help_lines = "".join(f"    {name}: {flag.help}\n" for name, flag in flags.items() if flag)
    check_keywords.__doc__ = (inspect.getdoc(function) or "").replace("\nExample:", f"{help_lines}\nExample:")
    check_keywords.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    return cast("F", check_keywords)
