"""`fuaudit inspect`."""

from typing import Any

from pydantic import Field

from fuaudit.api.sources import read_named
from fuaudit.data.readers import Source
from fuaudit.errors import InputError
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.inference import infer
from fuaudit.models.state import distinct, non_finite
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.result import ReconstructResult
from fuaudit.schema import Result

USUAL_BATCH = 32


class TensorInfo(Result):
    name: str
    shape: list[int]
    dtype: str


class InspectResult(Result):
    schema_version: int = Field(default=1, alias="schema")
    name: str
    form: str
    sha256: str
    values: int
    precision: str
    architectures: list[str]
    """Those that the names and shapes allow. An audit chooses among them by the data."""
    non_finite: list[str]
    notes: list[str]
    trap_signs: list[str]
    """Known patterns of trap weights. That there are none does not make a checkpoint safe."""
    exposure: ReconstructResult | None
    """What an update on some of `data` would give away."""
    tensors: list[TensorInfo]


def implied_by(checkpoint: Checkpoint) -> tuple[list[str], list[str]]:
    """The architectures that it allows, and why there are none."""
    try:
        return [architecture.name for architecture in infer(checkpoint)], []
    except InputError as error:
        return [], [str(error)]


def inspect(
    checkpoint: Weights,
    *,
    weights_key: str | None = None,
    data: Source | None = None,
    **simulated: Any,
) -> InspectResult:
    """What a checkpoint holds, the architecture that it implies, and any sign of trap weights.

    With `data` it also probes a client's update, with the further arguments of `reconstruct`.
    """
    read = read_checkpoint(checkpoint, weights_key)
    architectures, doubts = implied_by(read)
    exposure = None
    if data is not None:
        from fuaudit.api.reconstruct import reconstruct

        simulated["batch_size"] = simulated.get("batch_size") or min(
            USUAL_BATCH, len(read_named(data, simulated.get("label"), "the data"))
        )
        exposure = reconstruct(checkpoint, data=data, weights_key=weights_key, **simulated)
    return InspectResult(
        trap_signs=trap_signs(read.tensors),
        exposure=exposure,
        name=read.name,
        form=read.form,
        sha256=read.sha256,
        values=sum(tensor.numel() for tensor in distinct(read.tensors).values()),
        precision=read.precision,
        architectures=architectures,
        non_finite=non_finite(read.tensors),
        notes=[*read.notes, *doubts],
        tensors=[
            TensorInfo(name=name, shape=list(t.shape), dtype=str(t.dtype).removeprefix("torch."))
            for name, t in read.tensors.items()
        ],
    )
