"""Builds the SQL that parses a text column as numbers, and infers the column's decimal mark."""

from collections.abc import Sequence

from faircatch.data.parsing.text_formats import GROUP_SEPARATOR, NUMBER_FORMATS, FormatProfile, build_digits_sql
from faircatch.data.parsing.type_inference import Origin, TypeInference
from faircatch.errors import DataError
from faircatch.sql.expressions import build_normalise_sql, build_trim_sql, format_literal
from faircatch.utils.formatting import quote_value


def build_number_sql(inference: TypeInference, index: int) -> tuple[str, str | None]:
    """Return SQL that parses the text column at `index` as doubles, and its decimal mark if it requires one."""
    cell = f"c{index}"
    profile = inference.profile_expecting(index, NUMBER_FORMATS | {"flag"})
    if profile.formats == {"flag"}:
        return f"CASE {build_normalise_sql(cell)} WHEN 'true' THEN 1e0 WHEN 'false' THEN 0e0 END", None
    if profile.formats == {"clock"}:
        return _build_time_of_day_sql(cell), None
    if "," in _collect_file_marks(inference) and (not profile.get_decimal_marks() or inference.source.stacked):
        # If another column has decimal commas, a point in this one may be a thousands separator.
        profile = inference.get_full_profile(index)
    profile.require_formats(inference.source.names.names[index], NUMBER_FORMATS, "numbers")
    cast_sql = f"TRY_CAST({cell} AS DOUBLE)"
    if not profile.is_complete:
        is_mark_undetermined = not profile.get_decimal_marks() or len(inference.get_delimiters(index)) > 1
        for origin in inference.get_origins(index):
            if is_mark_undetermined and origin.inference.source.delimiter not in (",", None):
                inference.add_mismatch_check(index, f"{origin.condition} AND contains({cell}, '.')")
        has_underscore = f"contains({cell}, '_')"  # The cast would parse 2025_01 as a number.
        inference.add_mismatch_check(index, has_underscore)
        inference.cast_conditions[index] = [has_underscore, inference.build_parse_failure_sql(index, f"p{index}")]
        return cast_sql, None
    marks = _infer_marks_by_table(inference, index)
    is_percent = "%" in profile.units
    sql_by_mark = {mark: _build_formatted_number_sql(cell, mark, is_percent=is_percent) for mark in marks.values()}
    if "." in sql_by_mark:
        sql_by_mark["."] = f"coalesce({cast_sql}, {sql_by_mark['.']})"
    first_mark = next(iter(marks.values()))
    sql = sql_by_mark[first_mark]
    if len(sql_by_mark) > 1:
        branches = " ".join(f"WHEN {condition} THEN {sql_by_mark[mark]}" for condition, mark in marks.items())
        sql = f"CASE {branches} END"
    needs_mark = inference.data.decimal or profile.formats - {"whole", "code"}
    return sql, first_mark if needs_mark else None


def _infer_marks_by_table(inference: TypeInference, index: int) -> dict[str, str]:
    """Return the decimal mark of the column at `index` in each of its input tables, keyed by the table's row filter."""
    origins = inference.get_origins(index)
    profile = inference.profiles[index]
    if len(origins) > 1 and not inference.data.decimal and not profile.formats & {"point3", "comma3", "comma"}:
        return {"true": "."}
    text_origins = [origin for origin in origins if origin.inference.source.storage[origin.column_index] == "text"]
    for origin in text_origins:
        if origin.inference is inference:
            continue
        origin.inference.profile_head(
            profiled_origin.column_index
            for profiled_index in inference.profiles
            for profiled_origin in inference.get_origins(profiled_index)
            if profiled_origin.inference is origin.inference
        )
        origin.inference.get_full_profile(origin.column_index)
    has_other_tables = bool(inference.source.joined or inference.source.stacked)
    # A stored number that a union cast to text has a decimal point.
    marks = {
        origin.condition: _infer_mark(origin, text_origins, has_other_tables) if origin in text_origins else "."
        for origin in origins
    }
    return marks or {"true": "."}


