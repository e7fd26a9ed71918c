"""RevFRF (Liu et al. 2021): cut out a party's nodes with their subtrees, and grow them again."""

import numpy as np

from fuaudit.arrays import Rows
from fuaudit.data.requests import Scope
from fuaudit.models.state import State
from fuaudit.simulation.families import trees
from fuaudit.simulation.families.party_forest import PartyForest
from fuaudit.simulation.unlearners.base import ForFamily
from fuaudit.simulation.unlearners.deletion import Deletion, Need


class RevFrf(ForFamily[PartyForest]):
    name = "revfrf"
    summary = "Deletes a party's nodes from a forest, and regrows them from the other columns"
    actor = "the other parties"
    needs = frozenset({Need.BEFORE, Need.RETAINED})
    scopes = frozenset({Scope.CLIENT})
    family = PartyForest.family

    def can_follow(self, earlier: str) -> bool:
        return earlier == self.name

    def apply(self, forest: PartyForest, deletion: Deletion) -> State:
        plan, x = deletion.retained, forest.inputs(forest.trained).numpy()
        old = {name: tensor.numpy() for name, tensor in deletion.before.items()}
        roots = old.pop("roots")

        def kept(tree: int, node: int, drawn: Rows, depth: int) -> trees.Nodes:
            top = {name: values[node : node + 1] for name, values in old.items()}
            if top["feature"] == trees.LEAF:
                return top
            if top["owner"][0] not in plan.clients:
                return forest.grown(x, drawn, plan.clients, depth, plan.sklearn_seed(tree, node))
            goes_right = x[drawn, top["feature"][0]] > top["threshold"]
            left, right = (
                kept(tree, child, drawn[goes_right == side], depth + 1)
                for side, child in enumerate(top["children"][0])
            )
            second = 1 + len(left["feature"])
            top["children"] = np.array([[1, second]])
            parts = top, trees.moved_by(left, 1), trees.moved_by(right, second)
            return {name: np.concatenate([part[name] for part in parts]) for name in top}

        regrown = [kept(at, root, forest.bootstrap(plan, at), 0) for at, root in enumerate(roots)]
        return trees.joined(regrown)
