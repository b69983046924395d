"""What one cell of a log holds: nothing, a value (a number or a time stamp), or text."""

import re

#: Spellings of a missing sample. Spreadsheet errors count: the cell's value is unknown.
MISSING = frozenset(
    spelling
    for word in ("", "NaN", "-NaN", "NA", "N/A", "<NA>", "NaT", "Null", "None", "-", "--", "---", "–", "—", "?")
    for spelling in (word, word.lower(), word.upper())
) | {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}

#: A line that starts with # or %, unless that is a spreadsheet error.
COMMENT = r"[ \t]*(?:#(?!N/A|NV\b|[A-Z/0]+[!?])|%)"

DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d{2,4}|[A-Za-z]{3,9}\.? +\d\d?,? +\d{4}"
CLOCK = (
    r"(?P<first>\d+):(?P<second>\d\d)(?::(?P<third>\d\d))?(?:[.,](?P<fraction>\d+))?"
    r"\s*(?P<half>[AaPp][Mm])?\s*(?P<zone>Z|[A-Z]{3,4}|[-+]\d\d:?\d\d)?"
)
STAMP = rf"(?:(?P<date>{DATE})(?:[ T,_]+|$))?(?:{CLOCK})?"

#: A whole number that float64 may not hold exactly.
LONG_INTEGER = r"\d{16,19}"

_EXPONENT = r"(?:[eEdD][-+]?\d+)?"
#: A number with a decimal point, and one with a decimal comma. Thousands may be grouped.
POINT = rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[,'’\xa0\u202f]\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}"
COMMA = rf"[-+−]?(?:\d+|[1-9]\d{{0,2}}(?:[.'’\xa0\u202f]\d{{3}})+)(?:,\d+)?{_EXPONENT}"

#: What a historian writes in place of a value. Other text with a digit, such as "20 C" or "<0.5", is a spoiled number.
STATUS = r"(?is)(?![-+−]?(?:inf|infinity|∞)$)\D+|.*(?:\b(?:err|bad|no\b|comm)|fail|fault|time.?out|invalid).*"

_VALUE = re.compile(rf"{POINT}|{COMMA}|[-+]?(?i:inf|infinity)|{STAMP}")


def is_value(cell: str) -> bool:
    """Whether a stripped cell is a number or a time stamp."""
    return bool(cell) and _VALUE.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Whether a stripped cell is neither a value nor missing."""
    return cell not in MISSING and not is_value(cell)


def proven_mark(cell: str) -> str | None:
    """The decimal mark that a cell must have: "." for 1.25, "," for 0,125, and None for 12, 1,250 or text."""
    point, comma = re.fullmatch(POINT, cell), re.fullmatch(COMMA, cell)
    return "." if point and not comma else "," if comma and not point else None


def is_date(cell: str) -> bool:
    """Whether a cell is a date with no time of day."""
    return re.fullmatch(DATE, cell) is not None


def is_stamp(cell: str) -> bool:
    """Whether a cell is a date, a time of day, or both."""
    return bool(cell) and re.fullmatch(STAMP, cell) is not None


def is_clock(cell: str) -> bool:
    """Whether a cell is a time of day with no date."""
    return re.fullmatch(CLOCK, cell) is not None
