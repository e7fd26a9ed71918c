"""What a checkpoint holds, the architecture that it implies, and any sign of trap weights."""

from fuaudit.arguments import Arguments
from fuaudit.data.named import read_named
from fuaudit.errors import InputError
from fuaudit.models.checkpoints import Checkpoint, Weights, read_checkpoint
from fuaudit.models.inference import infer
from fuaudit.models.state import distinct, non_finite
from fuaudit.reconstruction.detection import trap_signs
from fuaudit.reconstruction.result import ReconstructResult
from fuaudit.schema import Result, Versioned
from fuaudit.settings import ProbeOptions

USUAL_BATCH = 32


class TensorInfo(Result):
    name: str
    shape: list[int]
    dtype: str


class InspectResult(Versioned):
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


def describe(checkpoint: Weights, batch_size: int | None, arguments: Arguments) -> InspectResult:
    read, exposure = read_checkpoint(checkpoint, arguments.keywords.get("weights_key")), None
    architectures, doubts = implied_by(read)
    if (data := arguments.keywords.get("data")) is not None:
        from fuaudit.studies.reconstruct import Probe, rebuild

        label = arguments.keywords.get("label")
        size = batch_size or min(USUAL_BATCH, len(read_named(data, label, "the data")))
        exposure = rebuild(checkpoint, Probe(ProbeOptions().under({"batch_size": size})), arguments)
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
