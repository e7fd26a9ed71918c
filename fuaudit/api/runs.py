"""The commands that make and change a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fuaudit.api.declaration import (
    COMMON,
    NEW_RUN,
    Defenses,
    Method,
    MethodSettings,
    Out,
    given,
    takes,
)
from fuaudit.files import PathLike
from fuaudit.options import PREPROCESSING, Option

if TYPE_CHECKING:
    from torch import nn

    from fuaudit.api.demo import DemoResult
    from fuaudit.erasure.purge import PurgeResult
    from fuaudit.erasure.result import UnlearnResult
    from fuaudit.runs.training import TrainResult

Strategy = TypeVar("Strategy")


@takes("dir", "seed", "device", "force")
def demo(**options: Any) -> "DemoResult":
    """Train, unlearn, audit and report on bundled real data.

    Ten clients train on MNIST, FedEraser removes one, and the audit attacks the pair. It exits 0
    whatever the verdict.

    Returns:
        The results `unlearned` and `audit`, and where they were written.
    """
    from fuaudit.api.demo import demonstrate

    return demonstrate(given({"seed": 0} | options))


@takes(*NEW_RUN, *COMMON, "force")
def train(*, defense: Defenses = None, **options: Any) -> "TrainResult":
    """Train a federation, keeping its history.

    By default 10 IID clients train for 20 rounds of 2 epochs. Half of your own data is set aside
    for the audit, unless --train-size says otherwise.

    Returns:
        The path and the hash of the before model, its accuracy, and any privacy guarantee.
    """
    from fuaudit.runs.training import train_new

    return train_new(defense, given(options))


@takes("forget", "threat", "limits", *NEW_RUN, *PREPROCESSING, *COMMON, "force")
def unlearn(
    method: Method = None,
    *,
    settings: MethodSettings = None,
    out: Out = None,
    upload: Annotated[
        PathLike | None, Option("FILE", "Also keep what the departing client sends, to audit.")
    ] = None,
    continue_: Annotated[
        bool, Option("", "Add this request to the earlier ones.", flag="continue")
    ] = False,
    experiment: Annotated[
        bool, Option("", "Only try it: earlier and later requests stay apart.")
    ] = False,
    defense: Defenses = None,
    verify: Annotated[
        bool, Option("", "The client unlearns and audits alone, and writes only on a pass.")
    ] = False,
    **options: Any,
) -> "UnlearnResult":
    """Remove records from the run's before model, and write after.safetensors.

    In a folder with no run, it first trains one with the options of `train`, and by default
    removes the first client. A request that would undo an earlier one is refused.

    With --verify, the method is redistill unless you name another, and the exit code
    is the verdict.

    Returns:
        The paths `before` and `after`, the accuracies, the cost, and any local audits.
    """
    from fuaudit.erasure.in_run import ordered_method, serve
    from fuaudit.erasure.plan import Order

    arguments = given(options)
    unlearner = ordered_method(method, settings, verify, arguments)
    return serve(Order(unlearner, arguments, continue_, experiment, out, upload), defense, verify)


@takes("dir")
def purge(
    *,
    data: Annotated[PathLike | None, Option("FILE", "The run's data, if it has moved.")] = None,
    **options: Any,
) -> "PurgeResult":
    """Delete what still identifies or encodes forgotten records, and list what remains.

    Audit first. This cannot be undone, and methods that need the history are refused from then on.

    Returns:
        What was `removed`, and what is `remaining` for you to deal with.
    """
    from fuaudit.erasure.purge import purge_folder

    return purge_folder(given(options).folder, data)


def record_flower(
    strategy: Strategy,
    dir: PathLike,
    *,
    name_key: str | None = None,
    model: "nn.Module | None" = None,
    **recipe: Any,
) -> Strategy:
    """Make a Flower strategy write each round to a folder.

    Args:
        strategy: A strategy of either of Flower's APIs.
        dir: The recording's folder.
        name_key: Where a client's replies hold its name. By default it is named by its node id.
        model: A module, to name arrays that are sent as a list.
        **recipe: How the clients train (`optimizer`, `lr`, `epochs` and so on), which spares an
            audit from fitting it.

    Returns:
        The strategy itself.

    Raises:
        InputError: If the folder is in use, or the recipe is not valid.
    """
    from fuaudit.runs.flower import Bridge
    from fuaudit.runs.recording import Recorder
    from fuaudit.settings import TrainingOptions

    training = TrainingOptions.parse(recipe, "record_flower")
    # Node ids may change when a server restarts, and one client would then count as two.
    recorder = Recorder(Path(dir).resolve(), type(strategy).__name__, training, bool(name_key))
    Bridge(recorder, None if model is None else [*model.state_dict()], name_key).attach(strategy)
    return strategy
