"""The ways in which people write one value."""

import re
import unicodedata

MISSING = (
    *("?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", r"\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
NO_NUMBER = ("-", "--", ".", "none", "na", "n/a", "nan", "null")  # missing too, but only among numbers

UNIT = r"[$€£¥%]"


def number_pattern(point: str, group: str) -> str:
    """For a number without its sign or unit, in the syntax that Python and Arrow share."""
    digits = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+)"  # noqa: RUF001
    return rf"(?:{digits}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def signed(pattern: str) -> str:
    """-5, 5- and (5) are all negative, and a currency or a percent sign may stand beside the number."""
    amount = rf"(?:{UNIT} ?)?{pattern}(?: ?{UNIT})?"
    return rf"^(?:[-+]?{amount}|{UNIT} ?-{pattern}|{amount}-|\({amount}\))$"


WITH_POINT, WITH_COMMA = signed(number_pattern(".", ",")), signed(number_pattern(",", "."))
_NUMBER = re.compile(f"{WITH_POINT}|{WITH_COMMA}")
_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{ZERO WIDTH SPACE}": None, "\ufeff": None})


def is_number(text: str) -> bool:
    return _NUMBER.match(text) is not None


def tidy(text: str) -> str:
    """Without stray spaces, and with one form for accents, full-width letters and the minus sign."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).split())


def fold(text: str) -> str:
    """What two spellings of one name share: "Yes", "YES" and "yes." are one."""
    return tidy(text).casefold().removesuffix(".") or text.strip()
