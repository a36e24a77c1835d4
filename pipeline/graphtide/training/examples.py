"""One walk over a stretch of events, kept as all that the loss needs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphtide.events.assessment import IS_PARTNER_KIND, Observed
from graphtide.events.design import KINDS, Design
from graphtide.events.embedder import EmbedderInputs
from graphtide.events.inputs import Sources, Targets
from graphtide.events.network import Network
from graphtide.features.counters import RECEIVED
from graphtide.features.graph import FIRST_ENTITY, ORIGIN
from graphtide.features.paths import Paths
from graphtide.features.readings import (
    SLOT,
    SOURCE_FEATURES,
    Readings,
    candidate_link_count,
    link_count,
    target_features,
)
from graphtide.features.update_log import UpdateLog, abandon
from graphtide.state.admission import Admitted, admit, settle
from graphtide.state.clock import BEFORE_ALL
from graphtide.state.state import State
from graphtide.state.walk import Observations
from graphtide.tables.arrow import to_numpy
from graphtide.tables.records import LATEST, TOTAL
from graphtide.training.sampling import EDGE_SAMPLES, NODE_SAMPLES, RIVALS, Negatives, walk_and_sample
from graphtide_schemas.kinds import MICROSECONDS, Kind

MAX_EXAMPLES = 120_000
_BUDGET_BYTES = 2_590_000_000
_ROW_BYTES = 6300
_EXAMPLE_BYTES = 14_000


def most_examples(window: int) -> int:
    """Examples and the log of a window's embeddings share a budget, so a long window leaves fewer."""
    return min(MAX_EXAMPLES, (_BUDGET_BYTES - window * _ROW_BYTES) // _EXAMPLE_BYTES)


class Examples(NamedTuple):
    """Each field has a row for each example event. Exposures are in items times seconds."""

    kinds: Tensor
    sources: Sources
    targets: Targets
    statistics: Tensor
    values: Tensor
    present: Tensor
    has_rivals: Tensor
    rivals: Targets
    rival_weights: Tensor
    nodes: Sources  # [events, 1 + NODE_SAMPLES, ...]: the source just after the event, then the samples
    node_exposure: Tensor  # [events, NODE_SAMPLES]
    edge_sources: Sources  # [events, edge samples, ...]
    edge_targets: Targets
    edge_values: Tensor
    edge_exposure: Tensor
    waits: Tensor  # [events, 1 + NODE_SAMPLES, KINDS]: steps to their next events, or inf
    watched: Tensor  # [events, 1 + NODE_SAMPLES]: for how many steps they were watched

    def take(self, rows: Tensor) -> "Examples":
        return Examples._make(
            part.index_select(0, rows) if isinstance(part, Tensor) else part.take(rows) for part in self
        )

    def to(self, device: torch.device) -> "Examples":
        return Examples._make(part.to(device) for part in self)


class Lesson(NamedTuple):
    inputs: EmbedderInputs
    examples: Examples
    training: Tensor  # rows of `examples`
    validation: Tensor
    late_waits: (
        np.ndarray
    )  # [examples]: steps to the next of its own kind, if that is in validation, else inf
    seen: Observations
    observed: Observed


def collect(
    network: Network,
    state: State,
    events: pa.RecordBatch,
    validation_from: int,
    random: np.random.Generator,
    limit: int = MAX_EXAMPLES,
) -> Lesson:
    """Walk `events`, which hold no labels. `state` is spent: its embeddings fall behind."""
    design = network.design
    earlier_nodes = state.nodes.size
    earlier_time = state.clock.now
    admitted = admit(state, events)
    wanted = ~to_numpy(events["start"]) & (random.random(len(events)) * len(events) < limit)
    rows = wanted.nonzero()[0]
    clock = admitted.events.time
    times, seconds = _sample_times(clock, rows, earlier_time, design.resolution, random)
    seen = Observations.blank(admitted.events, wanted, design.layout, True)
    edges = EDGE_SAMPLES if Kind.ADD_EDGE in admitted.events.kind or state.sizes()["live_edges"] else 1
    negatives = _blank_negatives(times, edges, design, random, *_order_of_choice(state, admitted))
    sampled = sum(part.linked_rows for part in negatives if isinstance(part, Readings))
    log = UpdateLog.with_room(len(admitted.events.slots), seen.linked_rows + sampled)
    walk_and_sample(
        state.graph, log, Paths.empty(), admitted.events, seen, negatives, design.foresight, earlier_nodes
    )
    settle(state, admitted)
    abandon(state.graph, log.trimmed())

    observed = Observed.of(seen, admitted)
    to_stated = (admitted.stated_time - clock)[rows, None]
    node_times = np.column_stack([clock[rows] + design.resolution, times[:, :NODE_SAMPLES]])
    nodes = Readings(
        *(_side_by_side(*pair, len(rows)) for pair in zip(seen.after, negatives.nodes, strict=True))
    )
    node_sources = Sources.of(nodes, (node_times + to_stated).ravel(), np.zeros(node_times.size, np.int32))
    # Training examples are watched only to the end of training, so that validation stays unseen.
    ends = np.where(rows < validation_from, clock[max(validation_from - 1, 0)], clock[-1])[:, None]
    next_times = _next_times(admitted, seen, nodes.links[:, SLOT].reshape(node_times.shape), node_times)
    waits = np.where(
        next_times <= ends[..., None], (next_times - node_times[..., None]) / design.resolution, np.inf
    )
    edge_relations = design.layout.relations.of(state.relations.column)[negatives.edge_relations]
    edge_times = (times[:, -1] + to_stated[:, 0]).repeat(edges)
    examples = Examples(
        kinds=torch.from_numpy(observed.kinds),
        sources=observed.sources,
        targets=observed.last_targets(),
        statistics=observed.statistics,
        values=observed.values,
        present=observed.present,
        has_rivals=torch.from_numpy(IS_PARTNER_KIND[observed.kinds] & (np.diff(seen.offsets) > 0)),
        rivals=Targets.of(negatives.rivals, RIVALS),
        rival_weights=torch.from_numpy(negatives.rival_weights).view(-1, RIVALS),
        nodes=node_sources.grouped(1 + NODE_SAMPLES),
        node_exposure=torch.from_numpy(negatives.node_weights.reshape(-1, NODE_SAMPLES) * seconds[:, :-1]),
        edge_sources=Sources.of(negatives.edge_sources, edge_times, edge_relations).grouped(edges),
        edge_targets=Targets.of(negatives.edge_targets, edges),
        edge_values=torch.from_numpy(negatives.edge_values).unflatten(0, (len(rows), edges)),
        edge_exposure=torch.from_numpy(negatives.edge_weights.reshape(-1, edges) * seconds[:, -1:] / edges),
        waits=torch.from_numpy(1 + waits.round()).float(),
        watched=torch.from_numpy(1 + ((ends - node_times) / design.resolution).round()).float(),
    )
    training, validation = (
        torch.from_numpy((seen.possible[rows] & part).nonzero()[0])
        for part in (rows < validation_from, rows >= validation_from)
    )
    inputs = network.embedder.inputs(log.trimmed(), admitted, state.graph.type)
    own_next = next_times[np.arange(len(rows)), 0, observed.kinds]
    ends_late = (own_next > clock[max(validation_from - 1, 0)]) & (own_next <= clock[-1])
    late_waits = np.where(ends_late, np.round((own_next - clock[rows]) / design.resolution), np.inf)
    return Lesson(inputs, examples, training, validation, late_waits, seen, observed)


def _side_by_side(first: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    columns = first.shape[1]
    return np.concatenate([first[:, None], others.reshape(count, NODE_SAMPLES, columns)], axis=1).reshape(
        -1, columns
    )


def _order_of_choice(state: State, admitted: Admitted) -> tuple[np.ndarray, np.ndarray]:
    """The nodes by when each is first a target, and for each event how many have been one before it."""
    events = admitted.events
    count = len(events.kind)
    is_target = np.ones(len(events.slots), bool)
    is_target[events.offsets[:-1]] = False
    first = np.where(state.nodes["history"][:, LATEST, RECEIVED + TOTAL] > 0, -1, count)
    np.minimum.at(first, events.slots[is_target], np.arange(count).repeat(np.diff(events.offsets))[is_target])
    first[:FIRST_ENTITY] = count
    order = np.argsort(first, kind="stable")
    return order, np.searchsorted(first[order], np.arange(count))


def _blank_negatives(
    times: np.ndarray,
    edges: int,
    design: Design,
    random: np.random.Generator,
    by_first_choice: np.ndarray,
    chosen_before: np.ndarray,
) -> Negatives:
    count = len(times)
    columns = target_features(design.layout)
    links = link_count(design.layout)
    return Negatives(
        rivals=Readings.blank(count * RIVALS, columns, candidate_link_count(design.layout)),
        rival_weights=np.zeros(count * RIVALS, np.float32),
        times=times,
        nodes=Readings.blank(count * NODE_SAMPLES, SOURCE_FEATURES, links),
        node_weights=np.zeros(count * NODE_SAMPLES, np.float32),
        edge_sources=Readings.blank(count * edges, SOURCE_FEATURES, links),
        edge_targets=Readings.blank(count * edges, columns, links),
        edge_weights=np.zeros(count * edges, np.float32),
        edge_values=np.zeros((count * edges, design.layout.tracked_columns), np.float32),
        edge_relations=np.zeros(count * edges, np.int32),
        draws=random.integers(2**62, size=1),
        by_first_choice=by_first_choice,
        place=np.argsort(by_first_choice),
        chosen_before=chosen_before,
    )


def _sample_times(
    clock: np.ndarray, rows: np.ndarray, earlier: int, resolution: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, possible timestamps since the one before, and the seconds that each stands for."""
    ticks, tick_of, sharing = np.unique(clock, return_inverse=True, return_counts=True)
    gaps = np.diff(ticks, prepend=ticks[0] if earlier == BEFORE_ALL else earlier)
    steps = np.maximum(np.round(gaps / resolution), 1)[tick_of[rows], None]
    # Half the draws favour the moments just after the last event, where intensities change fastest.
    choice, draw = random.random((2, len(rows), NODE_SAMPLES + 1))
    step = np.floor(np.where(choice < 0.5, 1 + draw * steps, (1 + steps) ** draw))
    density = (1 / steps + np.log1p(1 / step) / np.log1p(steps)) / 2
    seconds = resolution / MICROSECONDS / density / sharing[tick_of[rows], None]
    return clock[rows, None] - (steps - step).astype(np.int64) * resolution, seconds.astype(np.float32)


def _next_times(admitted: Admitted, seen: Observations, slots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """[..., KINDS]: when each node next anchors each kind of event. ORIGIN's ADD_NODE is any new node."""
    events = admitted.events
    anchored = seen.possible & (events.kind != Kind.ADD_NODE)
    series = (events.slots[events.offsets[:-1]].astype(np.int64) * KINDS + events.kind)[anchored]
    series = np.append(series, np.full(seen.created.sum(), ORIGIN * KINDS + Kind.ADD_NODE))
    ticks = np.append(np.unique(events.time), np.iinfo(np.int64).max // 2)
    happened = np.searchsorted(ticks, np.append(events.time[anchored], events.time[seen.created]))
    log = np.append(np.sort(series * len(ticks) + happened), np.iinfo(np.int64).max)
    asked = slots[..., None].astype(np.int64) * KINDS + np.arange(KINDS)
    found = log[np.searchsorted(log, asked * len(ticks) + np.searchsorted(ticks, times)[..., None])]
    return ticks[np.where(found // len(ticks) == asked, found % len(ticks), -1)]
