"""Whether a column holds numbers or text, and what its cells mean."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa

from fuaudit.errors import InputError

MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
_TRUTH = {"true": "1", "false": "0"}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
_WITH_POINT = rf"{_PLAIN}|[+-]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?"
_WITH_COMMA = rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}"
_GROUPED = "[+-]?\\d{1,3}(?:[ \u00a0\u202f']\\d{3})+(?:[.,]\\d+)?"
_DECORATED = "-?[$€£] ?-?[\\d.,]+|-?[\\d.,]+[ \u00a0]?[%€$£]|\\([\\d.,]+\\)"


def canonical(value: object) -> str:
    """One spelling for values that mean the same: 7, 7.0 and "07", or "Male" and "male"."""
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    try:
        number = float(_TRUTH.get(text, text))
    except ValueError:
        return text
    if text.isdecimal():
        return str(int(text))
    return "" if np.isnan(number) else str(int(number)) if number.is_integer() else repr(number)


def spelling(value: object) -> str:
    """Text as it is written, and numbers without a needless `.0`."""
    return value if isinstance(value, str) else canonical(value)


def typed(source: str, name: str, column: pd.Series, decimal_comma: bool = False) -> pd.Series:
    """The column as float64, with NaN where a value is missing, or unchanged if it is text."""
    if not pd.api.types.is_numeric_dtype(column):
        codes, distinct = pd.factorize(column)
        numbers = _numbers(f"{source}: column {name!r}", pd.Series(distinct), codes, decimal_comma)
        if numbers is None:
            return column
        column = pd.Series(numbers[codes])
    if np.isinf(column).any():
        raise InputError(
            f"{source}: column {name!r} is infinite in record {np.isinf(column).argmax() + 1}. "
            "Give a finite number or leave the cell empty."
        )
    return column


def _numbers(
    where: str, distinct: pd.Series, codes: np.ndarray, decimal_comma: bool
) -> np.ndarray | None:
    def refuse(values: pd.Series, problem: str) -> InputError:
        first = values.index[0]
        record = np.argmax(codes == first) + 1
        return InputError(f"{where} has {distinct[first]!r:.40} in record {record}, {problem}.")

    # Plain short numbers, as most columns are, need none of the care below.
    plain = None if decimal_comma else _cast(distinct)
    if plain is not None and not np.isnan(plain).any() and distinct.str.len().max() < 16:
        return plain
    values = distinct.str.lower()
    values = values[~values.isin(MISSING)]
    if values.empty and distinct.str.len().max() > 0:
        # Only words such as "None": these may well be categories.
        return None
    if values.str.fullmatch(r"\d{16,}").any() and values.str.isdecimal().all():
        # Identifiers too long for a float to tell apart.
        return None
    numbers = None if decimal_comma else _cast(values)
    if numbers is None:
        values = values.replace(_TRUTH).str.replace("\u2212", "-")
        ungrouped = values.str.replace("[ \u00a0\u202f']", "", regex=True)
        values = values.where(~values.str.fullmatch(_GROUPED), ungrouped)
        point, comma = values.str.fullmatch(_WITH_POINT), values.str.fullmatch(_WITH_COMMA)
        odd = values[~(point | comma)]
        if len(odd):
            if odd.str.fullmatch(_DECORATED).all():
                raise refuse(odd, "a number with a unit or brackets. Save plain numbers")
            # A few words among many numbers are slips. Codes such as 250 and V57 are categories.
            rare = np.isin(codes, odd.index).mean() <= 0.1
            if len(odd) <= 3 and len(values) >= len(odd) + 2 and rare:
                raise refuse(odd, "among numbers. Correct it, or leave the cell empty")
            return None
        if not point.all() and not comma.all():
            raise refuse(values[~point], "but decimal points elsewhere. Use one decimal mark")
        if point.all() and comma.all():
            unclear = values[values.str.contains("." if decimal_comma else ",", regex=False)]
            if len(unclear):
                raise refuse(unclear, "which reads two ways. Save it without thousands separators")
        if comma.all() and (decimal_comma or not point.all()):
            numbers = _cast(values.str.replace(".", "").str.replace(",", "."))
        else:
            numbers = _cast(values.str.replace(",", ""))
    result = np.full(len(distinct), np.nan)
    result[values.index] = numbers
    return result


def _cast(values: pd.Series) -> np.ndarray | None:
    try:
        return np.asarray(pa.array(values, pa.large_string()).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
