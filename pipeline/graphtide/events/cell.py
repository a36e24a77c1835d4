"""The recurrent part of the dynamic GNN (Eqs. 5 to 7), compiled, for training and serving alike.

For each update on the tape, with sigma the activation and `drive` all that is not recurrent:

    u' = sigma(M4 u + drive)                                   Eq. 7, only if the event has attributes
    q  = softmax_w(a . LeakyReLU(Wq Z + Wk Z_w))               GATv2
    h  = sum_w q_w Z_w                                         Eq. 6
    Z' = Z + gate * (sigma(M0 h + M1 Z + M3 u' + drive) - Z)   Eq. 5 when the gate is 1
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from graphtide.graph.arrays import inlined, inner, kernel
from graphtide.graph.layout import EMBEDDING, MEMORY, STATE
from graphtide.graph.tape import BLANK, NEIGHBOURS

# First rows of the matrices in `weights`, each stored input-first: M0, M1, Wq, Wk, M3, M4 and a.
LOCAL, SELF, QUERY, KEY, ATTRIBUTE = (index * EMBEDDING for index in range(5))
RECURRENT = ATTRIBUTE + MEMORY  # uses the first MEMORY columns
ATTENTION = RECURRENT + MEMORY
WEIGHT_ROWS = ATTENTION + 1
# Columns of `drive`: those for Z, those for u, then the gate.
GATE, DRIVE = STATE, STATE + EMBEDDING
LEAK = np.float32(0.2)
_ZERO, _ONE = np.float32(0), np.float32(1)

# Rows of the scratch space, which holds one update's intermediate values.
_LOCAL, _FRESH, _SHARES, _QUERY, _GRADIENT, _KEYS = range(6)


class Plan(NamedTuple):
    reads: np.ndarray  # Tape.reads
    carries: np.ndarray  # [updates]: has attributes
    floor: np.float32  # sigma's lower bound: 0 gives the logistic function, -1 gives tanh(x / 2)


class _Gradients(NamedTuple):
    table: np.ndarray
    drive: np.ndarray
    queries: np.ndarray  # [updates, EMBEDDING]
    keys: np.ndarray  # [table rows, EMBEDDING]
    attention: np.ndarray
    locals: np.ndarray  # not a gradient: each update's h, which M0's needs


class Cell(torch.autograd.Function):
    """From drive [updates, DRIVE] and weights [WEIGHT_ROWS, EMBEDDING] to the tape's filled table."""

    @staticmethod
    def forward(ctx: Any, drive: torch.Tensor, weights: torch.Tensor, loaded: np.ndarray, plan: Plan) -> Any:
        table = np.empty((1 + len(drive) + len(loaded), STATE), np.float32)
        table[BLANK], table[1 + len(drive) :] = 0, loaded
        ctx.inputs = plan, drive.numpy(force=True), weights.numpy(force=True).ravel(), table
        _forward(plan, ctx.inputs[1], ctx.inputs[2], table, _zeros(_KEYS + NEIGHBOURS))
        return torch.from_numpy(table).to(drive.device)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor) -> Any:
        plan, drive, weights, table = ctx.inputs
        found = _Gradients(
            outputs[0].numpy(force=True).copy(),
            np.zeros_like(drive),
            *(_zeros(rows) for rows in (len(drive), len(table), 1, len(drive))),
        )
        # Each matrix transposed, and padded to be square, so that one product serves both ways.
        transposed = np.zeros((ATTENTION, EMBEDDING), np.float32)
        for first in (LOCAL, SELF, QUERY, KEY, ATTRIBUTE):
            transposed[first : first + EMBEDDING] = weights.reshape(-1, EMBEDDING)[
                first : first + EMBEDDING
            ].T
        _backward(plan, drive, weights, table, _zeros(_KEYS + NEIGHBOURS), transposed.ravel(), found)
        before, of_embedding = table[plan.reads[:, 0]], found.drive[:, :EMBEDDING]
        of_weights = [
            found.locals.T @ of_embedding,
            before[:, :EMBEDDING].T @ of_embedding,
            before[:, :EMBEDDING].T @ found.queries,
            table[:, :EMBEDDING].T @ found.keys,
            table[1 : 1 + len(drive), EMBEDDING:].T @ of_embedding,
            np.pad(
                before[:, EMBEDDING:].T @ found.drive[:, EMBEDDING:STATE], ((0, 0), (0, EMBEDDING - MEMORY))
            ),
            found.attention,
        ]
        gradients = found.drive, np.concatenate(of_weights)
        return *(torch.from_numpy(gradient).to(outputs[0].device) for gradient in gradients), None, None


def _zeros(rows: int) -> np.ndarray:
    return np.zeros((rows, EMBEDDING), np.float32)


@inlined
def _product(vector: np.ndarray, start: int, count: int, weights: np.ndarray, first: int, column: int) -> Any:
    """One column of vector[start : start + count] @ the matrix whose first row is `first`."""
    total = _ZERO
    for row in range(count):
        total += vector[start + row] * weights[(first + row) * EMBEDDING + column]
    return total


@inlined
def _multiply(out: np.ndarray, vector: np.ndarray, weights: np.ndarray) -> None:
    for column in range(EMBEDDING):
        out[column] = _product(vector, 0, EMBEDDING, weights, 0, column)


@inlined
def _activate(value: Any, floor: Any) -> Any:
    return floor + (_ONE - floor) / (_ONE + math.exp(-value))


@inlined
def _slope(activated: Any, floor: Any) -> Any:
    return (activated - floor) * (_ONE - activated) / (_ONE - floor)


