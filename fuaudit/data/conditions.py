"""The conditions of `where:`, such as `age >= 60 and education = Bachelors`. Never evaluated."""

import operator
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fuaudit import progress
from fuaudit.arrays import Mask
from fuaudit.data.cells import MISSING, canonical, identity, is_code, spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.tables import column_key
from fuaudit.errors import InputError, reading, some

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"\s*(`[^`]+`|[^=!<>]+?)\s*(==|!=|<=|>=|=|<|>)\s*(.+?)\s*")
_LISTED = re.compile(r"\s*(`[^`]+`|[^=!<>]+?)\s+in\s+([^=!<>]+?)\s*")
_ISO_DATE = re.compile(r"\d{4}-\d\d?-\d\d?(?:[ T]\d.*)?")
# A quote opens only at the start of a value, so that O'Brien is a plain word.
_QUOTED = r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)"""


def split_outside_quotes(text: str, separator: str) -> list[str]:
    parts, start = [], 0
    for match in re.finditer(f"{_QUOTED}|({separator})", text, re.IGNORECASE):
        if match[1]:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def matching(data: Dataset, condition: str) -> Mask:
    """`and` binds more tightly than `or`."""
    matches = np.zeros(len(data), bool)
    for alternative in split_outside_quotes(condition, r"\s+or\s+"):
        comparisons = split_outside_quotes(alternative, r"\s+and\s+")
        matches |= np.all([_compare(data, comparison) for comparison in comparisons], axis=0)
    return matches


def equal_to(source: str, column: pd.Series, values: Collection[str]) -> Mask:
    """Compares as text, so 007 is not 7. A plain number with no such match compares by value."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    spelt = pd.Series([identity(value) for value in distinct.tolist()])
    wanted = set(map(identity, values))
    same = spelt.isin(wanted)
    if unspelt := wanted - set(spelt):
        meant = spelt[~spelt.map(is_code)].map(canonical)
        known = set(meant)
        if absent := sorted(v for v in unspelt if is_code(v) or canonical(v) not in known):
            # A misspelt value would otherwise forget too little, or with != everything.
            raise InputError(
                f"{source}: no record has {column.name} = {some(map(repr, absent), 3)}. "
                f"Its values are: {some(sorted(spelt), 20)}."
            )
        same |= meant.isin({*map(canonical, unspelt)}).reindex(spelt.index, fill_value=False)
    return np.asarray(same.to_numpy()[codes])


def _compare(data: Dataset, comparison: str) -> Mask:
    if listed := _LISTED.fullmatch(comparison):
        return _among(data.identifiers(listed[1].strip("`")), Path(listed[2]))
    match = _COMPARISON.fullmatch(comparison)
    if not match:
        raise InputError(
            f"where:{comparison} is no comparison. Write it as where:age>=60 or "
            "where:education=Bachelors, and quote a value that contains 'and' or 'or'."
        )
    name, sign, value = match[1].strip("`"), match[2], match[3]
    if re.fullmatch(_QUOTED, value):
        value = value[1:-1]
    if sign not in _ORDERS:
        same = _same(data.name, data.identifiers(name), value)
        return np.asarray(same != (sign == "!="))
    if _ISO_DATE.fullmatch(value):
        return np.asarray(_ORDERS[sign](*_dates(data.name, data.as_written(name), value)))
    number, column = pd.to_numeric(value, errors="coerce"), data.values(name)
    if not pd.api.types.is_numeric_dtype(column) or np.isnan(number):
        raise InputError(
            f"where:{comparison}: {sign} compares numbers, or dates written like 2019-06-01. For "
            "text, use = or !=."
        )
    return np.asarray(_ORDERS[sign](column, number))


def _same(source: str, column: pd.Series, value: str) -> Mask:
    """A day matches every time of that day. Text that only looks like a date is still text."""
    if _ISO_DATE.fullmatch(value) and pd.notna(_iso_time(value)):
        same = np.asarray(operator.eq(*_dates(source, column, value, among_text=True)))
        if same.any():
            return same
    return equal_to(source, column, [value])


def _iso_time(value: str | pd.Series) -> Any:
    return pd.to_datetime(value, format="ISO8601", errors="coerce", utc=True)


def _dates(
    source: str, column: pd.Series, value: str, among_text: bool = False
) -> tuple[pd.Series, pd.Timestamp]:
    """The column and the value as times in UTC, or as days if the value names no time."""
    if pd.isna(moment := _iso_time(value)):
        raise InputError(
            f"where: {value} is no date. Write it like 2019-06-01 or 2019-06-01 14:30."
        )
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = pd.Series([spelling(cell) for cell in distinct], dtype="str")
    times = _iso_time(texts).dt.as_unit("us")
    others = texts[times.isna() & ~texts.str.lower().isin(MISSING)]
    others = others[others.str.contains(r"\d")] if among_text else others
    day_first, month_first = (
        pd.to_datetime(others, format="mixed", dayfirst=first, errors="coerce", utc=True)
        for first in (True, False)
    )
    # With dots the day comes first everywhere. With slashes, other cells must show which does.
    parts = others.str.extract(r"^(\d\d?)[/-](\d\d?)[/-]").astype(float)
    show_day, show_month = (parts > 12).sum()
    is_dotted = others.str.match(r"\d\d?\.(?:0?\d|1[0-2])\.")
    is_shown = parts[0].notna() & (max(show_day, show_month) > 1) & (min(show_day, show_month) == 0)
    is_clear = (day_first == month_first) & ~others.str.match(r"\d\d?\.\d") | is_dotted | is_shown
    read = day_first.where(is_dotted | (show_day > show_month), month_first)
    if len(unclear := others[~(is_clear & read.notna() & others.str.contains(r"\d{4}"))]):
        raise InputError(
            f"{source}: column {column.name!r} has {unclear.iloc[0]!r:.40} in record "
            f"{np.argmax(codes == unclear.index[0]) + 1}, which is no date or reads two ways. Save "
            "dates like 2019-06-01."
        )
    times[others.index] = read.dt.as_unit("us")
    return (times if ":" in value else times.dt.normalize()).iloc[codes], moment


def _among(column: pd.Series, path: Path) -> Mask:
    """The file lists one value per line, optionally under the column's name as a header."""
    with reading(path, "a list of values"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    cells = (line.strip().strip('"') for line in lines)
    values = [cell for cell in cells if column_key(cell) not in ("", column_key(str(column.name)))]
    # Identifiers may differ in case alone, so a value with an exact match matches no other case.
    cells_as_text = column.map(spelling)
    spelt = {*values} & {*cells_as_text}
    case_sensitive = {value for value in spelt if value.lower() != value.upper()}
    alike = equal_to(str(path), column, values)
    loose = equal_to(str(path), column, {*values} - case_sensitive) if case_sensitive else alike
    listed = np.asarray(cells_as_text.isin(spelt)) | loose
    if left := np.sum(alike & ~listed):
        progress.note(f"{left:,} records differ from a value of {path} in case alone, and stay.")
    return np.asarray(listed)
