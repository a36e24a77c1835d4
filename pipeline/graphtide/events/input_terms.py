"""All that is not recurrent in an embedding's update, added up from its parts in one pass."""

from typing import Any, NamedTuple

import numpy as np
import torch

from graphtide.compiled.kernels import kernel
from graphtide.compiled.simd import load, save, tanh
from graphtide.events.cell import GATE, INPUT_TERMS
from graphtide.features.update_log import DRIVERS, ROLES
from graphtide.tables.records import EMBEDDING


class Updates(NamedTuple):
    part: np.ndarray  # [updates]: event * ROLES + role
    type: np.ndarray  # [updates]: a node's type code; 0 for a pair
    drivers: np.ndarray  # [updates, DRIVERS], as logarithms
    gated: bool  # or the gate is 1, as in the `paper` preset up to release 0.2.0


class _Terms(NamedTuple):
    parts: np.ndarray  # [events * ROLES, INPUT_TERMS]
    types: np.ndarray  # [type codes, INPUT_TERMS]
    drivers: np.ndarray  # [ROLES * DRIVERS, INPUT_TERMS]


class InputTerms(torch.autograd.Function):
    """For each update, parts[part] + types[type] + drivers @ its role's rows, then the gate's sigmoid."""

    @staticmethod
    def forward(ctx: Any, updates: Updates, *terms: torch.Tensor) -> Any:
        input_terms = np.empty((len(updates.part), INPUT_TERMS), np.float32)
        ctx.inputs = updates, input_terms, [term.shape for term in terms]
        _forward(updates, _Terms(*(term.numpy(force=True) for term in terms)), input_terms)
        return torch.from_numpy(input_terms).to(terms[0].device)

    @staticmethod
    def backward(ctx: Any, *outputs: torch.Tensor) -> Any:
        updates, input_terms, shapes = ctx.inputs
        found = _Terms(*(np.zeros(shape, np.float32) for shape in shapes))
        _backward(
            updates, input_terms, outputs[0].numpy(force=True), found, np.zeros(INPUT_TERMS, np.float32)
        )
        return None, *(torch.from_numpy(gradient).to(outputs[0].device) for gradient in found)


@kernel
def _forward(updates: Updates, terms: _Terms, input_terms: np.ndarray) -> None:
    for update, part in enumerate(updates.part):
        # The second stretch overlaps the gate, which is written after it.
        for first in (0, EMBEDDING, GATE):
            lanes = load(terms.parts[part], first) + load(terms.types[updates.type[update]], first)
            for driver in range(DRIVERS):
                weights = terms.drivers[part % ROLES * DRIVERS + driver]
                lanes = lanes + updates.drivers[update, driver] * load(weights, first)
            save(input_terms[update], first, lanes)
        save(input_terms[update], GATE, 0.5 + 0.5 * tanh(0.5 * lanes) if updates.gated else 0 * lanes + 1)


@kernel
def _backward(
    updates: Updates, input_terms: np.ndarray, gradient: np.ndarray, found: _Terms, of_sum: np.ndarray
) -> None:
    for update, part in enumerate(updates.part):
        for column in range(GATE):
            of_sum[column] = gradient[update, column]
        gate = load(input_terms[update], GATE)
        save(of_sum, GATE, load(gradient[update], GATE) * gate * (1 - gate))
        for column in range(INPUT_TERMS):
            found.parts[part, column] += of_sum[column]
        for column in range(INPUT_TERMS):
            found.types[updates.type[update], column] += of_sum[column]
        for driver in range(DRIVERS):
            of_weights = found.drivers[part % ROLES * DRIVERS + driver]
            value = updates.drivers[update, driver]
            for column in range(INPUT_TERMS):
                of_weights[column] += value * of_sum[column]
