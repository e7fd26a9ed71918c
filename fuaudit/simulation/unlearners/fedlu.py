"""FedLU (Zhu, Li and Hu 2023): interference with the forgotten triples, then passive decay."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn.functional import logsigmoid

from fuaudit.models.state import State
from fuaudit.options import Rate
from fuaudit.simulation.families.graph import Graph
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need

SOFT_CONFUSION = 0.1


def interfering(true: Tensor, negatives: Tensor) -> Tensor:
    """A forgotten triple becomes a negative, and is drawn to the other negatives' scores."""
    hard = -logsigmoid(-true).mean() - logsigmoid(-negatives).mean()
    return hard + SOFT_CONFUSION * (negatives - true[:, None]).abs().mean()


class FedLu(ForFamily[Graph]):
    name = "fedlu"
    summary = "Makes a graph's forgotten triples negatives, then trains on the rest"
    actor = "target"
    needs = frozenset({Need.BEFORE, Need.FORGOTTEN, Need.LOCAL, Need.OWN_STATE})
    family = Graph.family

    interference_epochs: NonNegativeInt = 10
    decay_epochs: NonNegativeInt = 10
    lr: Rate = 0.01

    def apply(self, graph: Graph, deletion: Deletion) -> State:
        model = {name: tensor.clone() for name, tensor in deletion.before.items()}
        clients = deletion.history[0].extras["clients"].tolist()
        plan, sent = replace(deletion.as_trained, seed=deletion.seed), {}
        interference = replace(plan.recipe, lr=self.lr, epochs=self.interference_epochs)
        decay = replace(interference, epochs=self.decay_epochs)
        for holder, rows in deletion.forgotten.items():
            at, rng = clients.index(holder), plan.torch_generator("fedlu", holder)
            sent[at] = model["entities"].clone()
            tables = (model["local_entities"][at], sent[at]), model["relations"][at]
            graph.teach(*tables, rows, interference, rng, interfering, is_frozen=True)
            if len(deletion.local(holder)):
                graph.teach(*tables, deletion.local(holder), decay, rng, is_frozen=True)
        held = [plan.clients.get(client, np.arange(0)) for client in clients]
        model["entities"] = graph.averaged(model["entities"], sent, held)
        # A client that leaves takes its tables with it.
        stays = [client in deletion.staying for client in clients]
        return model | {name: model[name][stays] for name in ("local_entities", "relations")}
