"""The event model at work on a batch: walk the graph, update embeddings, and say what was seen."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphtide.config.options import Outputs
from graphtide.events import forecasts
from graphtide.events.assessment import Assessment, Observed, assess
from graphtide.events.network import Network
from graphtide.features.graph import FIRST_ENTITY
from graphtide.features.paths import Paths
from graphtide.features.readings import SLOT
from graphtide.features.update_log import UpdateLog, store
from graphtide.state import clock
from graphtide.state.admission import Admitted
from graphtide.state.state import State
from graphtide.state.walk import Observations, walk_through
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.kinds import Kind

FLAGS = (
    "late",
    "future",
    "impossible",
    "unknown_entity",
    "warming_up",
    "missing_attribute",
    "unknown_attribute",
)
_IMPOSSIBLE = 4
_UNKNOWN = 8
_WARMING_UP = 16
_MISSING_ATTRIBUTE = 32
_UNKNOWN_ATTRIBUTE = 64
assert (clock.LATE, clock.FUTURE) == (1, 2)
_FLAG_LISTS = pa.array(
    [[flag for bit, flag in enumerate(FLAGS) if bits >> bit & 1] for bits in range(2 ** len(FLAGS))],
    pa.list_(pa.string()),
)
_NOTHING = {
    field.name: pa.array([], field.type.value_type) for field in PREDICTIONS if pa.types.is_list(field.type)
}


class Predicted(NamedTuple):
    rows: np.ndarray  # the events that this shard owns
    columns: dict[str, pa.Array]  # their columns of PREDICTIONS that come from the event model
    seen: Observations
    assessment: Assessment | None  # None if it owns none


@lru_cache(maxsize=64)
def empty_lists(column: str, count: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), _NOTHING[column])


@lru_cache(maxsize=16)
def _no_waits(count: int) -> pa.Array:
    return pa.nulls(count, PREDICTIONS.field("next_time").type)


def replay(network: Network, state: State, paths: Paths, admitted: Admitted) -> None:
    _advance(network, state, paths, admitted, Observations.nothing(admitted.events, state.layout))


def observe(network: Network, state: State, paths: Paths, admitted: Admitted) -> Observations:
    """Applies admitted rows. Returns what was read before each event that this shard owns."""
    seen = Observations.blank(admitted.events, admitted.events.owned, state.layout, False)
    _advance(network, state, paths, admitted, seen)
    return seen


def observe_and_assess(
    network: Network, state: State, paths: Paths, admitted: Admitted, wanted: np.ndarray
) -> tuple[Observations, Assessment | None]:
    """As `predict`, without its columns, for the events that are `wanted`."""
    seen = Observations.blank(admitted.events, wanted, state.layout, False)
    _, table = _advance(network, state, paths, admitted, seen)
    return seen, assess(network, table, Observed.of(seen, admitted)) if wanted.any() else None


def predict(network: Network, state: State, paths: Paths, admitted: Admitted, outputs: Outputs) -> Predicted:
    """Applies admitted rows, and predicts for the events that this shard owns."""
    batch = admitted.event_batch
    screen = network.screening.screen(admitted.relation_codes, outputs.next_partners)
    seen = Observations.blank(admitted.events, admitted.events.owned, state.layout, outputs.next_time, screen)
    log, table = _advance(network, state, paths, admitted, seen)
    rows = admitted.events.owned.nonzero()[0]
    if not len(rows):
        return Predicted(rows, {}, seen, None)
    batch = batch if len(rows) == len(batch) else batch.take(rows)
    times = admitted.stated_time[rows]
    observed = Observed.of(seen, admitted)
    assessment = assess(network, table, observed)
    possible = seen.possible[rows]
    intensity = np.exp(assessment.log_intensity.clip(max=30)) * (possible | (not network.masks_impossible))
    flags = _flag_bits(network, seen, observed, possible) | admitted.timing[rows]
    flags |= _MISSING_ATTRIBUTE * assessment.lacks_attribute
    flags |= _UNKNOWN_ATTRIBUTE * admitted.attributes.unknown[rows]
    columns = {
        **{name: batch[name] for name in ("event_id", "time", "kind", "relation")},
        "entities": batch["participants"],
        "intensity": pa.array(intensity),
        "flags": _FLAG_LISTS.take(flags),
        "next_time": forecasts.next_times(network, table, seen, observed, times)
        if outputs.next_time
        else _no_waits(len(rows)),
        "next_partners": forecasts.next_partners(
            network, table, seen, observed, times, state, outputs.next_partners
        )
        if outputs.next_partners
        else empty_lists("next_partners", len(rows)),
        "embeddings": forecasts.embeddings(table, log, state, batch, rows)
        if outputs.embeddings
        else empty_lists("embeddings", len(rows)),
    }
    return Predicted(rows, columns, seen, assessment)


def _advance(
    network: Network, state: State, paths: Paths, admitted: Admitted, seen: Observations
) -> tuple[UpdateLog, Tensor]:
    graph = state.graph
    log = walk_through(state, paths, admitted, seen, network.design.foresight)
    table = network.embedder(network.embedder.inputs(log, admitted, graph.type))
    store(graph.nodes, graph.pairs, log.owners, table.numpy())
    return log, table


def _flag_bits(network: Network, seen: Observations, observed: Observed, possible: np.ndarray) -> np.ndarray:
    strangers = np.concatenate([[0], (seen.targets.links[:, SLOT] < FIRST_ENTITY).cumsum()])[seen.offsets]
    unknown = (seen.source.links[:, SLOT] < FIRST_ENTITY) | (strangers[1:] > strangers[:-1])
    untaught = network.kind_counts.numpy()[observed.kinds] == 0
    return (
        _IMPOSSIBLE * ~possible
        | _UNKNOWN * (unknown & (observed.kinds != Kind.ADD_NODE))
        | _WARMING_UP * untaught
    )
