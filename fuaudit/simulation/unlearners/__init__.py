"""One short file per method. Each serves `unlearn` and shadow pairs alike."""

from collections.abc import Callable, Mapping
from typing import Any

from fuaudit.errors import pick
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.unlearners.amnesiac import Amnesiac
from fuaudit.simulation.unlearners.ascent import Ascent
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.bayes_vi import BayesVi
from fuaudit.simulation.unlearners.distill import Distill
from fuaudit.simulation.unlearners.dni import Dni
from fuaudit.simulation.unlearners.eg import Eg
from fuaudit.simulation.unlearners.fedaccum import FedAccum
from fuaudit.simulation.unlearners.federaser import FedEraser
from fuaudit.simulation.unlearners.fedlu import FedLu
from fuaudit.simulation.unlearners.fedrecover import FedRecover
from fuaudit.simulation.unlearners.fedwiper import FedWiper
from fuaudit.simulation.unlearners.finetune import Finetune
from fuaudit.simulation.unlearners.forget_svgd import ForgetSvgd
from fuaudit.simulation.unlearners.fru import Fru
from fuaudit.simulation.unlearners.kmeans import Reseed
from fuaudit.simulation.unlearners.knot import Knot
from fuaudit.simulation.unlearners.ofu import Ofu
from fuaudit.simulation.unlearners.pga import Pga
from fuaudit.simulation.unlearners.prune import Prune
from fuaudit.simulation.unlearners.rapid_retrain import RapidRetrain
from fuaudit.simulation.unlearners.redistill import Redistill
from fuaudit.simulation.unlearners.relabel import Relabel
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.simulation.unlearners.revfrf import RevFrf
from fuaudit.simulation.unlearners.rollback import Rollback
from fuaudit.simulation.unlearners.s2u import S2U
from fuaudit.simulation.unlearners.sga_ewc import SgaEwc
from fuaudit.simulation.unlearners.sifu import Sifu
from fuaudit.simulation.unlearners.subspace import Subspace
from fuaudit.simulation.unlearners.user_method import UserMethod
from fuaudit.usercode import load_code, names_code

Method = str | Callable[..., Any]
_METHODS: list[type[Unlearner]] = [Retrain, Rollback, RapidRetrain, Finetune]
_METHODS += [FedEraser, FedAccum, FedRecover, Sifu, Distill, S2U]
_METHODS += [Ascent, Pga, SgaEwc, Subspace, Amnesiac, Eg, Ofu, Relabel, Dni, Redistill]
_METHODS += [Prune, Knot, FedWiper]
_METHODS += [RevFrf, Reseed, FedLu, Fru, BayesVi, ForgetSvgd]
UNLEARNERS = {method.name: method for method in _METHODS}


def create_unlearner(
    method: Method,
    settings: Mapping[str, object] | None = None,
    stored: Mapping[str, Mapping[str, object]] | None = None,
) -> Unlearner:
    """`stored` holds each method's settings from a file. Pass only code that the caller named."""
    for name in stored or {}:
        pick(UNLEARNERS, name, "[methods] table for")
    if not isinstance(method, str):
        label = f"{method.__module__}:{getattr(method, '__name__', 'f')}"
        return UserMethod.of(method, label, settings or {})
    if names_code(method):
        return UserMethod.of(load_code(method), method, settings or {})
    name = method.strip().lower()
    kind, source = pick(UNLEARNERS, name, "unlearner"), f"Settings of {name}"
    return kind.parse((stored or {}).get(name, {}), source).under(settings or {}, source)


def mixed_unlearners(family: str = Engine.family) -> list[Unlearner]:
    """What shadow pairs imitate when the method is not known, besides retraining from scratch."""
    if family != Engine.family:
        return [Retrain(same_start=True), Retrain()]
    return [Ascent(), Retrain(same_start=True), Ascent(heal_rounds=2), Finetune()]
