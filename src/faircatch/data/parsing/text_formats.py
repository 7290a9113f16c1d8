"""Regular expressions for numbers, dates and missing values in text, and the SQL that classifies cells by format."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from faircatch.errors import DataError
from faircatch.sql.expressions import build_normalise_sql, build_trim_sql, format_literal, format_literals
from faircatch.utils.formatting import ZERO_DECIMALS, format_list, quote_value

_NULL_TOKENS = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing")
DEFAULT_MISSING_VALUES = ("", *_NULL_TOKENS, "\\n", "-", "--", "–", "\u2014", "?", ".")
NUMBER_FORMATS = {"whole", "code", "point", "point3", "comma", "comma3", "grouped", "spaced"}
PLAIN_NUMBER_FORMATS = {"whole", "point", "point3"}
TIME_FORMATS = {"iso", "zoned", "date"}

_EXPONENT = "([eE][+-]?[0-9]+)?"
GROUP_SEPARATOR = "[ '’\u00a0\u202f\u2009]"
# ISO 4217 codes, without those that are common words, and local abbreviations.
_CURRENCY_CODES = (
    "AED AFN AOA ARS AUD BDT BGN BHD BIF BOB BRL BWP CAD CDF CHF CLP CNY COP CRC CVE CZK DJF DKK DOP DZD EGP ERN "
    "ETB EUR GBP GHC GHS GMD GNF GTQ HKD HNL HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KHR KMF KRW KWD KZT "
    "LAK LBP LKR LRD LSL LYD MAD MGA MMK MRU MUR MWK MXN MYR MZN NAD NGN NOK NPR NZD OMR PEN PGK PHP PKR PLN PYG "
    "QAR RON RUB RWF SAR SCR SDG SEK SGD SLE SLL SOS SSP SZL THB TND TRY TWD TZS UAH UGX USD UYU UZS VND XAF XOF "
    "YER ZAR ZMW ZWG ZWL FCFA CFA Birr zł [KTU](sh|Sh|SH)[sS]?[.]? Shs?[.]? Rs[.]? Rp[.]? Tk[.]? kr[.]?"
)
UNIT = f"([A-Za-z]{{0,3}}[$€£¥₵¢₦₹₩₱₺₽₫₴₪฿]|{'|'.join(_CURRENCY_CODES.split())}|%)"
_DIGITS = f"[.,]?[0-9]([0-9.,]|{GROUP_SEPARATOR}[0-9])*"
# A number with a currency or a per cent sign, or a negative number in accounting notation: (12) or 12-.
_AFFIXED_NUMBER = f"^[(+−-]?({UNIT}{GROUP_SEPARATOR}?[(+−-]?)?{_DIGITS}[)-]?({GROUP_SEPARATOR}?{UNIT}[)-]?)?$"
_TIME_OF_DAY = "[ T][0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_ISO_DATE = "^[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_OFFSET = "[+-][0-9]{2}(:?[0-9]{2})?"
ISO_PATTERN = f"{_ISO_DATE}({_TIME_OF_DAY})?$"
ZONED_PATTERN = f"{_ISO_DATE}{_TIME_OF_DAY}(Z| UTC|{_OFFSET})$"
LENIENT_ZONED_PATTERN = f"{_ISO_DATE}{_TIME_OF_DAY} ?(Z|UTC|GMT|{_OFFSET})$"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_PART_PATTERN = (
    "^([0-9]{1,2}[/.-][0-9]{1,2}[/.-]([0-9]{4}|[0-9]{2})|[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}"
    f"|[0-9]{{1,2}}[ -]{_MONTH}[ -][0-9]{{2,4}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})"
)
_YEAR = "(19|20)[0-9]{2}"
_DAY = "[0-9]{1,2}(st|nd|rd|th|[.])?"
_OTHER_DATES = (
    f"{_YEAR}[/.年-][0-9]{{1,2}}[/.月-][0-9]{{1,2}}日?|[0-9]{{1,2}}[/.-][0-9]{{1,2}}[/.-][0-9]{{2,4}}"
    f"|{_DAY}[ /-]?{_MONTH}[ ,./-]*[0-9]{{2,4}}|{_YEAR}[ /-]{_MONTH}[ /-][0-9]{{1,2}}"
    f"|{_MONTH}[.]?[ -]+{_DAY}([, -]+{_YEAR})?|{_DAY} (de )?[^0-9 ]{{3,10}} (de )?{_YEAR}"
)
_OTHER_TIME_OF_DAY = "([ T_:,-]+| at )[0-9]{1,2}[:.h][0-9]{2}.{0,40}"
# The first matching pattern determines a cell's format. In point3 and comma3 the mark may separate decimals or
# thousands. The last two formats are not parsed: they prevent a column from being misclassified as identifiers.
_PATTERNS = {
    "code": "^(0[0-9]+|[0-9]{16,})$",
    "whole": "^[+-]?([0-9]+|(?i:inf|infinity))$",
    "point3": "^[+-]?[1-9][0-9]{0,2}[.][0-9]{3}$",
    "point": f"^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+){_EXPONENT}$",
    "comma3": "^[+−-]?[1-9][0-9]{0,2},[0-9]{3}$",
    "grouped": f"^[+−-]?[1-9][0-9]{{0,2}}((,[0-9]{{2,3}})*,[0-9]{{3}}([.][0-9]*)?"
    f"|({GROUP_SEPARATOR}[0-9]{{3}})+[.][0-9]*)$|^−[0-9]*[.][0-9]+$",
    "comma": f"^[+−-]?([0-9]*,[0-9]+{_EXPONENT}"
    f"|[1-9][0-9]{{0,2}}(([.][0-9]{{3}})+(,[0-9]*)?|({GROUP_SEPARATOR}[0-9]{{3}})+,[0-9]*))$",
    "spaced": f"^([+−-]?[1-9][0-9]{{0,2}}({GROUP_SEPARATOR}[0-9]{{3}})+|−[0-9]+)$",
    "flag": "^(?i:true|false)$",
    "iso": ISO_PATTERN,
    "zoned": LENIENT_ZONED_PATTERN,
    "date": f"{DATE_PART_PATTERN}( [0-9]{{1,2}}:.*)?$",
    "clock": "^[0-9]{1,2}:[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?( ?(?i:am|pm))?$",
    "other_time": f"^([A-Za-z]{{3,9}},? )?({_OTHER_DATES})({_OTHER_TIME_OF_DAY})?$"
    f"|^{_YEAR}[01][0-9][0-3][0-9][T ][0-2][0-9]:?[0-5][0-9](:?[0-5][0-9])?Z?$"
    f"|^{_YEAR}[01][0-9][0-3][0-9][T_ -][0-2][0-9]:?[0-5][0-9]:?[0-5][0-9]([.][0-9]+)?Z?$"
    "|^([0-9]{1,4}[/.-] ?){1,3}[0-9]{0,4}[.]? [0-9]{1,2}:[0-5][0-9][:.0-9]*$"
    "|^[0-9]{1,2}:[0-5][0-9][:0-9]* [0-9/.-]{5,10}$"
    "|^([0-9]+ days?,? )?[0-9]+:[0-5][0-9](:[0-5][0-9][.0-9]*)?( ?[A-Z]{1,4}|[+-][0-9:]+)?$",
    "other_unit": "^[(-]?[^0-9 ._/#-]{1,4}[.]? ?-?[0-9][0-9., ]*([.,][0-9]{2}|,[0-9]{3})[)]?$"
    "|^[+-]?[0-9][0-9., ]*([.,][0-9]+ ?| )([^0-9 A-Z]{1,7}|[^0-9 ]{1,3})$|^[0-9][0-9.,]*[/,][=-]$"
    "|^[0-9][0-9,]*[.][0-9]{2} [A-Za-z]{1,10}$|^[^0-9]{0,4}[$€£¥₵₦₹][ (]*[0-9][0-9.,]*[ )KMk]*$",
}
# Matches every number, time and boolean in newline-separated trimmed cells, with few false positives.
NON_TEXT_PATTERN = "(?m)" + "|".join([_AFFIXED_NUMBER, *_PATTERNS.values()])
# A faster pattern, applied first. It excludes text, including text that ends in a digit, such as C1234 and "zone 5".
NON_TEXT_PREFILTER = (
    "^[^A-Za-z]*[0-9]|[0-9].*[.,:/ -].*[0-9]|[0-9][.,:/-]|[^ -~].*[0-9]|[$].*[0-9]|^[^A-Za-z]*(?i:true|false|inf)"
    f"|^[^A-Za-z]*{UNIT}"
)


@dataclass(frozen=True)
class FormatProfile:
    """The cell count and an example of each format in a column. `is_complete` is whether all rows were scanned.

    Only a profile of the head rows has `distinct_counts` and, for low-cardinality formats, `distinct_cells`.
    `unitless_count` is the number of nonzero numbers without a unit.
    """

    counts: Mapping[str, int]
    examples: Mapping[str, str]
    distinct_counts: Mapping[str, int]
    units: Collection[str]
    unitless_count: int
    is_complete: bool
    distinct_cells: Collection[str]

    @property
    def formats(self) -> set[str]:
        """The formats of the non-missing cells."""
        return set(self.counts) - {"missing"}

    def count_cells(self, formats: Iterable[str]) -> int:
        """Return the number of cells in any of `formats`."""
        return sum(self.counts.get(format_name, 0) for format_name in formats)

    def quote_example(self, formats: Iterable[str]) -> str:
        """Return a quoted example of a cell in one of `formats`."""
        return quote_value(min(self.examples[format_name] for format_name in formats if format_name in self.examples))

    def get_decimal_marks(self) -> set[str]:
        """Return the decimal marks that occur unambiguously in at least one cell."""
        marks_by_format = {"point": ".", "grouped": ".", "comma": ","}
        return {mark for format_name, mark in marks_by_format.items() if format_name in self.counts}

    def require_formats(self, name: str, allowed_formats: Collection[str], noun: str) -> None:
        """Raise DataError if the column `name` has cells outside `allowed_formats`, or mixed units.

        `noun` is the expected kind, as error messages name it: "numbers" or "dates".
        """
        if "other_unit" in self.formats - set(allowed_formats):
            raise DataError(
                f"{name}: values such as {self.quote_example(['other_unit'])} are {noun} with a unit or a sign that "
                "faircatch does not support. Remove it from the cells, or declare a categorical column with --text."
            )
        if "other_time" in self.formats and noun == "dates":
            raise DataError(
                f"{name}: values such as {self.quote_example(['other_time'])} are times in a format that must be "
                'given, as in --date-format "%d %b %Y %H:%M". Declare a categorical column with --text.'
            )
        if invalid_formats := self.formats - set(allowed_formats):
            raise DataError(
                f"{name}: {self.count_cells(invalid_formats):,} of {self.count_cells(self.formats):,} values are not "
                f"{noun} (such as {self.quote_example(invalid_formats)}). Correct them, or list them under "
                "data.missing (--missing). Declare a categorical column with --text."
            )
        units = sorted(self.units)
        if len(units) > 1:
            raise DataError(f"{name} mixes the currencies {format_list(units)}. Convert it to one.")
        # Spreadsheets drop a currency symbol from some cells, but a number without its currency code or % is ambiguous.
        if units and self.unitless_count and (units[0] == "%" or len(units[0]) > 1):
            raise DataError(
                f"{name}: {self.unitless_count:,} of {self.count_cells(self.formats):,} values have no unit, "
                f"while others have {units[0]}. Write them all with the same unit."
            )


def build_is_missing_sql(text: str, extra_missing: Iterable[str]) -> str:
    """Return the SQL condition that `text`, normalised, is in DEFAULT_MISSING_VALUES or `extra_missing`."""
    return f"{build_normalise_sql(text)} IN ({format_literals([*DEFAULT_MISSING_VALUES, *extra_missing])})"


def build_integer_text_sql(text: str) -> str:
    """Return SQL for `text` without an all-zero fractional part, so that 7.0 becomes 7."""
    pattern = format_literal(f"^[+-]?[0-9]+{ZERO_DECIMALS}$")
    return f"CASE WHEN fc_matches({text}, {pattern}) THEN fc_remove({text}, '[.,].*') ELSE {text} END"


def build_category_key_sql(text: str) -> str:
    """Return the SQL equivalent of `to_category_key` for `text`, except that it applies no Unicode normalization."""
    return build_integer_text_sql(f"replace({build_normalise_sql(text)}, '\u00a0', ' ')")


def build_format_query(relation: str, extra_missing: Collection[str]) -> str:
    """Return `relation`, which has a column `cell`, with each cell's `format_name` and, for a number, its `unit`.

    Trimming and long patterns are slow, so each step processes only the cells that earlier steps left unclassified.
    """

    def build_branches(formats: Iterable[str], text: str) -> str:
        return " ".join(
            f"WHEN fc_matches({text}, {format_literal(_PATTERNS[format_name])}) THEN '{format_name}'"
            for format_name in formats
        )

    *parsable_formats, other_time, other_unit = _PATTERNS
    number_formats = [format_name for format_name in parsable_formats if format_name in NUMBER_FORMATS]
    plain_branches = "" if extra_missing else build_branches(parsable_formats[:4], "cell")
    steps = [
        f"CASE {plain_branches} WHEN {build_is_missing_sql('cell', extra_missing)} THEN 'missing' END AS plain_format",
        f"CASE WHEN plain_format IS NULL THEN {build_trim_sql('cell')} END AS stripped",
        "CASE WHEN plain_format IS NOT NULL THEN plain_format "
        f"WHEN NOT fc_matches(stripped, {format_literal(NON_TEXT_PREFILTER)}) THEN 'text' "
        f"{build_branches(parsable_formats, 'stripped')} END AS simple_format",
        f"CASE WHEN simple_format IS NULL AND fc_matches(stripped, {format_literal(_AFFIXED_NUMBER)}) "
        f"THEN {build_digits_sql('stripped')} END AS digits",
        "CASE WHEN simple_format IS NOT NULL THEN simple_format "
        f"{build_branches(number_formats, 'digits')} "
        f"{build_branches([other_time, other_unit], 'stripped')} ELSE 'text' END AS format_name, "
        f"CASE WHEN digits IS NOT NULL THEN nullif(fc_extract(stripped, {format_literal(UNIT)}), '') END AS unit",
    ]
    for step in steps:
        relation = f"(SELECT *, {step} FROM {relation})"
    return relation


def build_digits_sql(text: str) -> str:
    """Return SQL for the number `text` without its unit and sign."""
    unitless = f"fc_remove({text}, {format_literal(f'{GROUP_SEPARATOR}?{UNIT}{GROUP_SEPARATOR}?')})"
    return f"fc_remove({unitless}, '^[(+−-]+|[)-]+$')"


def build_normalised_key_sql(text: str, may_have_zero_fraction: str) -> str:
    """Return SQL for `text` trimmed and, where the SQL `may_have_zero_fraction` is true, without a zero fraction.

    Trimming is slow, so it is applied only to cells that may be padded.
    """
    may_be_padded = f"{text} < '!' OR {text} > '~' OR {text} LIKE '% ' OR {text} LIKE '%\u00a0'"
    integer_text = build_integer_text_sql(f"trim({text})")
    return (
        f"CASE WHEN {may_have_zero_fraction} THEN {integer_text} WHEN {may_be_padded} THEN trim({text}) ELSE {text} END"
    )
