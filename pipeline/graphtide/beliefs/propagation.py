"""Runs the intrinsic, space and extrinsic aggregators over many events at once, exactly as one at a time.

Every state that a run can read is a row of one table: zeros, then the stored states, then one for each
update. A short sequential pass works out which row each member reads; the rest is dense algebra.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphtide.beliefs.layout import NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.compiled.kernels import kernel


class Trace(NamedTuple):
    """The aggregators' inputs. No weight went into them, so training works them out once."""

    detail: np.ndarray  # [members]: where its states are stored
    is_fresh: np.ndarray  # what is stored there is another entity's
    type: np.ndarray
    row: np.ndarray
    seat: np.ndarray  # NONE unless it takes part in an interaction
    described: np.ndarray
    deleted: np.ndarray
    wanted: np.ndarray
    elapsed: np.ndarray
    attributes: np.ndarray  # [described members, ...]
    labels: np.ndarray
    environment: np.ndarray  # [rows, ...]


class Propagated(NamedTuple):
    states: Tensor  # [wanted members, ...]: Eq. 13, just after each one's event
    moves: np.ndarray  # [members, width]: how its event changed its extrinsic state


class _Chain(NamedTuple):
    """Table rows, by lane; the intrinsic state counts as a last lane."""

    details: np.ndarray  # those of the run's entities
    last: np.ndarray  # [entities, lanes + 1] at the end
    before: np.ndarray  # [members, lanes + 1] before the member's event
    after: np.ndarray
    previous: np.ndarray  # [members, 2]: what its extrinsic and its intrinsic update build on
    depth: int  # the longest run of events in which each shares an entity with the last


class _Changes(NamedTuple):
    """By member."""

    row: np.ndarray
    entity: np.ndarray
    lane: np.ndarray
    is_fresh: np.ndarray
    described: np.ndarray
    deleted: np.ndarray


def propagate(model: BeliefModel, trace: Trace, intrinsic: np.ndarray, extrinsic: np.ndarray) -> Propagated:
    """Updates the stored `intrinsic` and `extrinsic` states in place. Gradients stop at them."""
    width = model.layout.width
    chain = _chain(model, trace)
    described = np.flatnonzero(trace.described)
    own = _table(intrinsic[chain.details], len(trace.detail))
    updates = torch.from_numpy(trace.attributes)
    for number, rows in _groups(trace.type[described], len(model.intrinsic)):
        members = described[rows]
        _scan(model.intrinsic[number], own, updates[rows], members, chain.previous[:, 1], trace.elapsed[:, 1])
    intrinsic[chain.details] = own.detach().numpy()[chain.last[:, -1]]
    described_as = _rows(own, chain.after[:, -1], width)
    states = [described_as[trace.wanted]]
    moves = np.zeros((len(trace.detail), width), np.float32)

    table = None
    for hop in range(model.layout.hops):
        stored = extrinsic[chain.details, hop].reshape(-1, extrinsic.shape[-1])
        if model.layout.preset == "paper":
            # The round reads its own output, so each repeat makes one more event of every run exact.
            table = _table(stored, len(trace.detail))
            for _ in range(chain.depth - 1):
                table = _round(model, hop, trace, chain, described_as, table, stored)
        table = _round(model, hop, trace, chain, described_as, table, stored)
        extrinsic[chain.details, hop] = table.detach().numpy()[chain.last[:, :-1]]
    if table is not None:
        states.append(_rows(table, chain.after[trace.wanted, :-1], width).flatten(1))
        values = table.detach().numpy()[:, :width]
        moves = values[len(values) - len(trace.detail) :] - values[chain.previous[:, 0]]
    return Propagated(torch.cat(states, 1), moves)


