"""Excel workbooks and Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from fuaudit.data.sizes import check_archive, check_size, check_values
from fuaudit.data.tables import HEADER_WITHIN, Table, find_header, names_label, one_column, tidy
from fuaudit.errors import InputError, some

PARQUET_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT96": 12}
TEXTS_AT_ONCE = 1024


def read_excel(path: Path, label: str | None) -> Table:
    """The only sheet with records, or the only one that names the label."""
    check_archive(path)
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    sheets = {name: sheet.fillna("") for name, sheet in book.items() if min(sheet.shape) > 1}
    if not sheets and any(len(sheet) > 1 for sheet in book.values()):
        raise one_column(str(path))
    if not sheets:
        raise InputError(f"{path}: has no records. Export it again.")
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
    """Checks the decoded size first: dictionary encoding can make it far exceed the file's."""
    described = pyarrow.parquet.read_metadata(path)
    check_values(str(path), described.num_rows, described.num_columns)
    stored = unpacked = 0
    for group in map(described.row_group, range(described.num_row_groups)):
        for at, column in enumerate(described.schema):
            width = column.length or PARQUET_BYTES.get(column.physical_type, 8)
            stored += group.column(at).total_uncompressed_size
            unpacked += group.column(at).num_values * width
    check_size(path, max(stored, unpacked))
    for at, column in enumerate(described.schema):
        if column.max_repetition_level or column.path != column.name:
            raise InputError(
                f"{path}: column {column.path.partition('.')[0]!r} holds lists or objects. Give "
                "each value a column of its own."
            )
        if column.physical_type == "BYTE_ARRAY":
            for size in _text_sizes(path, described, at):
                check_size(path, unpacked := unpacked + size)
    return pd.read_parquet(path)


def _text_sizes(path: Path, described: Any, at: int) -> Iterator[int]:
    """A text column's decoded size in bytes, batch by batch, without expanding its dictionary."""
    name = described.schema[at].name
    for group in range(described.num_row_groups):
        is_coded = described.row_group(group).column(at).has_dictionary_page
        coded = [name] * is_coded
        with pyarrow.parquet.ParquetFile(path, metadata=described, read_dictionary=coded) as file:
            for batch in file.iter_batches(TEXTS_AT_ONCE << 10 * is_coded, [group], [name]):
                texts = batch.column(0)
                if isinstance(texts, pa.DictionaryArray):
                    lengths = pyarrow.compute.binary_length(texts.dictionary).take(texts.indices)
                    yield lengths.sum().as_py() or 0
                else:
                    yield texts.nbytes
