"""Reading numbers from text, with either decimal mark. The patterns are in Arrow's RE2 syntax."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_MARKS = ".", ","

_CURRENCIES = "$€£¥"
_UNICODE_MINUS = r"\x{2212}"
_APOSTROPHES = r"'\x{2019}"
_SPACES = r"\x{a0}\x{202f}\x{2009} "  # no-break, narrow no-break, thin and plain
# What may separate thousands, for each decimal mark.
_THOUSANDS_MARKS = {".": f"{_APOSTROPHES}{_SPACES},", ",": f"{_APOSTROPHES}{_SPACES}."}

_NEGATIVE = rf"^[({_UNICODE_MINUS}](.*)$|^(.*)-$"  # "(12", 12 after a Unicode minus, or "12-"
_ZERO_FRACTION = r"\.0*$"  # the end of "12.00"
_WHOLE_NUMBER = r"^-?\d{1,38}$"  # "-12", with no more digits than Arrow's decimal128 holds


def _number_pattern(decimal: str) -> str:
    """Return the pattern of a whole cell that holds a number. The examples have a decimal point."""
    grouped = rf"[1-9]\d?\d?(?:[{_THOUSANDS_MARKS[decimal]}]\d{{3}})+"  # 1,250,000
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"  # 1,250.5 or 1250. or .5
    unsigned = rf"(?:{digits})(?:e[-+]?\d+)?|inf(?:inity)?"  # 1.5e-3 or inf
    currency = f"(?:[{_CURRENCIES}] ?)"
    amount = f"(?:{unsigned}) ?{currency}?"  # 12 or 12 €
    forms = (
        rf"\({currency}?{amount}\)",  # (12) or ($12), as accountants write -12
        f"[-+{_UNICODE_MINUS}]?{currency}?{amount}",  # 12 or -12 or -$12
        f"{currency}[-{_UNICODE_MINUS}]{amount}",  # $-12
        f"{amount}-",  # 12-
    )
    return f"(?i)^({'|'.join(forms)})$"


_NUMBER_PATTERNS = {decimal: _number_pattern(decimal) for decimal in DECIMAL_MARKS}


def read_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Read numbers with this decimal mark, any thousands marks, and at most one currency.

    Any other text becomes null.
    """
    is_number = pc.match_substring_regex(cells, _NUMBER_PATTERNS[decimal])
    cells = pc.if_else(is_number, cells, None)
    cells = _without_other_currencies(cells)
    # The bracket that opens "(12)" stays, and then becomes a minus sign.
    decoration = rf"[{_THOUSANDS_MARKS[decimal]}{_CURRENCIES})]|^\+"
    cells = pc.replace_substring_regex(cells, decoration, "")
    cells = pc.replace_substring_regex(cells, _NEGATIVE, r"-\1\2")
    return read_plain_numbers(pc.replace_substring(cells, ",", "."))


def read_plain_numbers(cells: pa.Array) -> pa.Array:
    """Read numbers such as `-1250.5` quickly, and raise `ArrowInvalid` for any other text.

    They become float64, or an exact type if all are whole and float64 could lose digits.
    """
    floats = cells.cast(pa.float64())
    largest = pc.max(pc.abs(floats)).as_py() or 0
    if largest >= 2**53:
        cells = pc.replace_substring_regex(cells, _ZERO_FRACTION, "")
        if pc.all(pc.match_substring_regex(cells, _WHOLE_NUMBER)).as_py():
            for exact_type in pa.int64(), pa.uint64(), pa.decimal128(38):
                with suppress(pa.ArrowInvalid):
                    return cells.cast(exact_type)
    return floats


def _without_other_currencies(cells: pa.Array) -> pa.Array:
    """Return the cells, with null for each whose currency differs from the first that occurs."""
    (currencies,) = pc.extract_regex(cells, f"(?P<currency>[{_CURRENCIES}])").flatten()
    present = currencies.drop_null()
    if not len(present):
        return cells
    agrees = pc.equal(currencies, present[0]).fill_null(True)
    return pc.if_else(agrees, cells, None)