def _round(
    model: BeliefModel,
    hop: int,
    trace: Trace,
    chain: _Chain,
    own: Tensor,
    earlier: Tensor | None,
    stored: np.ndarray,
) -> Tensor:
    """Eq. 11, then Eq. 9 or 12. Participants bring the extrinsic states in `earlier`, as before the event."""
    width = model.layout.width
    if earlier is not None:
        by_lane = _rows(earlier, chain.before[:, :-1], width)
        own = torch.cat([own, by_lane.flatten(1) if model.layout.concatenates else by_lane.sum(1)], 1)
    table = _table(stored, len(trace.detail))
    for relation, members in _groups(model.seat_relation[trace.seat], len(model.layout.relations)):
        seats = trace.seat[members]
        starts = np.diff(trace.row[members], prepend=NONE) > 0
        group = np.cumsum(starts) - 1
        environment = trace.environment[trace.row[members[starts]]]
        given = trace.labels[members], model.seat_role[seats], group, environment
        messages = model.space[f"{hop}/{relation}"](_rows(own, members), *map(torch.from_numpy, given))
        for lane, rows in _groups(model.seat_lane[seats], len(model.layout.lanes)):
            aggregator = model.extrinsic[f"{hop}/{lane}"]
            previous = chain.previous[:, 0]
            _scan(aggregator, table, _rows(messages, rows), members[rows], previous, trace.elapsed[:, 0])
    return table


def _scan(
    aggregator: nn.Module,
    table: Tensor,
    updates: Tensor,
    members: np.ndarray,
    previous: np.ndarray,
    elapsed: np.ndarray,
) -> None:
    """Writes the members' new states to their rows of `table`."""
    first = len(table) - len(previous)
    sources = previous[members]
    within = np.where(sources >= first, np.searchsorted(members, sources - first), NONE)
    initial = torch.from_numpy(table.detach().numpy()[sources])
    states = aggregator.scan(updates, torch.from_numpy(elapsed[members]), within, initial)  # type: ignore[operator]
    table.index_copy_(0, torch.from_numpy(first + members), states)


def _table(stored: np.ndarray, members: int) -> Tensor:
    table = np.zeros((1 + len(stored) + members, stored.shape[1]), np.float32)
    table[1 : 1 + len(stored)] = stored
    return torch.from_numpy(table)


def _rows(table: Tensor, rows: np.ndarray, width: int | None = None) -> Tensor:
    chosen = table.index_select(0, torch.from_numpy(rows.ravel()))[:, :width]
    return chosen.reshape(*rows.shape, chosen.shape[1])


def _groups(numbers: np.ndarray, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each number from 0 to below `count` that occurs, with its positions."""
    for number in np.flatnonzero(np.bincount(numbers + 1)[1 : count + 1]).tolist():
        yield number, np.flatnonzero(numbers == number)


def _chain(model: BeliefModel, trace: Trace) -> _Chain:
    details, entity = np.unique(trace.detail, return_inverse=True)
    count = len(details)
    lanes = model.rules.lanes
    members = len(entity)
    last = 1 + np.column_stack([np.arange(count * lanes).reshape(count, lanes), np.arange(count)])
    before, after = np.empty((2, members, lanes + 1), np.int64)
    previous = np.zeros((members, 2), np.int64)
    levels = np.zeros(count, np.int64)
    lane = model.rules.lane[trace.seat]
    changes = _Changes(trace.row, entity, lane, trace.is_fresh, trace.described, trace.deleted)
    _follow(changes, last, before, after, previous, levels)
    return _Chain(details, last, before, after, previous, int(levels.max(initial=1)))


@kernel
def _follow(
    changes: _Changes,
    last: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    previous: np.ndarray,
    levels: np.ndarray,
) -> None:
    row, entity, lane, is_fresh, described, deleted = changes
    count = len(last)
    lanes = last.shape[1] - 1
    end = 0
    while end < len(row):
        first = end
        level = 0
        while end < len(row) and row[end] == row[first]:
            level = max(level, levels[entity[end]] + 1)
            if is_fresh[end]:
                last[entity[end]].fill(0)
            for each in range(lanes + 1):
                before[end, each] = last[entity[end], each]
            end += 1
        for member in range(first, end):
            own = last[entity[member]]
            if lane[member] != NONE:
                previous[member, 0] = own[lane[member]]
                own[lane[member]] = 1 + count * lanes + member
            if described[member]:
                previous[member, 1] = own[lanes]
                own[lanes] = 1 + count + member
            if deleted[member]:
                own.fill(0)
        for member in range(first, end):
            levels[entity[member]] = level
            for each in range(lanes + 1):
                after[member, each] = last[entity[member], each]
