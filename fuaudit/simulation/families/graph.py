"""FedLU's training (Zhu, Li and Hu 2023): each client has a local and a global entity table,
which teach one another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import kl_div, logsigmoid

from fuaudit.arrays import Rows
from fuaudit.audit.predictions import Predictions
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import UNLABELLED_CLASSES, Codes, Encoding
from fuaudit.data.records import Records
from fuaudit.models.state import State
from fuaudit.schema import Options
from fuaudit.simulation.engine.optimizer import Optimizer
from fuaudit.simulation.engine.task import Recipe
from fuaudit.simulation.families.base import Family, Layout, Stage, column_for, values_of
from fuaudit.simulation.federated.fedavg import Federation

MARGIN, DISTILLATION = 4.0, 2.0
NEGATIVES, MOST_CORRUPTIONS = 64, 1000
Loss = Callable[[Tensor, Tensor], Tensor]
"""Of the triples' scores, and those of their negatives."""


class Size(Options):
    dimension: int = Field(default=64, ge=2, le=1024, multiple_of=2)
    scoring: Literal["rotate", "transe"] = "rotate"
    """TransE cannot express a symmetric relation."""


def learning(true: Tensor, negatives: Tensor) -> Tensor:
    return -logsigmoid(true).mean() - logsigmoid(-negatives).mean()


