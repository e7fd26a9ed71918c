"""Excel workbooks and Parquet files."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet

from fuaudit.data.sizes import check_archive, check_values
from fuaudit.data.tables import HEADER_WITHIN, find_header, names_label, tidy
from fuaudit.errors import InputError, some


def read_excel(path: Path, label: str | None) -> pd.DataFrame:
    """The only sheet with records, or the only one that names the label."""
    check_archive(path)
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    sheets = {name: sheet.fillna("") for name, sheet in book.items() if min(sheet.shape) > 1}
    heads = {name: sheet.head(HEADER_WITHIN).to_numpy().tolist() for name, sheet in sheets.items()}
    naming = [name for name, head in heads.items() if any(names_label(row, label) for row in head)]
    names = naming or list(sheets)
    if len(names) != 1:
        raise InputError(
            f"{path}: has {len(names)} sheets of records ({some(names)}). Save a workbook with one."
        )
    at = find_header(str(path), heads[names[0]], label)
    return tidy(str(path), heads[names[0]][at], sheets[names[0]].iloc[at + 1 :])


def read_parquet(path: Path) -> pd.DataFrame:
    shape = pyarrow.parquet.read_metadata(path)
    check_values(str(path), shape.num_rows, shape.num_columns)
    return pd.read_parquet(path)
