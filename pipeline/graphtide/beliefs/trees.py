"""Boosted trees beside the built-in readout, for the sharp thresholds that a small network blurs.

They see only readings, which are the same to the bit for any batch size, so no threshold flips with it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.compiled.kernels import kernel

TREES, DEPTH = 64, 4
_BINS = 255
_RATE = 0.2
_PATIENCE = 12
_RIDGE = 3.0  # in labels
_ROWS_A_TREE = 16_000

# From outputs and their rows: each row's gradient, its curvature, and its loss.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Trees(nn.Module):
    """Node n has the children 2n and 2n + 1; the root is 1."""

    column: Tensor
    threshold: Tensor
    leaves: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("column", torch.zeros(TREES, 2**DEPTH, dtype=torch.int64))
        self.register_buffer("threshold", torch.zeros(TREES, 2**DEPTH))
        self.register_buffer("leaves", torch.zeros(TREES, 2**DEPTH, outputs))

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
        objective: Objective,
        weight: np.ndarray,
        held_out: np.ndarray,
        start: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        """Adds trees to the constant `start` while the held-out loss falls. A weight of 1 is a label."""
        taught, judged = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        outputs = np.tile(start.astype(np.float32), (len(readings), 1))
        columns, edges, bins = _binned(
            readings, np.abs(objective(outputs, np.arange(len(outputs)))[0][:, 0]) * weight, random
        )
        column, threshold, leaves = self.column.numpy(), self.threshold.numpy(), self.leaves.numpy()
        leaves[:] = 0
        losses = [objective(outputs[judged], judged)[2] @ weight[judged]]
        for tree in range(TREES):
            gradient, curvature, _ = objective(outputs[taught], taught)
            # Rows that are already right say little, so only a sample of them is counted.
            size = (np.abs(gradient[:, 0]) + curvature) * weight[taught] + 1e-12
            chance = np.minimum(size * _ROWS_A_TREE / size.sum(), 1)
            drawn = np.flatnonzero(random.random(len(taught)) < chance)
            sums = (
                np.column_stack([gradient[drawn], curvature[drawn]])
                * (weight[taught[drawn]] / chance[drawn])[:, None]
            )
            splits, cuts, totals = _grow(bins[taught[drawn]], sums, edges.shape[1] + 1)
            column[tree], threshold[tree] = (
                columns[splits],
                np.pad(edges, ((0, 0), (0, 1)), constant_values=3e38)[splits, cuts],
            )
            leaves[tree] = -_RATE * totals[:, :-1] / (totals[:, -1:] + _RIDGE)
            _add_leaves(
                readings,
                column[tree : tree + 1],
                threshold[tree : tree + 1],
                leaves[tree : tree + 1],
                outputs,
            )
            losses.append(objective(outputs[judged], judged)[2] @ weight[judged])
            if len(losses) - np.argmin(losses) > _PATIENCE:
                break
        leaves[np.argmin(losses) :] = 0
        leaves[0] += start


def _binned(
    readings: np.ndarray, attention: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that vary, their edges and each row's bins. Rare classes get their share of edges."""
    chance = attention.astype(np.float64) + 1e-12
    sample = np.sort(readings[random.choice(len(readings), 8192, p=chance / chance.sum())], 0)
    columns = np.flatnonzero((sample[0] < sample[-1]) | (np.arange(readings.shape[1]) == 0))
    count = int(np.clip(len(readings) // 200, 16, _BINS))
    edges = sample[np.arange(1, count) * len(sample) // count][:, columns].T
    bins = [
        np.searchsorted(each, readings[:, column]).astype(np.uint8)
        for column, each in zip(columns, edges, strict=True)
    ]
    return columns, edges, np.column_stack(bins)


def _grow(bins: np.ndarray, sums: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One tree, level by level: each node's column and last bin to the left, and each leaf's sums."""
    splits, cuts = np.zeros(2**DEPTH, np.int64), np.full(2**DEPTH, count - 1)
    node, rows = np.ones(len(bins), np.int64), np.arange(len(bins))
    for level in range(DEPTH):
        histograms = np.zeros((2**level, bins.shape[1], count, sums.shape[1]), np.float32)
        _split_level(bins, sums, node, histograms, splits, cuts)
        node = 2 * node + (bins[rows, splits[node]] > cuts[node])
    totals = np.column_stack([np.bincount(node - 2**DEPTH, each, 2**DEPTH) for each in sums.T])
    return splits, cuts, totals


@kernel
def _split_level(
    bins: np.ndarray,
    sums: np.ndarray,
    node: np.ndarray,
    histograms: np.ndarray,
    splits: np.ndarray,
    cuts: np.ndarray,
) -> None:
    nodes, columns, count, width = histograms.shape
    for row in range(len(bins)):
        for column in range(columns):
            for part in range(width):
                histograms[node[row] - nodes, column, bins[row, column], part] += sums[row, part]
    for each in range(nodes):
        best = 0.0
        for column in range(columns):
            left = histograms[each, column]
            for cut in range(1, count):
                for part in range(width):
                    left[cut, part] += left[cut - 1, part]
            for cut in range(count - 1):
                gain = 0.0
                for part in range(width - 1):
                    gain += left[cut, part] ** 2 / (left[cut, -1] + _RIDGE)
                    gain += (left[-1, part] - left[cut, part]) ** 2 / (left[-1, -1] - left[cut, -1] + _RIDGE)
                    gain -= left[-1, part] ** 2 / (left[-1, -1] + _RIDGE)
                if gain > best:
                    best, splits[nodes + each], cuts[nodes + each] = gain, column, cut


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
                outputs[row, output] += leaves[tree, node - 2**DEPTH, output]
