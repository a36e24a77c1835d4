"""Answers to queries, from the event model (the paper's section 4.4)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from graphtide.events.intensities import EDGE_KINDS, NODE_KINDS, PARTNER_KINDS
from graphtide.events.probe import LOG_IMPOSSIBLE, Items, Probe
from graphtide.events.waits import QUANTILES, bin_probabilities, probability_within, summarise
from graphtide.features.counters import DECLARED, EVENTS
from graphtide.features.graph import NO_RELATION, ORIGIN, STRANGER
from graphtide.state.audiences import has_chosen, similar_nodes
from graphtide.tables.arrow import name_of, to_numpy
from graphtide.tables.pairs import find_pair
from graphtide.tables.records import EMBEDDING, LATEST, TOTAL
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import MICROSECONDS, Kind
from graphtide_schemas.many_sources import by_source, joined
from graphtide_schemas.queries import Answer, Query, Question, Ranked, Wait

MAX_ITEMS_RANKED = 50_000  # on each shard; beyond it, the most recently active are ranked
_BUSIEST_SOURCES = 16
# A query that names no relation is about those that its source is likely to choose.
_MOST_RELATIONS = 8
_LEAST_RELATION = 0.02
_OF_NODE = (Kind.DELETE_NODE, Kind.UPDATE_NODE, *EDGE_KINDS, *PARTNER_KINDS)
_OF_PAIR = (*EDGE_KINDS, *PARTNER_KINDS)

Fields = dict[str, Any]


_YEAR_1973 = 10**8  # in seconds. On a later stream, a smaller time is in seconds or milliseconds by mistake


class Unanswerable(GraphtideError):
    """The query asks something that has no answer."""


def answer(query: Query, probe: Probe, model_version: str) -> Answer:
    try:
        parts = by_source(query)
    except BadRecord as error:
        return Answer(query.query_id, query.question, model_version, error=str(error))
    return joined(query, [_answer_one(part, probe, model_version) for part in parts])


def _answer_one(query: Query, probe: Probe, model_version: str) -> Answer:
    blank = Answer(query.query_id, query.question, model_version)
    try:
        with torch.inference_mode():
            inquiry = Inquiry(query, probe)
            fields = _ANSWERS[query.question](inquiry)
    except Unanswerable as error:
        return replace(blank, error=str(error))
    return replace(blank, **fields, flags=tuple(inquiry.flags))


class Inquiry:
    """One query, with its entities and time resolved."""

    def __init__(self, query: Query, probe: Probe) -> None:
        self.query = query
        self.probe = probe
        self.network = probe.network
        self.state = probe.state
        self.design = probe.network.design
        self.slots = self.state.find([name_of(entity) for entity in query.entities])
        self.known = probe.is_known(self.slots)
        self.now = probe.soon
        if query.time is not None:
            stream_time = self.now - self.state.clock.skew
            if _YEAR_1973 <= query.time < _YEAR_1973 * MICROSECONDS <= stream_time:
                raise Unanswerable(f"the time {query.time} is too early for microseconds: give a datetime")
            self.now = max(self.now, query.time + self.state.clock.skew)
        self.flags = [] if self.known.all() else ["unknown_entity"]

    def _needs(self, *counts: int) -> None:
        if len(self.slots) not in counts:
            wanted = " or ".join(map(str, counts))
            raise Unanswerable(f"{self.query.question} takes {wanted} entities, not {len(self.slots)}")

    def _kind(self, fitting: tuple[Kind, ...]) -> Kind:
        kind = self.network.commonest(fitting) if self.query.kind is None else self.query.kind
        if kind not in fitting:
            names = ", ".join(each.name.lower() for each in fitting)
            raise Unanswerable(
                f"with {len(self.slots)} entities, the kind of {self.query.question} is one of {names}"
            )
        if not self.network.kind_counts[kind]:
            self.flags.append("warming_up")
        return kind

    def _items(self, kind: Kind, sources: Any, targets: Any = (), times: Any = None) -> Items:
        """The query's relation, for each of `sources` with all of `targets`."""
        count = len(sources)
        nows = np.full(count, self.now)
        relations = np.full(count, self.query.relation, object)
        each = np.tile(np.array(targets, np.int64), (count, 1))
        return Items(
            np.full(count, kind), np.array(sources), relations, nows if times is None else times, nows, each
        )

    def _pair(self, *key: int) -> int:
        return find_pair(self.state.pairs.index, *map(int, key))

    def _best(self, scores: np.ndarray) -> np.ndarray:
        best = np.argsort(-scores, kind="stable")[: self.query.top]
        return best[scores[best] > LOG_IMPOSSIBLE / 2]

    def _ranked(self, log_score: float, *slots: Any, name: str = "") -> Ranked:
        entities = tuple(self.state.entity_at(slot) for slot in slots)
        return Ranked(float(np.exp(np.float64(log_score))), entities, name)

    def _partners(self, kind: Kind, source: int) -> tuple[np.ndarray, np.ndarray]:
        """Candidates and their log shares. With no time given, the source acts after its typical wait."""
        time = self.now
        if self.query.time is None and self.probe.is_known(source):
            time = max(time, self.state.graph.nodes.times[source, LATEST] + self.design.typical_wait)
        relations, log_shares = self._relations(kind, source)
        items = self._items(kind, [source] * len(relations), times=np.full(len(relations), time))
        slots, scores = self.probe.log_probabilities(items._replace(relations=relations), items.targets[0])
        return slots[1:], np.logaddexp.reduce(scores[:, 1:] + log_shares[:, None])

    def _relations(self, kind: Kind, source: int) -> tuple[np.ndarray, np.ndarray]:
        """The query's relation or else the source's likeliest, in order, with their log shares."""
        names = np.array(["", *self.state.layout.relations.names], object)
        if self.query.relation or len(names) == 1 or kind not in PARTNER_KINDS:
            return np.array([self.query.relation], object), np.zeros(1)
        _, scores = self.probe.log_rates(self._items(kind, [source] * len(names))._replace(relations=names))
        best = np.argsort(-scores, kind="stable")[:_MOST_RELATIONS]
        best = best[scores[best] >= scores[best[0]] + np.log(_LEAST_RELATION)]
        return names[best], scores[best] - np.logaddexp.reduce(scores[best])

    def _lines(self, nodes: np.ndarray, log_scores: np.ndarray) -> Fields:
        """The best of these nodes that have the query's type."""
        if self.query.entity_type:
            types = self.state.types_of(self.state.nodes["entity"][nodes])
            log_scores = np.where(
                to_numpy(pc.equal(types, self.query.entity_type)), log_scores, LOG_IMPOSSIBLE
            )
        return {"ranked": tuple(self._ranked(log_scores[row], nodes[row]) for row in self._best(log_scores))}

    def next_partners(self) -> Fields:
        self._needs(1)
        source = self.slots[0]
        candidates, scores = self._partners(self._kind(PARTNER_KINDS), source)
        if self.query.new_only:
            scores[has_chosen(self.state, source, candidates) | (candidates == source)] = LOG_IMPOSSIBLE
        return self._lines(candidates, scores)

    def similar(self) -> Fields:
        self._needs(1)
        others, cosines = similar_nodes(self.state, self.slots[0])
        return self._lines(others, np.log(cosines))

    def _log_hazards(self, kind: Kind) -> torch.Tensor:
        """For each bin of waits, the hazard of the item's next event of this kind."""
        if len(self.slots) == 2:
            edges = self.design.wait_edges
            times = self.now + ((edges[:-1] + edges[1:] - 1) / 2 * self.design.resolution).astype(np.int64)
            items = self._items(kind, self.slots[:1].repeat(len(times)), self.slots[1:], times)
            seconds = np.diff(edges) * self.design.resolution / MICROSECONDS
            return torch.from_numpy(self.probe.log_intensities(items)[:, 0] + np.log(seconds)).float()
        if not self.known.all():
            return self.network.waits.prior[kind]
        inputs = self.probe.embedded_sources(self._items(kind, self.slots if len(self.slots) else [ORIGIN]))
        return self.network.waits(inputs, torch.tensor([[kind]]))[0, 0]

    def _wait(self, kind: Kind) -> Wait:
        log_hazards = self._log_hazards(kind)
        if log_hazards.max() < LOG_IMPOSSIBLE / 2:
            raise Unanswerable(f"{kind.name.lower()} cannot happen between these two as the graph stands")
        probabilities = bin_probabilities(log_hazards).numpy()
        horizon = self.design.horizon / MICROSECONDS if self.query.horizon is None else self.query.horizon
        levels = self.network.waits.levels[kind] if len(self.slots) < 2 else torch.tensor(QUANTILES)
        expected, median, low, high = summarise(probabilities[None], levels[None].numpy(), self.design)[
            :, 0
        ].tolist()
        return Wait(
            expected, median, low, high, min(probability_within(probabilities, self.design, horizon), 1.0)
        )

    def next_time(self) -> Fields:
        self._needs(1, 2)
        return {"wait": self._wait(self._kind(_OF_NODE if len(self.slots) == 1 else _OF_PAIR))}

    def next_kind(self) -> Fields:
        """Eq. 16: for each kind, the probability that it comes before any other."""
        self._needs(1, 2)
        kinds = [
            kind
            for kind in (_OF_NODE if len(self.slots) == 1 else _OF_PAIR)
            if self.network.kind_counts[kind]
        ]
        if not kinds:
            raise Unanswerable("the model has seen no event of a kind that fits this item")
        log_hazards = torch.stack([self._log_hazards(kind) for kind in kinds]).double()
        firsts = (log_hazards.softmax(dim=0) * bin_probabilities(log_hazards.logsumexp(dim=0))).sum(dim=1)
        scores = (firsts / firsts.sum()).log().numpy()
        return {
            "ranked": tuple(
                self._ranked(scores[row], name=kinds[row].name.lower()) for row in self._best(scores)
            )
        }

    def _attributes(self, kind: Kind, source: int, target: int) -> Fields:
        items = self._items(kind, [source], [target])._replace(relations=self._relations(kind, source)[0][:1])
        (means,), (presence,) = self.probe.attribute_means(items)
        spans = [
            (field, span) for field, span in self.state.layout.encoding.spans() if presence[span.start] > 0.25
        ]
        classes = [
            Ranked(float(probability), name=f"{field.name}={text}")
            for field, span in spans
            for text, probability in zip(field.categories, means[span], strict=False)
        ]
        return {
            "attributes": {field.name: field.decode(means[span]) for field, span in spans},
            "ranked": tuple(sorted(classes, key=lambda each: -each.score)[: self.query.top]),
        }

    def next_attributes(self) -> Fields:
        """With one entity and a kind that takes two, its likeliest partner is the other."""
        self._needs(1, 2)
        of_pair = (Kind.UPDATE_EDGE, *PARTNER_KINDS)
        if len(self.slots) == 2:
            return self._attributes(self._kind(of_pair), *self.slots)
        own = self.query.kind is None and self.network.kind_counts[Kind.UPDATE_NODE]
        kind = Kind.UPDATE_NODE if own else self._kind((Kind.UPDATE_NODE, *PARTNER_KINDS))
        if kind == Kind.UPDATE_NODE:
            return self._attributes(kind, self.slots[0], STRANGER)
        candidates, scores = self._partners(kind, self.slots[0])
        return self._attributes(kind, self.slots[0], candidates[scores.argmax()] if len(scores) else STRANGER)

    def next_node(self) -> Fields:
        self._needs(0)
        declared = self.network.kind_counts[Kind.ADD_NODE]
        if not self.network.kind_counts.any():
            self.flags.append("warming_up")
        return {"wait": self._wait(Kind.ADD_NODE)} | (
            self._attributes(Kind.ADD_NODE, ORIGIN, STRANGER) if declared else {}
        )

    def _latest(self, slots: np.ndarray, times: np.ndarray) -> np.ndarray:
        if len(slots) <= MAX_ITEMS_RANKED:
            return slots
        self.flags.append("partial")
        return slots[np.argsort(times[slots, LATEST], kind="stable")[-MAX_ITEMS_RANKED:]]

    def likeliest_items(self) -> Fields:
        """Eq. 17, by intensity, among the items whose anchor this shard owns."""
        self._needs(0)
        kind = self._kind(_OF_NODE)
        graph = self.state.graph
        if kind in EDGE_KINDS:
            pairs = self.state.live_edges().nonzero()[0]
            sources = self.state.pairs["ends"][:, 0]
            wanted = self.state.owned(sources[pairs])
            if self.query.relation:
                wanted &= self.state.pairs["relation"][pairs] == self.state.relations.find(
                    [self.query.relation]
                )
            pairs = self._latest(pairs[wanted], graph.pairs.times)
            items = self.probe.edge_items(kind, pairs[np.argsort(sources[pairs], kind="stable")], self.now)
            scores = self.probe.log_targets(items)[:, 0]
            ends = np.column_stack([items.sources, items.targets])
            ranked = [
                self._ranked(scores[row], *ends[row], name=items.relations[row]) for row in self._best(scores)
            ]
            return {"ranked": tuple(ranked)}
        nodes = self.state.alive().nonzero()[0]
        nodes = self._latest(nodes[self.state.owned(nodes)], graph.nodes.times)
        rates, of_relation = self.probe.log_rates(self._items(kind, nodes))
        rates = rates + of_relation if self.query.relation else rates
        if kind in NODE_KINDS:
            return {"ranked": tuple(self._ranked(rates[row], nodes[row]) for row in self._best(rates))}
        return self._likeliest_pairs(kind, nodes, rates)

    def _likeliest_pairs(self, kind: Kind, sources: np.ndarray, rates: np.ndarray) -> Fields:
        """Among the partners of the busiest sources."""
        found = [(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))]
        for busy in np.argsort(-rates, kind="stable")[: max(_BUSIEST_SOURCES, min(self.query.top, 100))]:
            candidates, shares = self._partners(kind, sources[busy])
            best = self._best(shares)
            found.append((rates[busy] + shares[best], np.full(len(best), sources[busy]), candidates[best]))
        scores, anchors, partners = map(np.concatenate, zip(*found, strict=True))
        return {
            "ranked": tuple(
                self._ranked(scores[row], anchors[row], partners[row]) for row in self._best(scores)
            )
        }

    def intensity(self) -> Fields:
        """That of a what-if event among the query's entities, as its prediction would give it."""
        if not len(self.slots):
            raise Unanswerable("intensity takes the entities of the what-if event")
        kind = self._kind(
            {1: (*NODE_KINDS, Kind.INTERACTION), 2: _OF_PAIR}.get(len(self.slots), (Kind.INTERACTION,))
        )
        transient = [
            kind == Kind.INTERACTION and each.type in self.state.layout.transient
            for each in self.query.entities
        ]
        targets = self.slots[1:][~np.array(transient[1:], bool)]
        log_intensity = self.probe.log_intensities(self._items(kind, self.slots[:1], targets)).mean()
        declared = self.state.graph.nodes.history[self.slots[0], LATEST, DECLARED]
        absent = kind in (Kind.DELETE_NODE, Kind.UPDATE_NODE) and not self.known[0]
        if log_intensity < LOG_IMPOSSIBLE / 2 or absent or (kind == Kind.ADD_NODE and declared):
            self.flags.append("impossible")
            return {"value": 0.0}
        return {"value": float(np.exp(np.float64(log_intensity)))}

    def embedding(self) -> Fields:
        """A node's Z, or with two entities their pair's. What is unknown has zeros."""
        self._needs(1, 2)
        graph = self.state.graph
        if len(self.slots) == 1:
            return {"embedding": tuple(graph.nodes.embedding[self.slots[0], LATEST, :EMBEDDING].tolist())}
        relation = self.probe.relation_slots(self._items(self._kind(_OF_PAIR), self.slots[:1]))[0]
        pair = self._pair(*self.slots, relation)
        return {"embedding": tuple(graph.pairs.embedding[pair, LATEST, :EMBEDDING].tolist())}

    def neighbours(self) -> Fields:
        """The latest counterparts, newest first, each with the number of events between the two."""
        self._needs(1)
        graph = self.state.graph
        node = int(self.slots[0])
        ring = graph.ring[node, LATEST]
        ranked = []
        for other in ring[self.probe.is_known(ring)][: self.query.top].tolist():
            pairs = list({self._pair(*ends, NO_RELATION) for ends in ((node, other), (other, node))})
            count = float(graph.pairs.history[pairs, LATEST, EVENTS + TOTAL].sum())
            ranked.append(Ranked(count, (self.state.entity_at(other),)))
        return {"ranked": tuple(ranked)}

    def belief(self) -> Fields:
        raise Unanswerable(
            "this model has no beliefs: declare a target in the ontology and train with labels"
        )

    riskiest = belief


_ANSWERS: dict[Question, Callable[[Inquiry], Fields]] = {
    question: getattr(Inquiry, question) for question in Question
}
