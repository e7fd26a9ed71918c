"""CSV and TSV as people save them: any usual separator, a title above the header, empty rows."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from fuaudit.data.sizes import unpacked_bytes
from fuaudit.data.tables import HEADER_WITHIN, Table, find_header, one_column, tidy
from fuaudit.errors import InputError

SEPARATORS = ",;\t|"
LONGEST_CELL = 1 << 24


def read_delimited(path: Path, label: str | None) -> Table:
    content = unpacked_bytes(path)
    csv.field_size_limit(LONGEST_CELL)
    separator = max(SEPARATORS, key=lambda separator: _fit(content, separator))
    first_rows = list(islice(_rows(content, separator), HEADER_WITHIN))
    head = [row for row, _ in first_rows]
    at = find_header(str(path), head, label)
    header, body_offset = first_rows[at]
    widths = Counter(len(row) for row in head[at + 1 :] if "".join(row).strip())
    if not widths:
        raise InputError(f"{path}: has a header but no records. Export it again.")
    if (commonest := max(widths, key=widths.__getitem__)) == 1:
        raise one_column(str(path))
    # Some programs end only the header, or only the records, with a separator.
    named = max(column for column, name in enumerate(header) if name.strip()) + 1
    width = max(commonest, named)
    ragged: list[pyarrow.csv.InvalidRow] = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    positions = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[body_offset:]),
            pyarrow.csv.ReadOptions(
                column_names=positions, block_size=LONGEST_CELL, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            content.decode()  # Raises the plainer error where the encoding is at fault.
            raise
        raise InputError(
            f"{path}: record {ragged[0].number} has {ragged[0].actual_columns} cells, not {width}. "
            "The file is cut off or that line is no record: mend or remove it."
        ) from error
    return tidy(str(path), (header + [""] * width)[:width], table.to_pandas(), separator == ";")


def _rows(content: bytes, separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, with the offset of the byte after it."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=""):
            end += len(line.encode())
            yield line.removeprefix("\ufeff")

    for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
        yield row, end


def _fit(content: bytes, separator: str) -> tuple[float, int]:
    """The right separator cuts the lines, the header too, into the same number of cells."""
    widths = Counter(len(row) for row, _ in islice(_rows(content, separator), HEADER_WITHIN) if row)
    shares = ((count / widths.total(), width) for width, count in widths.items() if width > 1)
    return max(shares, default=(0, 0))
