"""The recurrent part of the dynamic GNN (Eqs. 5 to 7), compiled, for training and serving alike.

For each logged update, with sigma the activation and x all that is not recurrent, its input terms:

    u' = sigma(M4 u + x)                                   Eq. 7, only if the event has attributes
    q  = softmax_w(a . LeakyReLU(Wq Z + Wk Z_w))           GATv2
    h  = sum_w q_w Z_w                                     Eq. 6
    Z' = Z + gate * (sigma(M0 h + M1 Z + M3 u' + x) - Z)   Eq. 5 when the gate is 1
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from graphtide.compiled.kernels import inlined, kernel
from graphtide.compiled.simd import if_above, load, save, tanh, total
from graphtide.features.update_log import BLANK, NEIGHBOURS
from graphtide.tables.records import EMBEDDING, MEMORY, STATE

# First rows of the matrices in `weights`, each stored input-first: M0, M1, Wq, Wk, M3, M4 and a.
LOCAL, SELF, QUERY, KEY, ATTRIBUTE = (index * EMBEDDING for index in range(5))
RECURRENT = ATTRIBUTE + MEMORY  # uses the first MEMORY columns
ATTENTION = RECURRENT + MEMORY
WEIGHT_ROWS = ATTENTION + 1
# Columns of `input_terms`: those for Z, those for u, then the gate.
GATE = STATE
INPUT_TERMS = STATE + EMBEDDING
LEAK = np.float32(0.2)
_RECURRENT_TRANSPOSED = ATTRIBUTE + EMBEDDING
# Where an update's intermediate values start in the scratch space.
_LOCAL, _SPARE, _SHARES, _KEYS = (index * EMBEDDING for index in range(4))
_SCRATCH = _KEYS + NEIGHBOURS * EMBEDDING


class Plan(NamedTuple):
    reads: np.ndarray  # UpdateLog.reads
    carries: np.ndarray  # [updates]: has attributes
    floor: np.float32  # sigma's lower bound: 0 gives the logistic function, -1 gives tanh(x / 2)
    afresh: np.ndarray = np.zeros(0, bool)  # [updates], or empty for none: leaves out M1 Z, as in section 3.4


class _Gradients(NamedTuple):
    table: np.ndarray
    input_terms: np.ndarray
    queries: np.ndarray  # [updates, EMBEDDING]
    keys: np.ndarray  # [table rows, EMBEDDING]
    attention: np.ndarray
    locals: np.ndarray  # not a gradient: each update's h, which M0's needs


class Cell(torch.autograd.Function):
    """From terms [updates, INPUT_TERMS] and weights [WEIGHT_ROWS, EMBEDDING] to the log's filled table."""

    @staticmethod
    def forward(
        ctx: Any, input_terms: torch.Tensor, weights: torch.Tensor, loaded: np.ndarray, plan: Plan
    ) -> Any:
        table = np.empty((1 + len(input_terms) + len(loaded), STATE), np.float32)
        table[BLANK] = 0
        table[1 + len(input_terms) :] = loaded
        ctx.inputs = plan, input_terms.numpy(force=True), weights.numpy(force=True).ravel(), table
        _forward(plan, ctx.inputs[1], ctx.inputs[2], table, np.zeros(_SCRATCH, np.float32))
        return torch.from_numpy(table).to(input_terms.device)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor) -> Any:
        plan, input_terms, weights, table = ctx.inputs
        found = _Gradients(
            outputs[0].numpy(force=True).copy(),
            np.zeros_like(input_terms),
            *(_zeros(rows) for rows in (len(input_terms), len(table), 1, len(input_terms))),
        )
        # Each matrix transposed, and padded to be square, so that one product serves both ways.
        matrices = np.split(
            weights.reshape(-1, EMBEDDING)[:ATTENTION], [SELF, QUERY, KEY, ATTRIBUTE, RECURRENT]
        )
        transposed = np.concatenate(
            [np.pad(each.T, ((0, 0), (0, EMBEDDING - len(each)))) for each in matrices]
        )
        _backward(
            plan,
            input_terms,
            weights,
            table,
            np.zeros(_SCRATCH, np.float32),
            np.ascontiguousarray(transposed),
            found,
        )
        before = table[plan.reads[:, 0]]
        of_embedding = found.input_terms[:, :EMBEDDING]
        recalled = before[:, :EMBEDDING]
        if len(plan.afresh):
            recalled = recalled * ~plan.afresh[:, None]
        of_weights = [
            found.locals.T @ of_embedding,
            recalled.T @ of_embedding,
            before[:, :EMBEDDING].T @ found.queries,
            table[:, :EMBEDDING].T @ found.keys,
            table[1 : 1 + len(input_terms), EMBEDDING:].T @ of_embedding,
            np.pad(
                before[:, EMBEDDING:].T @ found.input_terms[:, EMBEDDING:STATE],
                ((0, 0), (0, EMBEDDING - MEMORY)),
            ),
            found.attention,
        ]
        gradients = found.input_terms, np.concatenate(of_weights)
        return *(torch.from_numpy(gradient).to(outputs[0].device) for gradient in gradients), None, None


def _zeros(rows: int) -> np.ndarray:
    return np.zeros((rows, EMBEDDING), np.float32)


@inlined
def _times(vector: np.ndarray, start: int, count: int, weights: np.ndarray, first: int) -> Any:
    """vector[start : start + count] @ the matrix whose first row is `first`."""
    product = vector[start] * load(weights, first * EMBEDDING)
    for row in range(1, count):
        product = product + vector[start + row] * load(weights, (first + row) * EMBEDDING)
    return product


@inlined
def _add(array: np.ndarray, lanes: Any) -> None:
    save(array, 0, load(array, 0) + lanes)


