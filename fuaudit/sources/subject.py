"""The model and the records of a reconstruction. The model need not be trained, so nothing here
is detected from its accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, tee
from math import isqrt

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import (
    Encoding,
    Numbers,
    encode_table,
    fit_classes,
    fit_columns,
    fit_encoding,
    positions,
)
from fuaudit.data.records import Records
from fuaudit.errors import InputError
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import Checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.outputs import reading_logits
from fuaudit.models.specs import Model, for_checkpoint, for_data
from fuaudit.models.state import State
from fuaudit.models.vision import head_shape
from fuaudit.settings import Settings
from fuaudit.sources.detection.labels import class_orders
from fuaudit.sources.detection.preprocessing import preprocessing_candidates
from fuaudit.sources.detection.sets import Sets, join
from fuaudit.usercode import running

LARGEST_SIDE = 256


@dataclass(frozen=True)
class Subject:
    architecture: Architecture
    state: State
    classes: list[str]
    records: Records
    """Without data, two made-up records that span 0 to 1."""
    rows: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By role, as in `Sets`."""
    encoding: Encoding | None = None


def subject_of(
    checkpoint: Checkpoint | str,
    model: Model | None,
    parts: Mapping[str, Dataset],
    settings: Settings,
    encoding: Encoding | None,
    seed: int,
) -> Subject:
    """A `checkpoint` that is a model's name stands for new weights. `encoding` is a run's."""
    sets = join(parts, settings.data.drop) if parts else None
    if isinstance(checkpoint, str):
        if not sets:
            raise InputError(f"{checkpoint}: is a model's name, which needs --data to size it.")
        encoding = fit_encoding(sets.data, settings.data.drop)
        x, classes = next(_fed(sets, settings, encoding)), fit_classes(sets.data)
        architecture = for_data(checkpoint, tuple(x.shape[1:]), len(classes))
        state = architecture.initial(seed)
    else:
        architectures = for_checkpoint(model, checkpoint, settings.model.activation)
        if sets and not encoding:
            encoding = _table_encoding(sets, settings)
        architecture, x = _first_that_fits(
            architectures,
            _fed(sets, settings, encoding) if sets else _made_up(architectures[0].plain),
            checkpoint,
        )
        state = weights_for(architecture, checkpoint)
        outputs = max(2, head_shape(checkpoint)[0])
        classes = (
            class_orders(sets, outputs, settings.data.classes)[0]
            if sets
            else [*map(str, range(outputs))]
        )
    with running(f"{architecture.name}: cannot classify these records", "Choose another model."):
        architecture = reading_logits(architecture, x[:2], len(classes))
    if not sets:
        return Subject(architecture, state, classes, Records(x, torch.zeros(2, dtype=torch.long)))
    y = torch.from_numpy(positions(sets.data.labels, classes))
    return Subject(architecture, state, classes, Records(x, y, sets.data), sets.rows, encoding)


def _table_encoding(sets: Sets, settings: Settings) -> Encoding | None:
    """As `train` would encode a table, but that numbers alone are fed as they are."""
    if not isinstance(sets.data.features, pd.DataFrame):
        return None
    encoding = Encoding(
        classes=[],
        columns=fit_columns(sets.data.name, sets.data.inputs(settings.data.drop)),
    )
    if settings.data.normalize not in (None, "standard"):
        raise InputError("--normalize: for a table, reconstruct takes only standard.")
    if not settings.data.normalize and all(isinstance(c, Numbers) for c in encoding.columns):
        encoding.columns = [c.model_copy(update={"mean": 0, "scale": 1}) for c in encoding.columns]
    return encoding


def _fed(sets: Sets, settings: Settings, encoding: Encoding | None) -> Iterator[Tensor]:
    if encoding and isinstance(sets.data.features, pd.DataFrame):
        yield torch.from_numpy(encode_table(sets.data.name, sets.data.features, encoding.columns))
    else:
        yield from (
            way.encode(np.arange(len(sets.data)))
            for way in preprocessing_candidates(sets, settings.data)
        )


def _made_up(architecture: Architecture) -> Iterator[Tensor]:
    layers = [m for m in architecture.template.modules() if list(m.parameters(False))]
    first, ends = layers[0], torch.arange(2.0)
    shapes: list[tuple[int, ...]] = []
    if isinstance(first, nn.Conv2d):
        # Pooling lets several sizes fit, and the even ones come first.
        shapes = [(first.in_channels, side, side) for side in range(4, LARGEST_SIDE + 1, 2)]
    elif isinstance(first, nn.Embedding):
        width = next((m.in_features for m in layers if isinstance(m, nn.Linear)), 0)
        shapes, ends = [(max(1, width // first.embedding_dim),)], ends.long()
    elif isinstance(first, nn.Linear):
        side = isqrt(first.in_features)
        shapes = [(first.in_features,), (1, side, side)]
    return (ends.view(2, *[1] * len(shape)).expand(2, *shape).contiguous() for shape in shapes)


@torch.no_grad()
def _first_that_fits(
    architectures: Sequence[Architecture], ways: Iterator[Tensor], checkpoint: Checkpoint
) -> tuple[Architecture, Tensor]:
    failure = InputError(f"{checkpoint.name}: does not show what it is fed. Give some --data.")
    # Without data any size will do, so the most usual architecture gets all its tries first.
    first, later = tee(ways)
    tries = chain(
        ((architectures[0], x) for x in first),
        ((other, x) for x in later for other in architectures[1:]),
    )
    for at, (architecture, x) in enumerate(tries):
        try:
            with running(
                f"Records of shape {list(x.shape[1:])} do not fit {architecture.name}",
                "Check --data, --label and --drop.",
            ):
                architecture.template.eval()(x[:2])
            return architecture, x
        except InputError as error:
            failure = failure if at else error
    raise failure
