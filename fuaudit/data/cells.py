"""Whether a column holds numbers or text, and what its cells mean.

No single cell decides how the others are read. Where one would, the column has a fault that names
that cell.
"""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fuaudit.arrays import Array, Rows

MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
_TRUTH = {"true": "1", "false": "0"}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
_WITH_POINT = rf"{_PLAIN}|[+-]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?"
_WITH_COMMA = rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}"
_GROUPED = "[+-]?\\d{1,3}(?:[ \u00a0\u202f']\\d{3})+(?:[.,]\\d+)?"
_DECORATED = "-?[$€£] ?-?[\\d.,]+|-?[\\d.,]+[ \u00a0]?[%€$£]|\\([\\d.,]+\\)"
# Reads as a number, but may be a code: 007, +4420 or 12e4.
_CODE = r"-?0\d.*|\+.*|\d+[eE]\d+"


class Typed(NamedTuple):
    values: pd.Series
    """float64, with NaN where a value is missing, or else the text. A run stores their hash, so
    even those of a column with a fault must stay the same from release to release."""
    written: pd.Series | None = None
    """The text, where the numbers do not say how they were written."""
    fault: str | None = None
    """Why a model cannot be fed the column. It can still identify records."""


def _folded(value: object) -> str:
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()


def canonical(value: object) -> str:
    """One spelling for values that mean the same: 7, 7.0 and "07", or "Male" and "male"."""
    text = _folded(value)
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


def identity(value: object) -> str:
    """One spelling for an identifier. Case and a closing `.0` are ignored, but 007 is not 7."""
    text = _folded(spelling(value))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) if "." in text else text


def is_code(text: str) -> bool:
    return bool(re.fullmatch(_CODE, text))


def commonest_spellings(column: pd.Series) -> list[str]:
    """The distinct values, sorted. Of `Male` and `MALE`, only the commoner is listed."""
    counts = Counter({spelling(value): n for value, n in column.value_counts().items()})
    ranked = sorted(counts, key=lambda text: (counts[text], text))
    return sorted({canonical(text): text for text in ranked}.values())


def typed(column: pd.Series, decimal_comma: bool = False) -> Typed:
    """Parse a column as numbers if it holds them. A fault's text follows the column's name."""
    written, fault = None, None
    if not pd.api.types.is_numeric_dtype(column):
        codes, uniques = pd.factorize(column)
        distinct = pd.Series(uniques)
        numbers, fault = _Cells(distinct, codes).numbers(decimal_comma)
        if numbers is None:
            return Typed(column, fault=fault)
        known = numbers[~np.isnan(numbers)]
        if fault or len(pd.unique(known)) < len(known) or distinct.str.fullmatch(_CODE).any():
            written = column
        column = pd.Series(numbers[codes])
    if np.isinf(column).any():
        record = np.isinf(column).argmax() + 1
        fault = f"is infinite in record {record}. Give a finite number or leave the cell empty."
    return Typed(column, written, fault)


class _Cells(NamedTuple):
    distinct: pd.Series
    codes: Rows
    """Each record's place in `distinct`."""

    def records_with(self, values: pd.Series) -> int:
        return int(np.isin(self.codes, values.index).sum())

    def fault(self, values: pd.Series, problem: str) -> str:
        first = values.index[0]
        record = np.argmax(self.codes == first) + 1
        return f"has {self.distinct[first]!r:.40} in record {record}, {problem}."

    def numbers(self, decimal_comma: bool) -> tuple[Array | None, str | None]:
        """A number for each distinct value (None for a column of text), and any fault."""
        # Plain short numbers, as most columns are, need none of the care below.
        plain = None if decimal_comma else _cast(self.distinct)
        if plain is not None and not np.isnan(plain).any() and self.distinct.str.len().max() < 16:
            return plain, None
        values = self.distinct.str.lower()
        values = values[~values.isin(MISSING)]
        if values.empty and self.distinct.str.len().max() > 0:
            # Only words such as "None": these may well be categories.
            return None, None
        numbers, fault = None if decimal_comma else _cast(values), None
        if (is_long := values.str.fullmatch(r"\d{16,}")).any():
            # Identifiers too long for a float to tell apart.
            if not is_long.all():
                rarer = min(values[is_long], values[~is_long], key=self.records_with)
                fault = self.fault(rarer, "unlike the others in length. Correct it, or --drop it")
            if values.str.isdecimal().all():
                return None, fault
        if numbers is None:
            numbers, format_fault = self._formatted(values, decimal_comma)
            fault = format_fault or fault
        if numbers is None:
            return None, fault
        result = np.full(len(self.distinct), np.nan)
        result[values.index] = numbers
        return result, fault

    def _formatted(self, values: pd.Series, decimal_comma: bool) -> tuple[Array | None, str | None]:
        values = values.replace(_TRUTH).str.replace("\u2212", "-")
        ungrouped = values.str.replace("[ \u00a0\u202f']", "", regex=True)
        values = values.where(~values.str.fullmatch(_GROUPED), ungrouped)
        point, comma = values.str.fullmatch(_WITH_POINT), values.str.fullmatch(_WITH_COMMA)
        if len(odd := values[~(point | comma)]):
            return None, self._typo_fault(odd, len(values) - len(odd))
        if not point.all() and not comma.all():
            rarer = min(values[~point], values[~comma], key=self.records_with)
            return None, self.fault(rarer, "but another decimal mark elsewhere. Use one")
        has_commas = comma.all() and (decimal_comma or not point.all())
        thousands, fault = "." if has_commas else ",", None
        unclear = values[point & comma & values.str.contains(thousands, regex=False)]
        if len(unclear) and self.records_with(values[point != comma]) < 2:
            problem = "which reads two ways. Save it without thousands separators"
            fault = self.fault(unclear, problem)
        numbers = _cast(values.str.replace(thousands, "").str.replace(",", "."))
        if numbers is None:
            fault = self.fault(values[~values.map(str.isascii)], "in other digits. Use 0 to 9")
            return np.full(len(values), np.nan), fault
        return numbers, fault

    def _typo_fault(self, odd: pd.Series, numbers: int) -> str | None:
        """A few words among many numbers are typos. Codes such as 250 and V57 are categories."""
        if odd.str.fullmatch(_DECORATED).all():
            return self.fault(odd, "a number with a unit or brackets. Save plain numbers")
        records = self.records_with(odd)
        are_few = len(odd) <= 3 and numbers >= 2 and records <= 0.1 * len(self.codes)
        if are_few or (numbers and records == 1):
            return self.fault(odd, "among numbers. Correct it, or leave the cell empty")
        return None


def _cast(values: pd.Series) -> Array | None:
    try:
        return np.asarray(pa.array(values, pa.large_string()).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
