"""The conditions of `where:`, such as `age >= 60 and education = Bachelors`. Never evaluated."""

import operator
import re
from pathlib import Path

import numpy as np
import pandas as pd

from fuaudit.arrays import Mask
from fuaudit.data.cells import canonical
from fuaudit.data.dataset import Dataset
from fuaudit.errors import InputError, reading, some

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"\s*(`[^`]+`|[^=!<>]+?)\s*(==|!=|<=|>=|=|<|>)\s*(.+?)\s*")
_LISTED = re.compile(r"\s*(`[^`]+`|[^=!<>]+?)\s+in\s+([^=!<>]+?)\s*")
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


def equal_to(source: str, column: pd.Series, value: str) -> Mask:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    same = np.array([canonical(candidate) for candidate in distinct]) == canonical(value)
    if not same.any():
        # A misspelt value would otherwise forget too little, or with != everything.
        raise InputError(
            f"{source}: no record has {column.name} = {value!r}. "
            f"Its values are: {some(sorted(map(canonical, distinct)), 20)}."
        )
    return np.asarray(same[codes])


def _compare(data: Dataset, comparison: str) -> Mask:
    if listed := _LISTED.fullmatch(comparison):
        return _among(data.column(listed[1].strip("`")), Path(listed[2]))
    match = _COMPARISON.fullmatch(comparison)
    if not match:
        raise InputError(
            f"where:{comparison} is no comparison. Write it as where:age>=60 or "
            "where:education=Bachelors, and quote a value that contains 'and' or 'or'."
        )
    column, sign, value = data.column(match[1].strip("`")), match[2], match[3]
    if re.fullmatch(_QUOTED, value):
        value = value[1:-1]
    if sign not in _ORDERS:
        return np.asarray(equal_to(data.name, column, value) != (sign == "!="))
    number = pd.to_numeric(value, errors="coerce")
    if not pd.api.types.is_numeric_dtype(column) or np.isnan(number):
        raise InputError(f"where:{comparison}: {sign} compares numbers. For text, use = or !=.")
    return np.asarray(_ORDERS[sign](column, number))


def _among(column: pd.Series, path: Path) -> Mask:
    """The file lists values one a line, under the column's name or not."""
    with reading(path, "a list of values"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    wanted = {canonical(line.strip().strip('"')) for line in lines} - {"", canonical(column.name)}
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    present = [canonical(value) for value in distinct]
    if absent := wanted - set(present):
        raise InputError(
            f"{path}: no record has {column.name} = {some(sorted(absent), 3)}. Check it."
        )
    return np.asarray(np.array([value in wanted for value in present])[codes])