def _infer_mark(origin: Origin, text_origins: Sequence[Origin], has_other_tables: bool) -> str:
    """Return the decimal mark of `origin`, inferred from its own table.

    An ambiguous mark is resolved from the `text_origins` with the same delimiter, and then from the training format.
    If `has_other_tables`, data.decimal may apply to those, so it does not override this table's unambiguous mark.
    """
    inference = origin.inference
    profile = inference.profiles[origin.column_index]
    delimiter = inference.source.delimiter
    declared_mark: str | None = inference.data.decimal
    is_ambiguous = not profile.get_decimal_marks() and bool(profile.formats & {"point3", "comma3"})
    if is_ambiguous and (not declared_mark or has_other_tables):
        # Only other columns can determine the mark, and an unambiguous value may be in any of their rows.
        incomplete_indexes = [
            index
            for index, other_profile in inference.profiles.items()
            if not other_profile.is_complete and other_profile.formats <= NUMBER_FORMATS
        ]
        inference.profile_columns(incomplete_indexes, complete=True)
    file_marks = _collect_file_marks(inference)
    observed_marks = profile.get_decimal_marks() or file_marks
    if has_other_tables and len(observed_marks) == 1 and declared_mark not in observed_marks:
        declared_mark = None
    if is_ambiguous and not declared_mark:
        siblings = [sibling for sibling in text_origins if sibling.inference.source.delimiter == delimiter]
        file_marks = file_marks or {mark for sibling in siblings for mark in _collect_file_marks(sibling.inference)}
        sibling_profiles = (sibling.inference.profiles[sibling.column_index] for sibling in siblings)
        sibling_marks = {mark for sibling_profile in sibling_profiles for mark in sibling_profile.get_decimal_marks()}
        if len(sibling_marks) == 1 and file_marks == sibling_marks:
            declared_mark = sibling_marks.pop()
        elif not file_marks:
            declared_mark = inference.get_trained_format(origin.column_index).decimal
    name = inference.source.names.names[origin.column_index]
    return _resolve_decimal_mark(name, profile, declared_mark, file_marks, delimiter)


def _collect_file_marks(inference: TypeInference) -> set[str]:
    """Return the unambiguous decimal marks of the columns that `inference` has profiled, excluding joined columns."""
    return {
        mark
        for index, profile in inference.profiles.items()
        if profile.formats <= NUMBER_FORMATS and not (inference.source.joined and inference.get_joined_origin(index))
        for mark in profile.get_decimal_marks()
    }


def _resolve_decimal_mark(
    name: str, profile: FormatProfile, declared_mark: str | None, file_marks: set[str], delimiter: str | None
) -> str:
    """Return the decimal mark of the column `name`, or raise DataError if it is inconsistent or ambiguous.

    `file_marks` are the unambiguous marks of the other profiled columns.
    """
    column_marks = profile.get_decimal_marks()
    if len(column_marks) == 2 or (declared_mark and column_marks - {declared_mark}):
        conflicting_formats = ["point", "grouped"] if declared_mark == "," else ["comma"]
        if declared_mark:
            conflict = f"decimal is {quote_value(declared_mark)}"
        else:
            conflict = f"{profile.quote_example(['point', 'grouped'])} has a point"
        raise DataError(
            f"{name}: {profile.count_cells(conflicting_formats):,} values such as "
            f"{profile.quote_example(conflicting_formats)} use the other decimal mark, "
            f"while {conflict}. Write the column with one decimal mark."
        )
    if declared_mark or column_marks:
        return declared_mark or column_marks.pop()
    ambiguous_formats = profile.formats & {"point3", "comma3"}
    if ambiguous_formats == {"comma3"} and file_marks == {","}:
        return ","
    is_point_default = file_marks == {"."} or (not file_marks and delimiter in (",", None))
    if not ambiguous_formats or (ambiguous_formats == {"point3"} and is_point_default):
        return "."
    raise DataError(
        f"{name}: {profile.quote_example(ambiguous_formats)} is ambiguous: the mark may separate decimals or "
        'thousands. Specify the decimal mark with --decimal "." or --decimal "," (data.decimal).'
    )


def _build_formatted_number_sql(text: str, decimal_mark: str, *, is_percent: bool) -> str:
    """Return SQL that parses `text` as a number with `decimal_mark`, and any sign, unit and group separators."""
    thousands_mark = "," if decimal_mark == "." else "."
    trimmed = build_trim_sql(text)
    separator_pattern = format_literal(f"{GROUP_SEPARATOR}|[{thousands_mark}]")
    digits = f"replace(fc_remove({build_digits_sql(trimmed)}, {separator_pattern}), ',', '.')"
    magnitude = f"TRY_CAST({digits} AS DOUBLE)"
    if is_percent:  # 12.3 / 100 is not the same double as 0.123.
        magnitude = f"TRY_CAST({digits} || 'e-2' AS DOUBLE)"
    return f"CASE WHEN fc_matches({trimmed}, '^[^0-9]*[(−-]|-[^0-9]*$') THEN -{magnitude} ELSE {magnitude} END"


def _build_time_of_day_sql(text: str) -> str:
    """Return SQL that parses the time of day `text` as seconds since midnight."""
    digits = f"fc_remove({text}, '[^0-9:.]')"
    hours, minutes, seconds = (f"TRY_CAST(split_part({digits}, ':', {index}) AS DOUBLE)" for index in (1, 2, 3))
    hours = (
        f"CASE WHEN fc_matches({text}, '(?i)pm') THEN {hours} % 12 + 12 "
        f"WHEN fc_matches({text}, '(?i)am') THEN {hours} % 12 ELSE {hours} END"
    )
    return f"3600 * {hours} + 60 * {minutes} + coalesce({seconds}, 0)"
