"""The spec's pydantic models: every TOML key, with its default and bounds."""

from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from faircatch.schema.outcome import OutcomeTerms
from faircatch.schema.registry import CHECKS, PRIMARY_CHECKS, RECALL_RATIO
from faircatch.spec.options import BudgetOptions, DataOptions, MonitorOptions, Scalar, Seed, is_repeatable
from faircatch.spec.times import CALENDAR_UNITS, format_time_option, is_age, is_period, validate_timezone
from faircatch.utils.formatting import format_list, normalise_text, quote_value, suggest_match, to_category_key

MAX_GROUPS = 1_000
MAX_GROUPINGS = 30
MAX_COLUMNS = 2_000
MAX_CATEGORIES = 1_000

T = TypeVar("T")
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, Scalar) else value)]
Share = Annotated[float, Field(gt=0, lt=1)]
_GATE_NAMES = tuple(CHECKS)
# The monitor tests ratios of error rates, which a ratio of recalls is not.
MONITORED_LIMITS = tuple(name for name, check in CHECKS.items() if check.counts_rows and check is not RECALL_RATIO)
if TYPE_CHECKING:
    CheckName = str
    MonitoredLimit = str
else:
    CheckName = Literal[_GATE_NAMES]
    MonitoredLimit = Literal[MONITORED_LIMITS]


class Section(BaseModel):
    """An immutable TOML table with case-insensitive keys, which rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_section: Any) -> Any:
        """Return `raw_section` with normalised keys, or raise ValueError for a key that is not a field."""
        if not isinstance(raw_section, dict):
            return raw_section
        entries = {normalise_text(str(key)): value for key, value in raw_section.items()}
        for key in entries:
            if key not in cls.model_fields:
                is_data_key = key in Data.model_fields
                advice = " It belongs under [data]." if is_data_key else suggest_match(key, cls.model_fields)
                valid_keys = format_list(cls.model_fields, 30)
                raise ValueError(f"unknown key {quote_value(key)}.{advice} Valid keys: {valid_keys}")
        return entries

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced, without validation."""
        return self.model_copy(update=changes)


class Data(Section, DataOptions):
    """The [data] table: column roles, row selection and file format."""

    @property
    def terms(self) -> OutcomeTerms:
        """The terms for `outcome`."""
        return OutcomeTerms.from_outcome(self.outcome)

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any, field: ValidationInfo) -> Any:
        """Return `value` with the shorthand forms that `field` accepts converted to its declared type."""
        if field.field_name == "delimiter" and value in ("\\t", "tab"):
            return "\t"
        if field.field_name == "escape" and value is not None:
            _require_condition(str(value).isascii(), "give an ASCII character, such as a backslash")
        if field.field_name == "actions" and isinstance(value, str | list | tuple):
            actions = [value] if isinstance(value, str) else list(value)
            return actions[0].split(",") if len(actions) == 1 and isinstance(actions[0], str) else actions
        if field.field_name in ("maturity", "as_of", "period"):
            return format_time_option(value)
        is_list_field = is_repeatable(DataOptions.__annotations__[str(field.field_name)])
        return [value] if is_list_field and isinstance(value, Scalar) else value

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        _require_condition(
            self.maturity is None or is_age(self.maturity),
            f"maturity takes an age such as 60d, 8w or 36h, got {quote_value(self.maturity)}",
        )
        _require_condition(
            self.period is None or is_period(self.period),
            f"period takes {', '.join(CALENDAR_UNITS)} or a number above 0, got {quote_value(self.period)}",
        )
        if self.timezone is not None:
            validate_timezone(self.timezone)
        if self.actions:
            _require_condition(
                len(set(map(to_category_key, self.actions))) == len(self.actions) > 1,
                "actions takes two or more different values",
            )
            _require_condition(
                bool(self.decision) and not self.alert_value, "actions requires decision and excludes alert_value"
            )
        return self


class Grouping(Section):
    """A [groups.NAME] table: the source of a grouping and the rule that assigns its groups."""

    column: str | None = None
    sql: str | None = None
    cross: Annotated[tuple[str | Grouping, ...], Field(max_length=4)] = ()
    values: dict[str, OneOrMany[Scalar]] = {}
    otherwise: str | None = None
    edges: Annotated[OneOrMany[float], Field(max_length=MAX_GROUPS - 1)] | None = None
    quantiles: Annotated[int, Field(ge=2, le=100)] | None = None
    labels: tuple[str, ...] = ()
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = ()
    no_fraud_expected: OneOrMany[Scalar] = ()
    why: str | None = None

    @property
    def is_binned(self) -> bool:
        return self.edges is not None or self.quantiles is not None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        rule_flags = [bool(self.values), self.edges is not None, self.quantiles is not None, bool(self.cross)]
        _require_condition(
            sum(map(bool, (self.column, self.sql, self.cross))) <= 1, "give one of column, sql and cross"
        )
        _require_condition(sum(rule_flags) <= 1, "give at most one of values, edges, quantiles and cross")
        _require_condition(len(self.cross) != 1, "cross needs at least two columns or groupings")
        _require_condition(self.otherwise is None or bool(self.values), "otherwise needs values")
        _require_condition(
            _is_increasing(self.edges or ()), f"edges must be strictly increasing, got {list(self.edges or ())}"
        )
        bin_count = self.quantiles or len(self.edges or ()) + 1
        _require_condition(not self.labels or self.is_binned, "labels need edges or quantiles")
        _require_condition(
            len(self.labels) in (0, bin_count), f"{bin_count} bins need {bin_count} labels, not {len(self.labels)}"
        )
        _require_condition(not self.ranks or self.edges is not None, "ranks need edges")
        _require_condition(
            len(self.ranks) in (0, bin_count), f"{bin_count} bins need {bin_count} ranks, not {len(self.ranks)}"
        )
        _require_condition(_is_increasing(self.ranks), f"ranks must be strictly increasing, got {list(self.ranks)}")
        _require_distinct(self.labels, "labels")
        _require_distinct([value for values in self.values.values() for value in values], "values")
        return self


