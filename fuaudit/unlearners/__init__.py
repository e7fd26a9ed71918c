"""One short file per method. Each serves `unlearn` and shadow pairs alike."""

from collections.abc import Mapping

from fuaudit.errors import pick
from fuaudit.unlearners.ascent import Ascent
from fuaudit.unlearners.base import Unlearner
from fuaudit.unlearners.federaser import FedEraser
from fuaudit.unlearners.finetune import Finetune
from fuaudit.unlearners.retrain import Retrain

_METHODS: list[type[Unlearner]] = [Retrain, Finetune, FedEraser, Ascent]
UNLEARNERS = {method.name: method for method in _METHODS}


def create_unlearner(name: str, settings: Mapping[str, object] | None = None) -> Unlearner:
    return pick(UNLEARNERS, name.lower(), "unlearner").parse(settings or {}, f"Settings of {name}")


def mixed_unlearners() -> list[Unlearner]:
    """What shadow pairs imitate when the method is not known, besides retraining from scratch."""
    return [Ascent(), Retrain(same_start=True), Ascent(heal_rounds=2), Finetune()]
