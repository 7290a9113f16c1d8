"""The disclosure rule for values in a report, a result, a saved model or a draft spec.

It depends only on counts, never on a column's name or text format. Values that the user wrote in the spec are exempt.
`data/dataset/withholding.py` applies it to group names, and `data/queries/sums.py` rounds sums.
"""

import math

MAX_DISTINCT_VALUES = 20
MIN_ROWS = 10
MIN_ENTITIES = 5
_MIN_ROWS_IN_SUM = 3
_MAX_DIGITS = 4


def may_list_value(*, row_count: int, entity_count: int, distinct_count: int) -> bool:
    """Return whether a value that occurs in `row_count` rows of `entity_count` entities may be published.

    `distinct_count` is the cardinality of its column. Without an entity column, each row counts as one entity.
    """
    return distinct_count <= MAX_DISTINCT_VALUES and row_count >= MIN_ROWS and entity_count >= MIN_ENTITIES


def may_publish_sum(*, row_count: int, nonzero_count: int) -> bool:
    """Return whether a sum of `row_count` values, of which `nonzero_count` are not zero or null, may be published.

    Rounding cannot hide that every value is zero, so such a sum needs as many rows as any other listed value.
    """
    return nonzero_count >= _MIN_ROWS_IN_SUM or (nonzero_count == 0 and row_count >= MIN_ROWS)


def choose_decimals(value: float, span: float) -> int:
    """Return the number of decimals to round the bound `value` to, in a column whose range is `span`."""
    magnitude = abs(value) or span
    required_decimals = 2 - math.floor(math.log10(min(magnitude, span)))
    max_decimals = _MAX_DIGITS - 1 - math.floor(math.log10(magnitude))
    return min(required_decimals, max_decimals)
