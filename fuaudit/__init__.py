"""Tells a model owner whether federated unlearning worked, and what it gave away."""

from typing import TYPE_CHECKING

from fuaudit.api.audits import attack, compare, defend, one_by_one, verifi
from fuaudit.api.checkpoints import init, inspect, reconstruct
from fuaudit.api.others import cache, write_report
from fuaudit.api.others import catalog as list
from fuaudit.api.runs import demo, purge, record_flower, train, unlearn
from fuaudit.errors import InputError

if TYPE_CHECKING:
    from fuaudit.audit.predictions import Predictions

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "Predictions",
    "attack",
    "cache",
    "compare",
    "defend",
    "demo",
    "init",
    "inspect",
    "list",
    "one_by_one",
    "purge",
    "reconstruct",
    "record_flower",
    "train",
    "unlearn",
    "verifi",
    "write_report",
]


def __getattr__(name: str) -> object:
    # It needs NumPy, which would slow down --help.
    if name != "Predictions":
        raise AttributeError(f"module 'fuaudit' has no attribute {name!r}")
    from fuaudit.audit.predictions import Predictions

    return Predictions
