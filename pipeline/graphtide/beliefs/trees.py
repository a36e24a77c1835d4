"""Boosted trees beside the built-in readout, for the sharp thresholds that a small network blurs.

scikit-learn grows them. They are kept and evaluated as plain arrays, so that a model's file holds no pickle.
They see only readings, which are the same to the bit for any batch size, so no threshold flips with it.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel

DEPTH = 4
_LEAVES = 2**DEPTH
_TREES = 100
_LEARNING_RATE = 0.1
_GROWTH = {"max_depth": DEPTH, "l2_regularization": 5.0, "n_iter_no_change": 10, "random_state": 0}
_BINS = 255
_BINNED_SAMPLE = 20_000
_NEVER_SEEN = -20.0  # the score of a class that no example has


class _Bins(NamedTuple):
    """Columns cut at their quantiles. scikit-learn's own cuts, with weights, take longer than its trees."""

    columns: np.ndarray  # those that vary
    edges: np.ndarray  # [columns, _BINS - 1]; a value's code is the number of edges below it

    @classmethod
    def of(cls, readings: np.ndarray) -> Self:
        varies = readings.min(axis=0) < readings.max(axis=0)
        varies[0] = True  # scikit-learn needs one
        columns = np.flatnonzero(varies)
        sample = np.sort(readings[:: 1 + len(readings) // _BINNED_SAMPLE, columns].T, axis=1)
        # Denser at both ends, where the rare classes are.
        shares = (1 - np.cos(np.pi * np.arange(1, _BINS) / _BINS)) / 2
        return cls(columns, np.ascontiguousarray(sample[:, (shares * sample.shape[1]).astype(int)]))

    def codes(self, readings: np.ndarray) -> np.ndarray:
        codes = np.empty((len(readings), len(self.columns)), np.uint8)
        _count_edges_below(readings, self.columns, self.edges, codes)
        return codes

    def decoded(self, nodes: np.ndarray) -> np.ndarray:
        """A tree's nodes, with the readings' own columns and thresholds."""
        nodes = nodes.copy()
        nodes["num_threshold"] = self.edges[nodes["feature_idx"], nodes["num_threshold"].astype(int)]
        nodes["feature_idx"] = self.columns[nodes["feature_idx"]]
        return nodes


class Trees(nn.Module):
    """Complete trees: node n has the children 2n and 2n + 1, and the root is 1."""

    column: Tensor  # [trees, nodes]
    threshold: Tensor  # [trees, nodes]: a greater reading goes right
    leaves: Tensor  # [trees, leaves, outputs]

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self._clear(0, outputs)

    def _clear(self, trees: int, outputs: int) -> None:
        self.register_buffer("column", torch.zeros(trees, _LEAVES, dtype=torch.int64))
        self.register_buffer("threshold", torch.zeros(trees, _LEAVES))
        self.register_buffer("leaves", torch.zeros(trees, _LEAVES, outputs))

    def _load_from_state_dict(self, stored: Any, prefix: str, *arguments: Any) -> None:
        self._clear(len(stored.get(f"{prefix}leaves", ())), self.leaves.shape[2])
        for name, empty in self.named_buffers():
            stored.setdefault(prefix + name, empty)  # a head that was stored without trees
        super()._load_from_state_dict(stored, prefix, *arguments)

    def forward(self, readings: Tensor) -> Tensor:
        outputs = np.zeros((len(readings), self.leaves.shape[2]), np.float32)
        # The kernel checks no bounds, and the columns come from a file.
        column = self.column.numpy().clip(0, readings.shape[1] - 1)
        _add_leaves(
            readings.contiguous().numpy(), column, self.threshold.numpy(), self.leaves.numpy(), outputs
        )
        return torch.from_numpy(outputs)

    def fit(
        self,
        readings: np.ndarray,
        truth: np.ndarray,
        weight: np.ndarray,
        held_out: np.ndarray,
        fineness: int = 1,
    ) -> Any:
        """Adds trees, while the loss on any rows `held_out` falls. Returns scikit-learn's model.

        With one output, `truth` is a number. With more it is a class, and the outputs are logits.
        A weight of 1 is a label. `fineness` spreads the same fit over that many times the trees.
        """
        # Imported here, since serving does without it.
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        outputs = self.leaves.shape[2]
        bins = _Bins.of(readings)
        codes = bins.codes(readings)
        taught = ~held_out
        learner = HistGradientBoostingRegressor if outputs == 1 else HistGradientBoostingClassifier
        model = learner(
            max_iter=_TREES * fineness,
            learning_rate=_LEARNING_RATE / fineness,
            max_features=1 / fineness,
            early_stopping=bool(held_out.any()),
            **_GROWTH,
        )
        validation = {
            "X_val": codes[held_out],
            "y_val": truth[held_out],
            "sample_weight_val": weight[held_out],
        }
        model.fit(codes[taught], truth[taught], weight[taught], **(validation if held_out.any() else {}))
        # Two classes share one score, which is the second's.
        seen = [0] if outputs == 1 else model.classes_
        scored = seen[-model.n_trees_per_iteration_ :]
        rounds = model._predictors[: max(np.argmax(model.validation_score_), 1) if held_out.any() else None]
        grown = [(tree.nodes, output) for trees in rounds for tree, output in zip(trees, scored, strict=True)]
        self._clear(len(grown), outputs)
        for number, (nodes, output) in enumerate(grown):
            self._copy(number, output, bins.decoded(nodes), 0, 1)
        start = np.full(outputs, _NEVER_SEEN, np.float32)
        start[seen] = 0
        start[scored] = model._baseline_prediction[0]
        self.leaves[0] += torch.from_numpy(start)
        return model

    def _copy(self, tree: int, output: int, nodes: np.ndarray, index: int, place: int) -> None:
        """Puts scikit-learn's node `index` at `place`. A leaf above the last level fills all below it."""
        node = nodes[index]
        if place >= _LEAVES:
            self.leaves[tree, place - _LEAVES, output] = float(node["value"])
            return
        children = (index, index) if node["is_leaf"] else (node["left"], node["right"])
        if not node["is_leaf"]:
            self.column[tree, place] = int(node["feature_idx"])
            self.threshold[tree, place] = float(node["num_threshold"])
        for side, child in enumerate(children):
            self._copy(tree, output, nodes, child, 2 * place + side)


@kernel
def _add_leaves(
    readings: np.ndarray, column: np.ndarray, threshold: np.ndarray, leaves: np.ndarray, outputs: np.ndarray
) -> None:
    for row in range(len(readings)):
        for tree in range(len(column)):
            node = 1
            for _ in range(DEPTH):
                node = 2 * node + (readings[row, column[tree, node]] > threshold[tree, node])
            for output in range(outputs.shape[1]):
                outputs[row, output] += leaves[tree, node - _LEAVES, output]


@kernel
def _count_edges_below(
    readings: np.ndarray, columns: np.ndarray, edges: np.ndarray, codes: np.ndarray
) -> None:
    for row in range(len(readings)):
        for place, column in enumerate(columns):
            count = 0
            for edge in range(edges.shape[1]):
                count += edges[place, edge] < readings[row, column]
            codes[row, place] = count
