"""`fuaudit attack`."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from fuaudit.api.arguments import PairArguments
from fuaudit.api.pairs import read_pair
from fuaudit.audit.audit import audit
from fuaudit.audit.result import AuditResult
from fuaudit.defenses import Specs
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.unlearners import Method


def attack(
    before: Weights,
    after: Weights,
    *,
    unlearner: Method | None = None,
    defense: Specs = None,
    attacks: str | Sequence[str] | None = None,
    shadows: int | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    exposed: int | None = None,
    gate: bool | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    device: str = "auto",
    **arguments: Unpack[PairArguments],
) -> AuditResult:
    """Audit two models, given as paths, modules or state dicts.

    For a pair of a run, which lies in `dir` or beside `before`, that is enough. For any other,
    give the `forget` records and `shadow` data. Raises `InputError` for all that a user can fix.
    """
    options: dict[str, object] = {
        "attacks": attacks,
        "shadows": shadows,
        "threat": threat,
        "exposed": exposed,
    }
    options |= {"gate": gate, "defense": defense}
    pair = read_pair(before, after, unlearner, options, limits, config, dir, device, arguments)
    return audit(pair.case, pair.options, pair.limits, pair.inputs)
