"""Models that are not neural classifiers, one file per family."""

from typing import Any

from fuaudit.errors import InputError
from fuaudit.simulation.families.base import Family
from fuaudit.simulation.families.clustering import Clustering
from fuaudit.simulation.families.estimators import Forest, Logistic, Tree
from fuaudit.simulation.families.gaussian import Gaussian
from fuaudit.simulation.families.graph import Graph
from fuaudit.simulation.families.particles import Particles
from fuaudit.simulation.families.party_forest import PartyForest
from fuaudit.simulation.families.recommender import Recommender
from fuaudit.usercode import split_call

_ALL: list[type[Family[Any]]] = [Logistic, Tree, Forest, PartyForest, Clustering]
_ALL += [Graph, Recommender, Gaussian, Particles]
FAMILIES = {kind.family: kind for kind in _ALL}


def family_of(model: str | None) -> type[Family[Any]] | None:
    """None for a network."""
    return FAMILIES.get((model or "").partition("(")[0].strip().lower())


def options_of(kind: type[Family[Any]], model: str) -> Any:
    _, positional, named = split_call(model)
    if positional:
        raise InputError(f"--model {model}: name each argument, as in kmeans(k=20).")
    return kind.settings.parse(named, f"--model {model}")
