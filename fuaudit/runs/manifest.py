"""What a run really trained. Users edit `fuaudit.toml`, so it cannot vouch for that."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from fuaudit.arrays import Mask
from fuaudit.data.cells import spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import Categories, Codes, Encoding, positions
from fuaudit.data.tables import UNLABELLED
from fuaudit.runs.folder import MANIFEST, PRIVATE, Contents
from fuaudit.settings import DataOptions, ModelOptions, Settings, TrainingOptions
from fuaudit.settings_file import with_paths, within
from fuaudit.simulation.families import family_of
from fuaudit.simulation.federated.fedavg import Scheme

# A purged name. It can be read back from the row that it gives, while the data still has that row.
_BLANK = re.compile(r"<purged \d+(?: of row (\d+))?>")


class Manifest(Contents):
    file = MANIFEST
    data: DataOptions
    model: ModelOptions
    training: TrainingOptions
    encoding: Encoding
    client_names: list[str]
    data_sha256: str = ""
    """For a run that has no roster yet."""
    split_sha256: str = ""
    before_sha256: str = ""
    secret: int = 0
    """Seeds the noise of the defenses in training."""
    trained_in_format: int = 1
    has_usual_request: bool = False
    """Whether it was trained for a command that names no request, which may then be repeated."""

    @property
    def holds_updates(self) -> bool:
        is_plain = self.training.scheme == Scheme.name
        return is_plain and self.training.history == "updates" and not self.is_purged

    @property
    def holds_data(self) -> bool:
        """Whether its data came from memory or from code, and was copied."""
        return self.data.source.startswith(f"{PRIVATE}/data.")

    @property
    def deletes_columns(self) -> bool:
        family = family_of(self.model.name)
        return bool(family and family.clients_own_columns)

    @property
    def has_weak_noise(self) -> bool:
        """Format 1 drew it from 32 bits of the secret, and the participants from the seed."""
        return bool(self.secret) and self.trained_in_format == 1

    def settings(self, folder: Path) -> Settings:
        """With paths relative to the current folder. The manifest's are relative to the run's."""
        stored = Settings(data=self.data, model=self.model, training=self.training)
        return with_paths(stored, within(folder))

    def without_names_of(self, data: Dataset, deleted: Mask, erased: Mask) -> Self:
        """With a blank for each client, class and category that only deleted records have."""
        blanked = self.model_copy(deep=True)
        lists = [
            (names, positions(data.as_written(column), names))
            for column, names in blanked._names(data)
        ]
        # A graph's heads and tails list the same entities.
        kept: dict[tuple[str, ...], set[int]] = {}
        for names, found in lists:
            kept.setdefault(tuple(names), set()).update(found[~deleted & ~erased].tolist())
        for names, found in lists:
            rows = np.flatnonzero(deleted & ~erased)
            row_of = dict(zip(found[rows].tolist(), rows.tolist(), strict=True))
            for at in set(range(len(names))) - kept[tuple(names)]:
                origin = f" of row {row_of[at]}" if at in row_of else ""
                names[at] = f"<purged {at}{origin}>"
        return blanked

    def with_names_of(self, data: Dataset, erased: Mask) -> Self:
        """With the purged names that the data still has restored, so the encoding is unchanged."""
        filled = self.model_copy(deep=True)
        for column, names in filled._names(data):
            for at, blank in enumerate(map(_BLANK.fullmatch, names)):
                if blank and blank[1] and not erased[int(blank[1])]:
                    names[at] = spelling(data.as_written(column)[int(blank[1])])
        return filled

    def _names(self, data: Dataset) -> Iterator[tuple[str, list[str]]]:
        """Each list of values from the data, and their column."""
        for column in self.encoding.columns:
            if isinstance(column, Categories | Codes):
                yield column.name, column.categories
        if data.labels.name != UNLABELLED:
            yield str(data.labels.name), self.encoding.classes
        if self.client_names:
            yield self.training.partition.partition(":")[2], self.client_names
