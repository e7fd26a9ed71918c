"""`fuaudit inspect`."""

from pydantic import Field

from fuaudit.errors import InputError
from fuaudit.models.checkpoints import Weights, read_checkpoint
from fuaudit.models.inference import infer
from fuaudit.models.state import non_finite
from fuaudit.schema import Result


class TensorInfo(Result):
    name: str
    shape: list[int]
    dtype: str


class InspectResult(Result):
    schema_version: int = Field(default=1, serialization_alias="schema")
    name: str
    form: str
    sha256: str
    values: int
    precision: str
    architectures: list[str]
    """Those that the names and shapes allow. An audit chooses among them by the data."""
    non_finite: list[str]
    notes: list[str]
    tensors: list[TensorInfo]


def inspect(checkpoint: Weights, *, weights_key: str | None = None) -> InspectResult:
    """What a checkpoint holds, and the architecture that it implies. No code is run."""
    read = read_checkpoint(checkpoint, weights_key)
    try:
        architectures, notes = [own.name for own in infer(read)], read.notes
    except InputError as error:
        architectures, notes = [], [*read.notes, str(error)]
    return InspectResult(
        name=read.name,
        form=read.form,
        sha256=read.sha256,
        values=sum(tensor.numel() for tensor in read.tensors.values()),
        precision=read.precision,
        architectures=architectures,
        non_finite=non_finite(read.tensors),
        notes=notes,
        tensors=[
            TensorInfo(name=name, shape=list(t.shape), dtype=str(t.dtype).removeprefix("torch."))
            for name, t in read.tensors.items()
        ],
    )
