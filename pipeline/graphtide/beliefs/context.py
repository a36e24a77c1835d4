"""What the event model knew at an event's moment, for that event's risk: intensities, counters and paths.

No row keeps it, so a later query goes without. Training hides it now and then. Zeros mean that it is absent.
"""

from typing import NamedTuple

import numpy as np
import torch

from graphtide.beliefs.layout import Reads
from graphtide.compiled.kernels import kernel
from graphtide.events.assessment import Assessment
from graphtide.events.network import Network
from graphtide.events.stream import observe_and_assess
from graphtide.features.paths import Paths
from graphtide.features.readings import SOURCE_FEATURES, TARGET_FEATURES
from graphtide.state.admission import Admitted, admit, without_labels
from graphtide.state.state import State
from graphtide.state.walk import Observations, walk_without_embeddings
from graphtide.tables.arrow import flattened
from graphtide.tables.names import digests
from graphtide_schemas.columns import EventSource
from graphtide_schemas.kinds import Kind

INTENSITIES = ("assessed", "log_rate", "log_share", "attribute_surprise")
_PIECE = 8192
_MOST_LOG = 50.0


class Seen(NamedTuple):
    """What the walk read before some events, and what the event model, if there is one, made of it."""

    observations: Observations
    assessment: Assessment | None = None


def look(network: Network | None, state: State, paths: Paths, admitted: Admitted, wanted: np.ndarray) -> Seen:
    """Applies admitted rows to the graph, and reads it before each wanted event."""
    if network:
        return Seen(*observe_and_assess(network, state, paths, admitted, wanted))
    seen = Observations.blank(admitted.events, wanted, state.layout, False)
    walk_without_embeddings(state, paths, admitted, seen)
    return Seen(seen)


def context_width(reads: Reads) -> int:
    counters = len(reads.of_anchor) + reads.partners * len(reads.of_partner)
    return len(INTENSITIES) + counters if counters else 0


class ContextReader:
    def __init__(self, reads: Reads) -> None:
        self._partners = reads.partners
        self._width = context_width(reads)
        self._of_anchor = np.array([SOURCE_FEATURES.index(name) for name in reads.of_anchor], np.int64)
        self._of_partner = np.array([TARGET_FEATURES.index(name) for name in reads.of_partner], np.int64)

    def read(self, admitted: Admitted, seen: Seen, rows: np.ndarray) -> np.ndarray:
        """[rows, width], for observed rows: INTENSITIES, the anchor's features, each partner's."""
        observations = seen.observations
        event_of_row = np.cumsum(admitted.rows.kind != Kind.LABEL) - 1
        observed = observations.row[event_of_row[rows]]
        context = np.zeros((len(rows), self._width), np.float32)
        if assessment := seen.assessment:
            log_rate = assessment.log_rate[observed]
            log_share = assessment.log_intensity[observed] - log_rate
            surprise = assessment.mark_surprise[observed].sum(axis=1)
            parts = np.column_stack([np.ones(len(rows)), log_rate, log_share, surprise])
            context[:, : len(INTENSITIES)] = parts.clip(-_MOST_LOG, _MOST_LOG)
        counters = context[:, len(INTENSITIES) :]
        _gather(observations.source.features, observed, self._of_anchor, counters)
        partners = _partners_by_role(admitted, observations)
        starts = observations.offsets[observed]
        for number in range(self._partners):
            is_there = starts + number < observations.offsets[observed + 1]
            readings = np.where(is_there, partners[np.where(is_there, starts + number, -1)], -1)
            first = len(self._of_anchor) + number * len(self._of_partner)
            _gather(observations.targets.features, readings, self._of_partner, counters[:, first:])
        return context


@torch.no_grad()
def contexts_at(
    rows: np.ndarray, events: EventSource, reads: Reads, state: State, network: Network | None
) -> np.ndarray:
    """Walks a stream into a state, which it uses up. Returns the context of these rows, which ascend."""
    reader = ContextReader(reads)
    paths = Paths.empty()
    contexts = np.zeros((len(rows), context_width(reads)), np.float32)
    state.reader = state.reader._replace(keeps_transients=False)
    if network:
        state.take_over(state.reader._replace(layout=network.design.layout, lineage=network.design.lineage))
    for first in range(0, rows.max(initial=-1) + 1, _PIECE):
        piece = events.slice(first, _PIECE)
        places = slice(*np.searchsorted(rows, [first, first + _PIECE]))
        is_event = piece["kind"].to_numpy() != Kind.LABEL
        wanted = np.isin(np.flatnonzero(is_event), rows[places] - first)
        if len(wanted):
            admitted = admit(state, without_labels(piece))
            seen = look(network, state, paths, admitted, wanted)
            contexts[places] = reader.read(admitted, seen, np.flatnonzero(wanted))
    return contexts


def _partners_by_role(admitted: Admitted, seen: Observations) -> np.ndarray:
    """The rows of `seen.targets`, each event's in an order that their roles decide, then the spare."""
    counts = np.diff(seen.offsets)
    readings = np.arange(seen.offsets[-1] + 1)
    if counts.max(initial=0) <= 1:
        return readings
    events = admitted.events
    observed = np.repeat(np.arange(len(counts)), counts)
    first_partner = events.offsets[:-1][seen.row >= 0] + 1
    members = events.members[readings[:-1] + (first_partner - seen.offsets[:-1])[observed]]
    roles = digests(flattened(admitted.batch["participants"])[1].field("role"))[members]
    return np.append(np.lexsort((roles, observed)), readings[-1])


@kernel
def _gather(features: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """A row of -1 is left blank."""
    for place, row in enumerate(rows):
        for position in range(len(columns) if row >= 0 else 0):
            out[place, position] = features[row, columns[position]]