@inner
def _attend(reads: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray) -> int:
    """Eq. 6. Leaves h, the attention shares and what they came from in `scratch`; returns how many."""
    shares, count, best, total = scratch[_SHARES], 0, np.float32(-1e30), _ZERO
    _multiply(scratch[_QUERY], table[reads[0]], weights[QUERY * EMBEDDING :])
    while count < NEIGHBOURS and reads[1 + count] != BLANK:
        key, score = scratch[_KEYS + count], _ZERO
        _multiply(key, table[reads[1 + count]], weights[KEY * EMBEDDING :])
        for column in range(EMBEDDING):
            key[column] += scratch[_QUERY, column]
        for column in range(EMBEDDING):
            score += weights[ATTENTION * EMBEDDING + column] * max(key[column], LEAK * key[column])
        shares[count], best = score, max(best, score)
        count += 1
    for neighbour in range(count):
        shares[neighbour] = math.exp(shares[neighbour] - best)
        total += shares[neighbour]
    scratch[_LOCAL] = 0
    for neighbour in range(count):
        share, embedding = shares[neighbour] / total, table[reads[1 + neighbour]]
        shares[neighbour] = share
        for column in range(EMBEDDING):
            scratch[_LOCAL, column] += share * embedding[column]
    return count


@inner
def _step(
    plan: Plan, update: int, drive: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray
) -> int:
    """Fill one row of the table, leaving its intermediate values in `scratch`."""
    before, after, fresh = table[plan.reads[update, 0]], table[1 + update], scratch[_FRESH]
    for column in range(MEMORY):
        after[EMBEDDING + column] = before[EMBEDDING + column]
    for column in range(MEMORY if plan.carries[update] else 0):
        recurrent = _product(before, EMBEDDING, MEMORY, weights, RECURRENT, column)
        after[EMBEDDING + column] = _activate(recurrent + drive[EMBEDDING + column], plan.floor)
    count = _attend(plan.reads[update], weights, table, scratch)
    _multiply(fresh, scratch[_LOCAL], weights[LOCAL * EMBEDDING :])
    _multiply(scratch[_QUERY], before, weights[SELF * EMBEDDING :])
    for column in range(EMBEDDING):
        fresh[column] += scratch[_QUERY, column] + _product(
            after, EMBEDDING, MEMORY, weights, ATTRIBUTE, column
        )
    for column in range(EMBEDDING):
        fresh[column] = _activate(fresh[column] + drive[column], plan.floor)
        after[column] = before[column] + drive[GATE + column] * (fresh[column] - before[column])
    return count


@kernel
def _forward(
    plan: Plan, drive: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray
) -> None:
    for update in range(len(drive)):
        _step(plan, update, drive[update], weights, table, scratch)


@inlined
def _add_product(
    out: np.ndarray, vector: np.ndarray, weights: np.ndarray, first: int, spare: np.ndarray
) -> None:
    _multiply(spare, vector, weights[first * EMBEDDING :])
    for column in range(EMBEDDING):
        out[column] += spare[column]


@kernel
def _backward(
    plan: Plan, drive: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray,
    transposed: np.ndarray, found: _Gradients,
) -> None:  # fmt: skip
    spare = scratch[_GRADIENT]
    for update in range(len(drive) - 1, -1, -1):
        reads, of_drive = plan.reads[update], found.drive[update]
        before, of_before, of_after = table[reads[0]], found.table[reads[0]], found.table[1 + update]
        # Every later update has been through here, so this row's gradient is whole once its key's joins it.
        _add_product(of_after, found.keys[1 + update], transposed, KEY, spare)
        count = _step(plan, update, drive[update], weights, table, scratch)
        for column in range(EMBEDDING):
            gate, fresh = drive[update, GATE + column], scratch[_FRESH, column]
            of_drive[GATE + column] = of_after[column] * (fresh - before[column])
            of_drive[column] = of_after[column] * gate * _slope(fresh, plan.floor)
            of_before[column] += of_after[column] * (_ONE - gate)
            found.locals[update, column] = scratch[_LOCAL, column]
        _add_product(of_before, of_drive, transposed, SELF, spare)
        _multiply(spare, of_drive, transposed[ATTRIBUTE * EMBEDDING :])
        for column in range(MEMORY):
            of_memory = of_after[EMBEDDING + column] + spare[column]
            if plan.carries[update]:
                of_drive[EMBEDDING + column] = of_memory * _slope(
                    table[1 + update, EMBEDDING + column], plan.floor
                )
            else:
                of_before[EMBEDDING + column] += of_memory
        for column in range(MEMORY if plan.carries[update] else 0):
            for row in range(MEMORY):
                weight = weights[(RECURRENT + row) * EMBEDDING + column]
                of_before[EMBEDDING + row] += weight * of_drive[EMBEDDING + column]
        _multiply(spare, of_drive, transposed[LOCAL * EMBEDDING :])
        _attend_backward(reads, count, weights, table, scratch, found, update)
        _add_product(of_before, found.queries[update], transposed, QUERY, spare)


@inner
def _attend_backward(
    reads: np.ndarray, count: int, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray,
    found: _Gradients, update: int,
) -> None:  # fmt: skip
    of_local = scratch[_GRADIENT]
    for neighbour in range(count):
        row, share, of_score = reads[1 + neighbour], scratch[_SHARES, neighbour], _ZERO
        for column in range(EMBEDDING):
            of_score += share * of_local[column] * (table[row, column] - scratch[_LOCAL, column])
        for column in range(EMBEDDING):
            key = scratch[_KEYS + neighbour, column]
            of_leaked = of_score if key > 0 else of_score * LEAK
            of_key = of_leaked * weights[ATTENTION * EMBEDDING + column]
            found.attention[0, column] += of_leaked * key
            found.keys[row, column] += of_key
            found.queries[update, column] += of_key
            found.table[row, column] += share * of_local[column]
