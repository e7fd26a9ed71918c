"""A run's records, under the row numbers that it trained with."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from fuaudit.arrays import Mask
from fuaudit.data.dataset import Dataset
from fuaudit.data.images import read_image_folder
from fuaudit.data.partitions import Role, Split
from fuaudit.data.readers import is_name, read_data
from fuaudit.data.tables import UNLABELLED
from fuaudit.errors import InputError
from fuaudit.files import sha256
from fuaudit.runs.folder import ROSTER, SPLIT
from fuaudit.runs.ledger import Ledger
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.roster import Roster


@dataclass(frozen=True)
class RunData:
    manifest: Manifest
    """With the purged names that the data still has restored."""
    data: Dataset
    split: Split
    source: Dataset
    """The data as it is now, which may lack erased records."""
    roster: Roster
    """Its places are those in `source`."""


def read_run_data(folder: Path, manifest: Manifest, source: str | Dataset | None) -> RunData:
    """`source` is the data, or where it has moved to."""
    if not isinstance(source, Dataset):
        source = _read(source or manifest.settings(folder).data.source, manifest)
    if sha256(folder / SPLIT) != manifest.split_sha256:
        raise InputError(f"{folder / SPLIT}: is damaged. Restore it, or train again elsewhere.")
    arrays = safetensors.numpy.load_file(folder / SPLIT)
    role, needed = arrays["role"].copy(), arrays["role"] == Role.TRAIN
    roster = _roster(folder, manifest, source)
    may_lack = source.sha256 != roster.data_sha256 or roster.places.min() < 0
    if may_lack and not manifest.deletes_columns and (deleted := Ledger(folder).deleted):
        needed[deleted.rows] = False
    places, data = roster.locate(source, needed), source
    erased = places < 0
    if not np.array_equal(places, np.arange(len(source))):
        # The server's records fill the gaps, since no audit scores those.
        spare = places[(role == Role.SERVER) & ~erased]
        filling = np.resize(spare if len(spare) else places[needed], len(places))
        data = source.take(np.where(erased, filling, places))
    # Erased training records keep their role: the history and the ledger still speak of them.
    role[erased & (role != Role.TRAIN)] = Role.ERASED
    manifest = manifest.with_names_of(data, erased)
    # The run's own copy is numbered as it was given, since its user never sees it.
    numbers = np.where(erased, -1, np.arange(len(places))) if manifest.holds_data else places
    split = Split(arrays["client"].astype(np.int64), role, manifest.client_names, numbers)
    return RunData(manifest, data, split, source, Roster(roster.digests, places, source.sha256))


def _read(source: str, manifest: Manifest) -> Dataset:
    if not is_name(source) and not Path(source).exists():
        raise InputError(f"{source}: the run's data is not there. Say where it is, with --data.")
    if manifest.trained_in_format == 1 and not is_name(source) and Path(source).is_dir():
        return read_image_folder(Path(source), follows_links=False)
    return read_data(source, manifest.data.label)


def _roster(folder: Path, manifest: Manifest, data: Dataset) -> Roster:
    if (folder / ROSTER).exists() or not manifest.data_sha256:
        return Roster.read(folder)
    if data.sha256 != manifest.data_sha256:
        raise InputError(
            f"{data.name}: is not the data that this run trained on, and a run of format 1 cannot "
            "tell which records were erased. Give an unchanged copy to `fuaudit purge --data` once."
        )
    return Roster.of(data)


def serialised(data: Dataset, kept: Mask | None = None) -> bytes:
    """Data that came from memory, for later commands to read."""
    data = data if kept is None else data.take(np.flatnonzero(kept))
    if isinstance(data.features, pd.DataFrame):
        labels = [data.labels] * (data.labels.name != UNLABELLED)
        return pd.concat([data.features, *labels], axis=1).assign(**data.written).to_parquet()
    buffer = io.BytesIO()
    np.savez(buffer, x=data.features, y=np.array(data.labels.tolist()))
    return buffer.getvalue()


def upgrade(folder: Path, roster: Roster) -> None:
    """Upgrade from format 1, which had one hash for all the records. The caller holds the lock."""
    if (stored := Manifest.read(folder)).data_sha256:
        roster.write(folder)
        stored.model_copy(update={"data_sha256": ""}).write(folder)
