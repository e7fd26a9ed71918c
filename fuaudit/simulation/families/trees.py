"""Decision trees as flat arrays of nodes, in which a child always comes after its parent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fuaudit.arrays import Array, Floats, Rows
from fuaudit.models.state import State
from fuaudit.simulation.families.base import Layout

LEAF = -1
# Keeps the log of an empty class finite.
SMOOTHING = 1e-3
AT_A_TIME = 1 << 18
Nodes = dict[str, Array]


def tree_layout(classes: int) -> Layout:
    return {
        "roots": (torch.int64, (None,)),
        "children": (torch.int64, (None, 2)),
        "feature": (torch.int64, (None,)),
        "threshold": (torch.float64, (None,)),
        "counts": (torch.float32, (None, classes)),
    }


def nodes_of(fitted: Any, present: Rows, classes: int) -> Nodes:
    """A scikit-learn tree, which knew only the `present` classes."""
    tree = fitted.tree_
    counts = np.zeros((tree.node_count, classes), np.float32)
    counts[:, present] = tree.value[:, 0] * tree.weighted_n_node_samples[:, None]
    return {
        "children": np.column_stack([tree.children_left, tree.children_right]),
        "feature": np.maximum(tree.feature, LEAF),
        "threshold": tree.threshold,
        "counts": counts,
    }


def moved_by(nodes: Nodes, offset: int) -> Nodes:
    children = nodes["children"]
    return nodes | {"children": np.where(children == LEAF, LEAF, children + offset)}


def joined(trees: Sequence[Nodes]) -> State:
    roots = np.cumsum([0, *(len(tree["feature"]) for tree in trees[:-1])])
    trees = [moved_by(tree, root) for tree, root in zip(trees, roots, strict=True)]
    arrays = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    return {name: torch.from_numpy(array) for name, array in ({"roots": roots} | arrays).items()}


def are_sound(state: State, width: int) -> bool:
    children, feature, count = state["children"], state["feature"], len(state["feature"])
    if any(len(tensor) != count for name, tensor in state.items() if name != "roots"):
        return False
    later = ((children > torch.arange(count)[:, None]) & (children < count)).all(1)
    return bool(
        torch.where(feature == LEAF, state["counts"].sum(1) > 0, later).all()
        and ((feature >= LEAF) & (feature < width)).all()
        and ((state["roots"] >= 0) & (state["roots"] < count)).all()
        and (state["counts"] >= 0).all()
    )


def contents(state: State) -> list[bytes]:
    """What each tree learnt, wherever it stands in the forest."""
    starts = np.sort(state["roots"].numpy())[1:]
    parts = (np.split(state[name].numpy(), starts) for name in ("feature", "threshold", "counts"))
    return [b"".join(part.tobytes() for part in tree) for tree in zip(*parts, strict=True)]


def logits_of(state: State, x: Array) -> Floats:
    """The log of the mean over the trees of each class's share of the leaf."""
    roots, children, feature, threshold, counts = (state[k].numpy() for k in tree_layout(0))
    shares, found = counts / np.maximum(counts.sum(1, keepdims=True), 1e-30), []
    for part in np.array_split(x, -(-len(x) * len(roots) // AT_A_TIME)):
        at = np.tile(roots, len(part))
        moving = np.flatnonzero(feature[at] != LEAF)
        while len(moving):
            node = at[moving]
            goes_right = part[moving // len(roots), feature[node]] > threshold[node]
            at[moving] = node = children[node, goes_right.astype(int)]
            moving = moving[feature[node] != LEAF]
        found.append(shares[at].reshape(len(part), len(roots), counts.shape[1]).mean(1))
    return np.asarray(np.log(np.concatenate(found) + SMOOTHING))