@inlined
def _activate(value: Any, floor: Any) -> Any:
    return floor + (1 - floor) * (0.5 + 0.5 * tanh(value * 0.5))


@inlined
def _slope(activated: Any, floor: Any) -> Any:
    return (activated - floor) * (1 - activated) * (1 / (1 - floor))


@inlined
def _attend(reads: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray) -> int:
    """Eq. 6. Leaves h, the attention shares and what they came from in `scratch`; returns how many."""
    shares = scratch[_SHARES:]
    count = 0
    best = np.float32(-1e30)
    divisor = np.float32(0)
    query = _times(table[reads[0]], 0, EMBEDDING, weights, QUERY)
    while count < NEIGHBOURS and reads[1 + count] != BLANK:
        key = query + _times(table[reads[1 + count]], 0, EMBEDDING, weights, KEY)
        save(scratch, _KEYS + count * EMBEDDING, key)
        shares[count] = total(load(weights, ATTENTION * EMBEDDING) * if_above(key, 0, key, LEAK * key))
        best = max(best, shares[count])
        count += 1
    for neighbour in range(count):
        shares[neighbour] = math.exp(shares[neighbour] - best)
        divisor += shares[neighbour]
    local = load(table[BLANK], 0)
    for neighbour in range(count):
        shares[neighbour] /= divisor
        local = local + shares[neighbour] * load(table[reads[1 + neighbour]], 0)
    save(scratch, _LOCAL, local)
    return count


@inlined
def _recall(plan: Plan, update: int) -> Any:
    """The factor on M1 Z."""
    return np.float32(0 if len(plan.afresh) and plan.afresh[update] else 1)


@inlined
def _step(
    plan: Plan,
    update: int,
    input_terms: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, Any]:
    """Fill one row of the table. Returns how many neighbours it read, and Z' before the gate."""
    before = table[plan.reads[update, 0]]
    after = table[1 + update]
    memory = before[EMBEDDING:]
    if plan.carries[update]:
        # The lanes past MEMORY are worked out too, and dropped.
        recurrent = _times(before, EMBEDDING, MEMORY, weights, RECURRENT)
        save(scratch, _SPARE, _activate(recurrent + load(input_terms, EMBEDDING), plan.floor))
        memory = scratch[_SPARE:]
    for column in range(MEMORY):
        after[EMBEDDING + column] = memory[column]
    count = _attend(plan.reads[update], weights, table, scratch)
    recalled = _recall(plan, update) * _times(before, 0, EMBEDDING, weights, SELF)
    recurrent = _times(scratch, _LOCAL, EMBEDDING, weights, LOCAL) + recalled
    fresh = _activate(
        recurrent + _times(memory, 0, MEMORY, weights, ATTRIBUTE) + load(input_terms, 0), plan.floor
    )
    save(after, 0, load(before, 0) + load(input_terms, GATE) * (fresh - load(before, 0)))
    return count, fresh


@kernel
def _forward(
    plan: Plan, input_terms: np.ndarray, weights: np.ndarray, table: np.ndarray, scratch: np.ndarray
) -> None:
    for update in range(len(input_terms)):
        _step(plan, update, input_terms[update], weights, table, scratch)


@kernel
def _backward(
    plan: Plan,
    input_terms: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    transposed: np.ndarray,
    found: _Gradients,
) -> None:
    for update in range(len(input_terms) - 1, -1, -1):
        reads = plan.reads[update]
        of_drive = found.input_terms[update]
        gate = load(input_terms[update], GATE)
        of_before = found.table[reads[0]]
        of_after = found.table[1 + update]
        # Every later update has been through here, so this row's gradient is whole once its key's joins it.
        of_embedding = load(of_after, 0) + _times(found.keys[1 + update], 0, EMBEDDING, transposed, KEY)
        count, fresh = _step(plan, update, input_terms[update], weights, table, scratch)
        save(found.locals[update], 0, load(scratch, _LOCAL))
        save(of_drive, GATE, of_embedding * (fresh - load(table[reads[0]], 0)))
        save(of_drive, 0, of_embedding * gate * _slope(fresh, plan.floor))
        of_recalled = _recall(plan, update) * _times(of_drive, 0, EMBEDDING, transposed, SELF)
        _add(of_before, of_embedding * (1 - gate) + of_recalled)

        save(scratch, _SPARE, _times(of_drive, 0, EMBEDDING, transposed, ATTRIBUTE))
        for column in range(MEMORY):
            scratch[_SPARE + column] += of_after[EMBEDDING + column]
        if plan.carries[update]:
            for column in range(EMBEDDING, STATE):
                of_drive[column] = scratch[_SPARE + column - EMBEDDING] * _slope(
                    table[1 + update, column], plan.floor
                )
            save(scratch, _SPARE, _times(of_drive, EMBEDDING, MEMORY, transposed, _RECURRENT_TRANSPOSED))
        for column in range(MEMORY):
            of_before[EMBEDDING + column] += scratch[_SPARE + column]

        of_local = _times(of_drive, 0, EMBEDDING, transposed, LOCAL)
        for neighbour in range(count):
            row = reads[1 + neighbour]
            key = load(scratch, _KEYS + neighbour * EMBEDDING)
            share = scratch[_SHARES + neighbour]
            of_score = share * total(of_local * (load(table[row], 0) - load(scratch, _LOCAL)))
            of_leaked = if_above(key, 0, of_score, of_score * LEAK)
            of_key = of_leaked * load(weights, ATTENTION * EMBEDDING)
            _add(found.attention, of_leaked * key)
            _add(found.keys[row], of_key)
            _add(found.queries[update], of_key)
            _add(found.table[row], share * of_local)
        _add(of_before, _times(found.queries[update], 0, EMBEDDING, transposed, QUERY))
