"""The event model's view of the graph as it stands. Nothing here changes state."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from graphtide.events.assessment import IS_EDGE_KIND, IS_PARTNER_KIND, score_pairs
from graphtide.events.inputs import Embedded, Sources, Targets, embed
from graphtide.events.network import Network
from graphtide.features.counters import ALIVE, DEGREE
from graphtide.features.graph import FIRST_ENTITY, ORIGIN, STRANGER, STREAM
from graphtide.features.paths import Paths
from graphtide.features.readings import IS_LIVE
from graphtide.state.admission import keeps_relations, lasting_participants
from graphtide.state.clock import BEFORE_ALL
from graphtide.state.lookups import Asked, look_up, search_partners
from graphtide.state.state import State
from graphtide.tables.arrow import entity_column, entity_names, to_numpy
from graphtide.tables.records import LATEST
from graphtide_schemas.kinds import Kind

LOG_IMPOSSIBLE = -1000.0
# The model knows how likely any newcomer is. A given one is taken to be one of this many for each known node.
_STRANGERS_PER_NODE = 0.25
_ROWS_AT_ONCE = 4096
_SAMPLE = 256


class Items(NamedTuple):
    """Events that might happen, one for each source and each of its targets."""

    kinds: np.ndarray  # [sources]
    sources: np.ndarray  # [sources]: node slots
    relations: np.ndarray  # [sources]: names
    times: np.ndarray  # [sources]: when it acts, on the stream's clock
    nows: np.ndarray  # [sources]: when the rest of the graph is read
    targets: np.ndarray  # [sources, targets of each]: node slots

    def pieces(self) -> list["Items"]:
        step = max(_ROWS_AT_ONCE // max(self.targets.shape[1], 1), 1)
        return [
            Items(*(column[first : first + step] for column in self))
            for first in range(0, len(self.kinds), step)
        ]


class Probe(NamedTuple):
    network: Network
    state: State
    paths: Paths

    def clock(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(times + self.state.clock.skew, self.state.clock.now)

    @property
    def soon(self) -> int:
        """The first possible time after the latest event."""
        now = self.state.clock.now
        return 0 if now == BEFORE_ALL else now + self.network.design.resolution

    def is_known(self, slots: np.ndarray | int) -> np.ndarray:
        return self.state.nodes["history"][slots, LATEST, ALIVE] > 0

    def relation_slots(self, items: Items) -> np.ndarray:
        return self.state.relations.find(
            np.where(keeps_relations(self.state, items.kinds), items.relations, "")
        )

    def _read(self, items: Items) -> tuple[torch.Tensor, Sources, Targets, torch.Tensor]:
        state = self.state
        (count, each) = items.targets.shape
        relations = self.relation_slots(items)
        sources = np.where(items.kinds == Kind.ADD_NODE, ORIGIN, items.sources)
        asked = Asked(
            sources, relations, items.times, items.nows, np.arange(count + 1) * each, items.targets.ravel()
        )
        found = look_up(state, self.paths, asked)
        stated = items.times - state.clock.skew
        return (
            torch.from_numpy(found.table),
            Sources.of(found.sources, stated, state.layout.relations.of(items.relations)),
            Targets.of(found.targets, max(each, 1)),
            torch.from_numpy(found.marks),
        )

    def embedded_sources(self, items: Items) -> Embedded:
        table, sources, _, _ = self._read(items._replace(targets=items.targets[:, :0]))
        return embed(table, sources)

    @torch.inference_mode()
    def log_rates(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        """Each source's own rate for its kind, and the probability of its relation."""
        rates, relations = self.network.node_rates(self.embedded_sources(items))
        own = rates.numpy()[np.arange(len(items.kinds)), items.kinds]
        return own, np.where(IS_PARTNER_KIND[items.kinds], relations.numpy(), 0)

    @torch.inference_mode()
    def log_targets(self, items: Items) -> np.ndarray:
        """Each target's share, or each edge's rate. An unknown target stands for any newcomer."""
        parts = [np.zeros((0, items.targets.shape[1]), np.float32)]
        for piece in items.pieces():
            table, sources, targets, statistics = self._read(piece)
            scores = score_pairs(
                self.network, table, piece.kinds, sources, targets, np.arange(len(piece.kinds)), statistics
            )
            live = targets.features[..., IS_LIVE].numpy() > 0
            kinds = piece.kinds[:, None]
            if self.network.masks_impossible:
                scores[np.where(live, kinds == Kind.ADD_EDGE, IS_EDGE_KIND[kinds])] = LOG_IMPOSSIBLE
            parts.append(scores)
        return np.concatenate(parts)

    def log_intensities(self, items: Items) -> np.ndarray:
        """[sources, targets of each, or 1 without targets]"""
        own = np.add(*self.log_rates(items))[:, None]
        if not items.targets.shape[1]:
            return own
        stands_alone = self.network.stands_alone[items.kinds]
        return self.log_targets(items) + np.where(stands_alone[:, None], 0, own)

    @torch.inference_mode()
    def attribute_means(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        """For items of one target each, each column's expected value, and the chance that it is there."""
        marks = self.network.marks
        if marks is None:
            return np.zeros((len(items.kinds), 0)), np.zeros((len(items.kinds), 0))
        table, sources, targets, statistics = self._read(items)
        has_target = torch.from_numpy(IS_EDGE_KIND[items.kinds] | IS_PARTNER_KIND[items.kinds])[:, None, None]
        targets = Targets(targets.features * has_target, targets.links * has_target)
        kinds = torch.from_numpy(items.kinds)
        expected = marks(embed(table, sources, targets), kinds, statistics)
        return marks.means(expected, kinds, statistics).numpy(), expected.presence.sigmoid().numpy()

    def items_of(self, events: pa.RecordBatch) -> Items:
        """Each event's anchor, with its last other participant as target."""
        offsets, names = lasting_participants(events, self.state.layout.transient)
        slots = self.state.find(names)
        times = self.clock(events["time"].to_numpy())
        targets = np.where(np.diff(offsets) > 1, slots[offsets[1:] - 1], STRANGER)
        kinds = events["kind"].to_numpy().astype(np.int64)
        return Items(kinds, slots[offsets[:-1]], to_numpy(events["relation"]), times, times, targets[:, None])

    def search(self, source: int, now: int) -> tuple[np.ndarray, np.ndarray]:
        """A source's likely partners, and an even sample of the other slots."""
        found = search_partners(self.state, self.paths, source if self.is_known(source) else ORIGIN, now)
        sample = np.arange(FIRST_ENTITY, self.state.nodes.size, self._sample_stride)
        sample = sample[self.is_known(sample)]
        return found, sample[~np.isin(sample, found, assume_unique=True)]

    @property
    def _sample_stride(self) -> int:
        return 1 + self.state.nodes.size // _SAMPLE

    def log_probabilities(self, items: Items, offered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sorted slots, and log P(partner) for each item and slot. STRANGER, the first, is any newcomer.

        The slots are those offered and those that a search finds. Shares are trained to sum to about 1;
        here the search and its sample make that exact.
        """
        starts = list(zip(items.sources.tolist(), items.nows.tolist(), strict=True))
        searches = {start: self.search(*start) for start in set(starts)}  # alike for every relation
        slots = np.unique(
            np.concatenate([[STRANGER], offered, *(part for each in searches.values() for part in each)])
        )
        scores = self.log_targets(items._replace(targets=np.tile(slots, (len(starts), 1))))
        for row, start in zip(scores, starts, strict=True):
            found, sample = searches[start]
            shares = np.exp(row, dtype=np.float64)
            rest = self._sample_stride * shares[slots.searchsorted(sample)].sum()
            row -= math.log(shares[0] + shares[slots.searchsorted(found)].sum() + rest)
        return slots, scores

    def partner_scores(self, events: pa.RecordBatch, candidates: pa.StructArray) -> np.ndarray:
        """[events, candidates]: log P(candidate | the event's anchor, kind, relation and time)."""
        offered = self.state.find(entity_names(candidates))
        offered[~self.is_known(offered)] = STRANGER
        slots, scores = self.log_probabilities(self.items_of(events), offered)
        nodes = self.state.nodes["history"][STREAM, LATEST, DEGREE]
        scores[:, 0] -= math.log(max(_STRANGERS_PER_NODE * nodes, 1))
        return scores[:, slots.searchsorted(offered)]

    def edge_items(self, kind: Kind, pairs: np.ndarray, time: int) -> Items:
        ends = self.state.pairs["ends"][pairs]
        times = np.full(len(pairs), time)
        relations = to_numpy(self.state.relations.column.take(self.state.pairs["relation"][pairs]))
        return Items(np.full(len(pairs), kind), ends[:, 0], relations, times, times, ends[:, 1:])

    def edge_intensities(self, kind: Kind, time: int) -> pa.Table:
        """Every live edge's source, target, relation and intensity of being deleted or updated."""
        pairs = self.state.live_edges().nonzero()[0]
        pairs = pairs[np.argsort(self.state.pairs["ends"][pairs, 0], kind="stable")]
        items = self.edge_items(kind, pairs, int(self.clock(np.array(time))))
        columns = {
            "source": entity_column(self.state.node_names(items.sources)),
            "target": entity_column(self.state.node_names(items.targets[:, 0])),
            "relation": pa.array(items.relations, pa.string()),
            "intensity": np.exp(self.log_targets(items)[:, 0].astype(np.float64)),
        }
        return pa.table(columns)

    def expected_attributes(self, events: pa.RecordBatch) -> dict[str, np.ndarray]:
        """Each event's numeric attributes, from its participants and time alone."""
        means, _ = self.attribute_means(self.items_of(events))
        return {
            field.name: means[:, span.start] * field.scale[0] + field.center[0]
            for field, span in self.state.layout.encoding.spans()
            if field.sort == "number"
        }
