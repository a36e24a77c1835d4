"""Boosted trees beside the built-in readout, for the sharp thresholds that a small network blurs.

scikit-learn grows them. They are kept and evaluated as plain arrays, so that a model's file holds no pickle.
They see only readings, which are the same to the bit for any batch size, so no threshold flips with it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel

DEPTH = 4
_LEAVES = 2**DEPTH
_GROWTH = {
    "max_iter": 64,
    "max_depth": DEPTH,
    "learning_rate": 0.2,
    "l2_regularization": 3.0,  # in labels
    "n_iter_no_change": 12,
}
_NEVER_SEEN = -20.0  # the score of a class that no example has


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
        self._clear(len(stored[f"{prefix}leaves"]), self.leaves.shape[2])
        super()._load_from_state_dict(stored, prefix, *arguments)

    def forward(self, readings: Tensor) -> Tensor:
        outputs = np.zeros((len(readings), self.leaves.shape[2]), np.float32)
        # The kernel checks no bounds, and the columns come from a file.
        column = self.column.numpy().clip(0, readings.shape[1] - 1)
        _add_leaves(
            readings.contiguous().numpy(), column, self.threshold.numpy(), self.leaves.numpy(), outputs
        )
        return torch.from_numpy(outputs)

    def fit(self, readings: np.ndarray, truth: np.ndarray, weight: np.ndarray, held_out: np.ndarray) -> Any:
        """Adds trees while the held-out loss falls. A weight of 1 is a label. Returns scikit-learn's model.

        With one output, `truth` is a number. With more it is a class, and the outputs are logits.
        """
        # Imported here, since serving does without it.
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        outputs = self.leaves.shape[2]
        learner = HistGradientBoostingRegressor if outputs == 1 else HistGradientBoostingClassifier
        model = learner(**_GROWTH, early_stopping=True, random_state=0).fit(
            readings[~held_out],
            truth[~held_out],
            sample_weight=weight[~held_out],
            X_val=readings[held_out],
            y_val=truth[held_out],
            sample_weight_val=weight[held_out],
        )
        # Two classes share one score, which is the second's.
        seen = [0] if outputs == 1 else model.classes_
        scored = seen[-model.n_trees_per_iteration_ :]
        rounds = model._predictors[: max(int(np.argmax(model.validation_score_)), 1)]
        grown = [(tree.nodes, output) for trees in rounds for tree, output in zip(trees, scored, strict=True)]
        self._clear(len(grown), outputs)
        for number, (nodes, output) in enumerate(grown):
            self._copy(number, output, nodes, 0, 1)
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
            threshold = np.float32(node["num_threshold"])
            if threshold > node["num_threshold"]:
                threshold = np.nextafter(threshold, np.float32(-np.inf))
            self.column[tree, place] = int(node["feature_idx"])
            self.threshold[tree, place] = float(threshold)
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
