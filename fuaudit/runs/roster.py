"""Finding a run's records in its data again, once some have been erased from it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from fuaudit.arrays import Array, Mask, Rows
from fuaudit.data.cells import canonical
from fuaudit.data.dataset import Dataset
from fuaudit.errors import InputError, reading
from fuaudit.files import write_whole
from fuaudit.runs.folder import ROSTER

PURGED = 0


@dataclass(frozen=True)
class Roster:
    digests: Array
    """A hash of each of the run's records, or `PURGED`."""
    places: Rows
    """Each one's row, or -1, in the data that has the hash `data_sha256`."""
    data_sha256: str

    @classmethod
    def of(cls, data: Dataset) -> "Roster":
        return cls(record_digests(data), np.arange(len(data)), data.sha256)

    @classmethod
    def read(cls, folder: Path) -> "Roster":
        with reading(folder / ROSTER, "a run's roster", "Restore it."):
            arrays = safetensors.numpy.load_file(folder / ROSTER)
            roster = cls(arrays["digests"], arrays["places"], arrays["data"].tobytes().hex())
            if roster._arrays()["check"].tobytes() != arrays["check"].tobytes():
                raise ValueError("its checksum differs")
        return roster

    def write(self, folder: Path) -> None:
        write_whole(folder / ROSTER, safetensors.numpy.save(self._arrays()))

    def _arrays(self) -> dict[str, Array]:
        data = np.frombuffer(bytes.fromhex(self.data_sha256), np.uint8)
        arrays = {"digests": self.digests, "places": self.places.astype(np.int64), "data": data}
        check = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).digest()
        return arrays | {"check": np.frombuffer(check, np.uint8)}

    def locate(self, data: Dataset, needed: Mask) -> Rows:
        """Each record's row in `data`, or -1. Those that are `needed` must be there."""
        if data.sha256 == self.data_sha256:
            return self.places
        # Of equal records, the needed ones are matched first.
        order = np.argsort(~needed, kind="stable")
        places = np.empty(len(order), np.int64)
        places[order] = _numbered(record_digests(data)).get_indexer(_numbered(self.digests[order]))
        # A purged record can no longer be recognised, but may still be there.
        unknown = len(data) - np.sum(places >= 0)
        if unknown > np.sum(self.digests == PURGED):
            raise InputError(
                f"{data.name}: is not the data that this run trained on: {unknown:,} of its "
                "records are new or changed. Restore those, or give an unchanged copy as --data."
            )
        if lacking := np.sum(needed & (places < 0)):
            raise InputError(
                f"{data.name}: lacks {lacking:,} records that the model still holds. Put them "
                "back, and erase them once `fuaudit unlearn` has removed them."
            )
        return places


def _numbered(digests: Array) -> pd.MultiIndex:
    """Each digest paired with its occurrence number, so that duplicates become unique keys."""
    return pd.MultiIndex.from_arrays([digests, pd.Series(digests).groupby(digests).cumcount()])


def record_digests(data: Dataset) -> Array:
    """A hash per record, independent of the file format and column order."""
    cells = np.column_stack([_cell_digests(column) for column in data.sorted_columns])
    records = (row.tobytes() for row in cells)
    if not isinstance(data.features, pd.DataFrame):
        records = (x.tobytes() + y for x, y in zip(data.features, records, strict=True))
    return np.asarray(np.frombuffer(b"".join(map(_digest, records)), "<u8") | np.uint64(1))


def _cell_digests(column: pd.Series) -> Array:
    """A number hashes the same in a text column, since erasing rows can change a column's type."""
    if pd.api.types.is_numeric_dtype(column):
        return _number_bits(column.to_numpy(float))
    codes, distinct = pd.factorize(column)
    texts = pd.Series([canonical(value) for value in distinct])
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    hashed = np.frombuffer(b"".join(_digest(text.encode()) for text in texts), "<u8")
    is_number = (np.abs(numbers) < 1e15) | (texts == "")
    return np.where(is_number, _number_bits(numbers), hashed)[codes]


def _number_bits(numbers: Array) -> Array:
    """Fractions count to single precision, since programs round their last digit differently."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.where(numbers % 1 == 0, numbers, numbers.astype(np.float32))
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0).astype("<f8").view("<u8")


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