class Graph(Family[Size]):
    family = "graph"
    summary = "A knowledge graph's embedding, from a table of head, relation and tail"
    measure = "mean reciprocal rank"
    settings = Size
    needs_labels = False
    train_share = 0.6
    training: ClassVar[dict[str, Any]] = {
        "clients": 3,
        "rounds": 16,
        "epochs": 5,
        "lr": 0.03,
        "batch_size": 512,
    }

    def __init__(self, options: Size, encoding: Encoding, records: Records, trained: Rows) -> None:
        super().__init__(options, encoding, replace(records, x=records.x.long()), trained)
        self.entities = int(self.records.x[:, ::2].max()) + 1
        self.relations = int(self.records.x[:, 1].max()) + 1

    @classmethod
    def fit_encoding(cls, data: Dataset, drop: Sequence[str]) -> Encoding:
        head = column_for(data, "head", "subject", "h")
        relation = column_for(data, "relation", "predicate", "r")
        tail = column_for(data, "tail", "object", "t")
        entities = values_of(data, head, tail)
        columns = {head: entities, relation: values_of(data, relation), tail: entities}
        codes = [Codes(name=name, categories=values) for name, values in columns.items()]
        return Encoding(classes=UNLABELLED_CLASSES, columns=[*codes])

    @property
    def layout(self) -> Layout:
        size = self.options.dimension
        return {
            "entities": (torch.float32, (self.entities, size)),
            "local_entities": (torch.float32, (None, self.entities, size)),
            "relations": (torch.float32, (None, self.relations, size)),
        }

    def is_sound(self, state: State) -> bool:
        return len(state["local_entities"]) == len(state["relations"])

    def scores(
        self, entities: Tensor, relations: Tensor, triples: Tensor, others: Tensor
    ) -> Tensor:
        """`[triples, 1 + others]`: with the true tail, and then with each of the others."""
        heads = entities.index_select(0, triples[:, 0])
        if self.options.scoring == "transe":
            ends = heads + relations.index_select(0, triples[:, 1])
        else:
            turns = torch.view_as_complex(relations.unflatten(1, (-1, 2))).sgn()
            turned = torch.view_as_complex(heads.unflatten(1, (-1, 2))) * turns[triples[:, 1]]
            ends = torch.view_as_real(turned).flatten(1)
        true = (ends - entities.index_select(0, triples[:, 2])).square().sum(1, keepdim=True)
        tails = entities.index_select(0, others)
        false = ends.square().sum(1, keepdim=True) + tails.square().sum(1) - 2 * ends @ tails.T
        return MARGIN - torch.cat([true, false], 1).clamp_min(1e-9).sqrt()

    @cached_property
    def _known(self) -> tuple[Rows, Any]:
        """An id for each triple's (head, relation) query, and each query's true tails."""
        x = self.records.x.numpy()
        queries = np.unique(x[:, 0] * self.relations + x[:, 1], return_inverse=True)[1]
        shape = queries.max() + 1, self.entities
        return queries, csr_array((np.ones(len(x), bool), (queries, x[:, 2])), shape)

    def predict(self, state: State, rows: Rows, shift: Tensor | None = None) -> Predictions:
        """Averaged over every client's local and global table, so that a triple cannot hide in
        one. Corruptions that are true triples are left out."""
        queries, known = self._known
        others = np.random.default_rng(0).permutation(self.entities)[:MOST_CORRUPTIONS]
        clients = zip(state["local_entities"], state["relations"], strict=True)
        tables = [(e, r) for local, r in clients for e in (state["entities"], local)]
        margins, ranks = [], []
        for part in np.array_split(rows, -(-len(rows) // 2000)):
            is_true = torch.from_numpy(known[queries[part]][:, others].toarray())
            triples, tails = self.records.x[part], torch.from_numpy(others)
            scores = torch.stack([self.scores(*table, triples, tails) for table in tables])
            true, false = scores[..., 0], scores[..., 1:].masked_fill(is_true, -30)
            margins.append((true - false.logsumexp(2)).mean(0))
            ranks.append((1 / (1 + (false >= true[..., None]).sum(2))).mean(0))
        return Predictions.from_scores(torch.cat(margins), torch.cat(ranks))

    def fit(self, plan: Federation) -> Iterator[Stage]:
        rng, size, count = plan.torch_generator("start"), self.options.dimension, len(plan.clients)
        entities = torch.randn(self.entities, size, generator=rng) / size**0.5
        relations = torch.randn(self.relations, size, generator=rng) / size**0.5
        model = {
            "entities": entities,
            "local_entities": entities.repeat(count, 1, 1),
            "relations": relations.repeat(count, 1, 1),
        }
        for number in range(plan.rounds):
            sent = {}
            for at, rows in enumerate(plan.clients.values()):
                sent[at] = model["entities"].clone()
                tables = model["local_entities"][at], sent[at]
                rng = plan.torch_generator(number, at)
                self.teach(tables, model["relations"][at], rows, plan.recipe, rng)
            model["entities"] = self.averaged(model["entities"], sent, [*plan.clients.values()])
        yield Stage(model, {"clients": torch.tensor([*plan.clients])})

    def teach(
        self,
        tables: tuple[Tensor, Tensor],
        relations: Tensor,
        rows: Rows,
        recipe: Recipe,
        rng: torch.Generator,
        loss: Loss = learning,
        is_frozen: bool = False,
    ) -> None:
        """Trains each table in place, distilling from the other. `is_frozen` fixes relations."""
        for student, teacher in (tables, tables[::-1]):
            learnt = [student] if is_frozen else [student, relations]
            optimizer = Optimizer(replace(recipe, optimizer="adam"), [t[None] for t in learnt])
            for _ in range(int(recipe.epochs)):
                shuffled = self.records.x[rows][torch.randperm(len(rows), generator=rng)]
                for triples in shuffled.tensor_split(-(-len(rows) // recipe.batch_size)):
                    others = torch.randint(self.entities, (NEGATIVES,), generator=rng)
                    taught = self.scores(teacher, relations, triples, others).softmax(1)
                    leaves = [table.detach().requires_grad_() for table in (student, relations)]
                    scores = self.scores(leaves[0], leaves[1], triples, others)
                    gap = kl_div(scores.log_softmax(1), taught, reduction="batchmean")
                    total = loss(scores[:, 0], scores[:, 1:]) + DISTILLATION * gap
                    gradients = torch.autograd.grad(total, leaves[: len(learnt)])
                    optimizer.step([gradient[None] for gradient in gradients], 1)

    def averaged(self, entities: Tensor, sent: dict[int, Tensor], held: Sequence[Rows]) -> Tensor:
        """Each entity, over the clients that hold it. One that sent nothing keeps the old."""
        holds = torch.zeros(len(held), self.entities, 1)
        for at, rows in enumerate(held):
            holds[at, self.records.x[rows][:, ::2]] = 1
        changes = sum(holds[at] * (table - entities) for at, table in sent.items())
        return entities + changes / holds.sum(0).clamp_min(1)
