"""What a family of models declares, besides what an audit needs of it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pandas as pd
import torch
from torch import Tensor

from fuaudit.arrays import Rows
from fuaudit.data.cells import spelling
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import Encoding, fit_encoding
from fuaudit.data.partitions import Split
from fuaudit.data.records import Records
from fuaudit.data.tables import column_key
from fuaudit.errors import InputError, some
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.simulation.engine.keys import key_of
from fuaudit.simulation.engine.learner import Learner
from fuaudit.simulation.federated.fedavg import Federation

FamilyOptions = TypeVar("FamilyOptions", bound=Options)
Layout = Mapping[str, tuple[torch.dtype, tuple[int | None, ...]]]


class Stage(NamedTuple):
    model: State
    kept: State
    """What clients keep for themselves. It goes into the history, never into a checkpoint."""


class Family(Learner, Generic[FamilyOptions]):
    """It runs on the CPU. `options` are the arguments of `--model 'name(k=20)'`."""

    summary: ClassVar[str]
    settings: ClassVar[type[Options]]
    training: ClassVar[dict[str, Any]] = {}
    """The training options that it heeds, besides how records are shared out, with defaults."""
    train_share: ClassVar[float] = 0.5
    needs_labels: ClassVar[bool] = True
    clients_own_columns: ClassVar[bool] = False
    """Then a request removes columns, and no record leaves."""

    def __init__(
        self, options: FamilyOptions, encoding: Encoding, records: Records, trained: Rows
    ) -> None:
        self.options, self.encoding = options, encoding
        self.records, self.trained = records, trained
        given = ", ".join(f"{name}={value!r}" for name, value in sorted(options.given().items()))
        self.name = f"{self.family}({given})" if given else self.family
        self.device, self.classes = torch.device("cpu"), len(encoding.classes)

    @classmethod
    def fit_encoding(cls, data: Dataset, drop: Sequence[str]) -> Encoding:
        encoding = fit_encoding(data, drop)
        if encoding.is_text:
            raise InputError(f"{data.name}: is free text, which {cls.family} cannot read.")
        return encoding

    @classmethod
    def partition(cls, data: Dataset) -> str | None:
        """The only way to share out the records, if there is just one."""
        return None

    def shared_out(self, clients: int) -> None:
        """Tells it how many clients the run began with."""

    def usual_request(self, split: Split) -> str:
        return "random:0.1"

    def kept_per_round(self, plan: Federation) -> int:
        """About how many bytes each round adds to the history."""
        return 0

    @abstractmethod
    def fit(self, plan: Federation) -> Iterator[Stage]:
        """The last stage has the trained model."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """A checkpoint's tensors. None is a length that varies."""

    def is_sound(self, state: State) -> bool:
        return True

    def load(self, checkpoint: Checkpoint) -> State:
        found = checkpoint.tensors
        faults = [f"{name} is unknown" for name in found if name not in self.layout]
        for name, (kind, shape) in self.layout.items():
            if name not in found:
                faults.append(f"{name} is missing")
            elif found[name].dtype != kind or not _fits(found[name], shape):
                faults.append(f"{name} has another shape or type")
        if not faults:
            checkpoint.check_finite()
        if faults or not self.is_sound(found):
            raise InputError(
                f"{checkpoint.name}: does not fit the model {self.name}: "
                f"{some(faults, 3) or 'its parts contradict each other'}. Give one of this run."
            )
        return {name: found[name] for name in self.layout}

    def fingerprint(self, spare: Rows) -> str:
        return key_of(self.family, self.options, self.records.fingerprints, self.trained)

    def inputs(self, rows: Rows, shift: Tensor | None = None) -> Tensor:
        x = self.records.x[rows].flatten(1)
        return x if shift is None else x + shift.flatten(1)

    @property
    def width(self) -> int:
        return self.records.x[0].numel()


def _fits(tensor: Tensor, shape: tuple[int | None, ...]) -> bool:
    sizes = zip(tensor.shape, shape, strict=False)
    return tensor.ndim == len(shape) and all(a > 0 and b in (a, None) for a, b in sizes)


def column_for(data: Dataset, *names: str) -> str:
    """The one column that has any of these names."""
    columns = [*data.features.columns] if isinstance(data.features, pd.DataFrame) else []
    found = [str(name) for name in columns if column_key(name).replace(" ", "") in names]
    if len(found) != 1:
        raise InputError(
            f"{data.name}: needs one column named {' or '.join(names[:3])}, and has "
            f"{some(columns) or 'no columns'}. Rename it, and give no --label."
        )
    if (blank := data.column(found[0]).isna() | data.column(found[0]).isin([""])).any():
        raise InputError(f"{data.name}: record {blank.argmax() + 1} has no {found[0]}. Remove it.")
    return found[0]


def values_of(data: Dataset, *columns: str) -> list[str]:
    return sorted({spelling(value) for name in columns for value in data.as_written(name).unique()})
