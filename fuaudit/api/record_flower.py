"""`fuaudit.record_flower`."""

from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from fuaudit.files import PathLike
from fuaudit.runs.flower import Bridge
from fuaudit.runs.recording import Recorder
from fuaudit.settings import TrainingOptions

Strategy = TypeVar("Strategy")


def record_flower(
    strategy: Strategy,
    dir: PathLike,
    *,
    name_key: str | None = None,
    model: nn.Module | None = None,
    **recipe: Any,
) -> Strategy:
    """Make a Flower strategy write each round to `dir`, and return it.

    A client's name is what its replies hold under `name_key`, or else its node id. `model` names
    arrays that are sent as a list. `recipe` is how the clients train (`optimizer`, `lr`, `epochs`,
    `batch_size` and so on), which spares an audit from fitting it.
    """
    training = TrainingOptions.parse(recipe, "record_flower")
    # Node ids may change when a server restarts, and one client would then count as two.
    recorder = Recorder(Path(dir).resolve(), type(strategy).__name__, training, bool(name_key))
    Bridge(recorder, None if model is None else [*model.state_dict()], name_key).attach(strategy)
    return strategy
