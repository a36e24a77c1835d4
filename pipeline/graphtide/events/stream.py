"""The event model at work on a batch: walk the graph, update embeddings, and say what was seen."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphtide.config.options import Outputs
from graphtide.events import forecasts
from graphtide.events.assessment import Observed, assess
from graphtide.events.evidence import Case
from graphtide.events.network import Network
from graphtide.features.graph import FIRST_ENTITY
from graphtide.features.paths import Paths
from graphtide.features.readings import SLOT
from graphtide.features.update_log import UpdateLog, store
from graphtide.state import clock
from graphtide.state.admission import Admitted
from graphtide.state.state import State
from graphtide.state.walk import Observations, walk_through
from graphtide_schemas.columns import PREDICTIONS, lists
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


def predict(
    network: Network, state: State, paths: Paths, admitted: Admitted, outputs: Outputs
) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Applies admitted rows. Returns the events that this shard owns, and their columns of PREDICTIONS."""
    batch = admitted.event_batch
    screen = network.screening.screen(admitted.relation_codes, outputs.next_partners)
    seen = Observations.blank(admitted.events, admitted.events.owned, state.layout, outputs.next_time, screen)
    log, table = _advance(network, state, paths, admitted, seen)
    rows = admitted.events.owned.nonzero()[0]
    if not len(rows):
        return rows, {}
    batch = batch if len(rows) == len(batch) else batch.take(rows)
    times = admitted.stated_time[rows]
    observed = Observed.of(seen, admitted)
    case = Case.of(seen, observed, assess(network, table, observed))
    possible = seen.possible[rows]
    intensity = np.exp(case.assessment.log_intensity.clip(max=30)) * (
        possible | (not network.masks_impossible)
    )
    flags = _flag_bits(network, seen, observed, possible) | admitted.timing[rows]
    flags |= _MISSING_ATTRIBUTE * case.assessment.lacks_attribute
    flags |= _UNKNOWN_ATTRIBUTE * admitted.attributes.unknown[rows]
    columns = {
        **{name: batch[name] for name in ("event_id", "time", "kind", "relation")},
        "entities": batch["participants"],
        "intensity": pa.array(intensity),
        **_anomalies(network, case, outputs.reasons_above),
        "about": pa.array(np.zeros(len(rows), np.int32)),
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
    return rows, columns


def _advance(
    network: Network, state: State, paths: Paths, admitted: Admitted, seen: Observations
) -> tuple[UpdateLog, Tensor]:
    graph = state.graph
    log = walk_through(state, paths, admitted, seen, network.design.foresight)
    table = network.embedder(network.embedder.inputs(log, admitted, graph.type))
    store(graph.nodes, graph.pairs, log.owners, table.numpy())
    return log, table


def _anomalies(network: Network, case: Case, reasons_above: float) -> dict[str, pa.Array]:
    contributions = network.calibration.contributions(case.evidence)
    anomaly = network.calibration.percentiles(contributions)
    alerts = (anomaly >= reasons_above).nonzero()[0].tolist()
    if not alerts:
        return {"anomaly": pa.array(anomaly), "reasons": empty_lists("reasons", len(anomaly))}
    reasons = [case.reasons(event, contributions[event], network.design.layout.encoding) for event in alerts]
    counts = np.zeros(len(anomaly), np.int32)
    counts[alerts] = [len(each) for each in reasons]
    texts = pa.array([reason for each in reasons for reason in each], pa.string())
    return {"anomaly": pa.array(anomaly), "reasons": lists(counts, texts)}


def _flag_bits(network: Network, seen: Observations, observed: Observed, possible: np.ndarray) -> np.ndarray:
    strangers = np.concatenate([[0], (seen.targets.links[:, SLOT] < FIRST_ENTITY).cumsum()])[seen.offsets]
    unknown = (seen.source.links[:, SLOT] < FIRST_ENTITY) | (strangers[1:] > strangers[:-1])
    untaught = network.kind_counts.numpy()[observed.kinds] == 0
    return (
        _IMPOSSIBLE * ~possible
        | _UNKNOWN * (unknown & (observed.kinds != Kind.ADD_NODE))
        | _WARMING_UP * untaught
    )
