"""The commands that work from a checkpoint's weights."""

from typing import TYPE_CHECKING, Annotated, Any

from fuaudit.api.declaration import COMMON, PAIR, After, Before, Defenses, given, takes
from fuaudit.files import PathLike
from fuaudit.options import Option, ProbeFields

if TYPE_CHECKING:
    from fuaudit.api.template import InitResult
    from fuaudit.reconstruction.result import ReconstructResult
    from fuaudit.studies.inspection import InspectResult

READING = ("data", "label", "drop", "classes", "normalize", "model", "activation", "weights_key")


@takes(ProbeFields, "forget", *READING, *COMMON, "force")
def reconstruct(
    checkpoint: Annotated[
        Any,
        Option(
            "MODEL", "A checkpoint, or a name such as mlp:1000 for new weights.", is_positional=True
        ),
    ],
    after: After = None,
    *,
    gradient: Annotated[Any, Option("FILE", "A batch's mean gradient, named as in MODEL.")] = None,
    from_client: Annotated[
        bool, Option("", "AFTER is a client's trained model, not an unlearned one.")
    ] = False,
    defense: Defenses = None,
    save_trap: Annotated[PathLike | None, Option("FILE", "Keep the trapped model.")] = None,
    prototypes: Annotated[bool, Option("", "Also rebuild each class's prototype.")] = False,
    **options: Any,
) -> "ReconstructResult":
    """Rebuild records from two checkpoints, a gradient, or a simulated client's update.

    --data serves the simulated client and the attacker. --forget gives a real update's true
    records, for scoring alone. Records are personal data, so they are written only on request.

    Returns:
        How many records were rebuilt and how well, and the records themselves as `x`.
    """
    from fuaudit.settings import ProbeOptions
    from fuaudit.studies.reconstruct import Probe, rebuild

    asked = ProbeOptions().under(
        {name: options.pop(name, None) for name in ProbeOptions.model_fields}
    )
    probe = Probe(asked, after, gradient, from_client, defense, save_trap, prototypes)
    return rebuild(checkpoint, probe, given(options, checkpoint))


@takes(*READING, "config", "device")
def inspect(
    checkpoint: Annotated[Any, Option("FILE", "A checkpoint.", is_positional=True)],
    *,
    batch_size: Annotated[
        int | None, Option("N", "Records in an update on --data. Default: 32.")
    ] = None,
    **options: Any,
) -> "InspectResult":
    """Show what a checkpoint holds, its architecture, and any sign of trap weights.

    With --data it also shows what an update on your records would expose.

    Returns:
        Its `tensors`, `architectures` and `trap_signs`, and with data the `exposure`.
    """
    from fuaudit.studies.inspection import describe

    return describe(checkpoint, batch_size, given(options, checkpoint))


@takes(*PAIR, "dir", "force")
def init(before: Before, after: After, **options: Any) -> "InitResult":
    """Write a commented fuaudit.toml for a pair made elsewhere.

    Returns:
        Its `path`, and the `architecture` that the checkpoints imply.
    """
    from fuaudit.api.template import write_template

    return write_template(before, after, given(options, before))
