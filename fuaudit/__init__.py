"""Tells a model owner whether federated unlearning worked, and what it gave away."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuaudit.errors import InputError

if TYPE_CHECKING:
    from fuaudit.api.attack import attack
    from fuaudit.api.cache import cache
    from fuaudit.api.catalog import catalog as list
    from fuaudit.api.compare import compare
    from fuaudit.api.defend import defend
    from fuaudit.api.demo import demo
    from fuaudit.api.init import init
    from fuaudit.api.inspect import inspect
    from fuaudit.api.one_by_one import one_by_one
    from fuaudit.api.purge import purge
    from fuaudit.api.reconstruct import reconstruct
    from fuaudit.api.record_flower import record_flower
    from fuaudit.api.train import train
    from fuaudit.api.unlearn import unlearn
    from fuaudit.api.verifi import verifi
    from fuaudit.api.write_report import write_report

__version__ = "0.3.0"
__all__ = [
    "InputError",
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


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'fuaudit' has no attribute {name!r}")
    function = "catalog" if name == "list" else name
    return getattr(import_module(f"fuaudit.api.{function}"), function)