class Feature(Section):
    """A [features.NAME] table. Without `sql`, the feature is the column of that name."""

    sql: str | None = None
    categories: Annotated[tuple[Scalar, ...], Field(max_length=MAX_CATEGORIES)] | None = None
    why: str | None = None
    risk: str | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        _require_distinct(self.categories or (), "categories")
        return self


class Excluded(Section):
    """An [excluded.NAME] table: a column that is not a feature, and the reason."""

    kind: Literal["leak", "identifier", "replaced", "grouping", "unusable"]
    why: str = "Excluded in the spec."


class Limits(Section):
    """The [limits] table: the limit of each check, and the checks that are gates."""

    recall_gap: Share = 0.10
    false_alarm_ratio: Share = 0.8
    statistical_parity_difference: Share = 0.10
    equalized_odds_difference: Share = 0.10
    recall_ratio: Share = 0.8
    money_recall_gap: Share = 0.10
    victims_protected_gap: Share = 0.10
    customers_disturbed_ratio: Share = 0.8
    gates: Annotated[OneOrMany[CheckName], Field(min_length=1)] = tuple(check.name for check in PRIMARY_CHECKS.values())
    strength_bands: Annotated[tuple[Share, ...], Field(min_length=2, max_length=3)] = (0.10, 0.20, 0.40)
    recall_loss: Annotated[float, Field(ge=0, lt=1)] = 0.02

    @property
    def gates_on_money(self) -> bool:
        """Whether a gate reads amounts."""
        return any(CHECKS[name].metric.unit == "amount" for name in self.gates)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        _require_condition(
            _is_increasing(self.strength_bands),
            f"strength_bands must be strictly increasing, got {list(self.strength_bands)}",
        )
        return self


class Budget(Section, BudgetOptions):
    """The [operating_point] table. If no key is set, the alert count equals the fraud count."""

    @property
    def is_set(self) -> bool:
        return bool(self.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        set_fields = self.model_dump(exclude_none=True)
        _require_condition(len(set_fields) <= 1, f"give one operating point, not {format_list(set_fields)}")
        return self


class Monitor(Section, MonitorOptions):
    """The [monitor] table. `limits` names the checks that raise alarms; by default, those that the spec sets."""

    recall_floor: Share | None = None
    group_recall_floor: Share | None = None
    drift: Share = 0.10
    limits: OneOrMany[MonitoredLimit] | None = None

    @field_validator("since", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any) -> Any:
        return format_time_option(value)


class Spec(Section):
    """A complete, validated spec."""

    notes: OneOrMany[str] = ()
    seed: Seed = 0
    data: Data = Field(default_factory=lambda: Data.model_construct())
    operating_point: Budget = Field(default_factory=lambda: Budget.model_construct())
    groups: Annotated[dict[str, Grouping], Field(max_length=MAX_GROUPINGS)] = {}
    features: Annotated[dict[str, Feature], Field(max_length=MAX_COLUMNS)] = {}
    excluded: dict[str, Excluded] = {}
    limits: Limits = Field(default_factory=lambda: Limits.model_construct())
    monitor: Monitor = Field(default_factory=lambda: Monitor.model_construct())

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        _require_distinct(list(self.groups), "groups")
        _require_distinct(list(self.features), "features")
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the non-default keys as TOML-compatible values.

        All of `limits` is included, so that a changed default cannot affect a rerun.
        """
        monitor = self.monitor.model_dump(mode="json", exclude_defaults=True)
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"monitor"}) | {
            **({"monitor": monitor} if monitor else {}),
            "data": self.data.model_dump(mode="json", exclude_defaults=True),
            "operating_point": self.operating_point.model_dump(mode="json", exclude_none=True),
            "limits": self.limits.model_dump(mode="json"),
        }


def _require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _is_increasing(values: tuple[float, ...]) -> bool:
    return all(earlier < later for earlier, later in pairwise(values))


def _require_distinct(values: list[Any] | tuple[Any, ...], key: str) -> None:
    """Raise ValueError that names the spec `key` if two of `values` differ only in case or spaces."""
    seen_keys = set()
    for value in values:
        _require_condition(
            to_category_key(value) not in seen_keys,
            f"{quote_value(value)} is duplicated in {key} (case and spaces are ignored)",
        )
        seen_keys.add(to_category_key(value))
