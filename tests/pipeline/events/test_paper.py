"""The `paper` preset against the paper written out plainly, one item and one equation at a time."""

import random

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, relu

from graphtide.engine import Engine
from graphtide.events import cell
from graphtide.events.paper import PaperLink
from graphtide.state.state import Reader, State
from graphtide.tables.records import EMBEDDING, MEMORY
from graphtide.training import paper
from graphtide.training.examples import collect
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Kind
from graphtide_schemas.records import GraphEvent
from tests.support.graphs import scrambled_model

SIX_KINDS = list(Kind)[:6]


class Item:
    def __init__(self, state=None, time=0.0):
        self.embedding, self.memory = (torch.zeros(EMBEDDING + MEMORY) if state is None else state).split(
            [EMBEDDING, MEMORY]
        )
        self.time = time


class Equations:
    def __init__(self, network):
        self.network, self.weights = network, network.embedder

    def matrix(self, first, inputs=EMBEDDING, outputs=EMBEDDING):
        return self.weights.recurrent[first : first + inputs, :outputs].T

    def local(self, item, neighbours):
        """Eq. 6, with GATv2's attention."""
        if not neighbours:
            return torch.zeros(EMBEDDING)
        query, key = self.matrix(cell.QUERY), self.matrix(cell.KEY)
        attention = self.weights.recurrent[cell.ATTENTION]
        scores = [attention @ leaky_relu(query @ item.embedding + key @ other, 0.2) for other in neighbours]
        return torch.stack(scores).softmax(0) @ torch.stack(neighbours)

    def convolved(self, item, neighbours, memory):
        return (
            self.matrix(cell.LOCAL) @ self.local(item, neighbours)
            + self.matrix(cell.ATTRIBUTE, MEMORY) @ memory
        )

    def updated(self, item, neighbours, time, gamma=None):
        """Eqs. 5 and 7."""
        weights, memory = self.weights, item.memory
        if gamma is not None:
            m4 = torch.cat([self.matrix(cell.RECURRENT, MEMORY, MEMORY), weights.attribute_input.T], dim=1)
            memory = (m4 @ torch.cat([memory, gamma]) + weights.attribute_bias).sigmoid()
        total = self.convolved(item, neighbours, memory) + self.matrix(cell.SELF) @ item.embedding
        total = total + weights.drive * (time - item.time) / weights.unit
        return Item(torch.cat([total.sigmoid(), memory]), time)

    def new_node(self, gamma, time):
        """Section 3.4."""
        start = (self.weights.node_start.T @ gamma).sigmoid()
        return Item(torch.cat([start, start[:MEMORY]]), time)

    def started(self, item, neighbours, memory, time):
        return Item(torch.cat([self.convolved(item, neighbours, memory).sigmoid(), memory]), time)

    def new_edge(self, ends, gamma, time):
        return self.started(Item(), ends, (self.weights.edge_start.T @ gamma).sigmoid(), time)

    def intensity(self, kind, item, ends=()):
        """Eqs. 8 to 13, then 14 and 4."""

        def layers(pair, vector):
            return pair[2].weight[0] @ relu(pair[0].weight @ vector)

        head = self.network.pair_score(kind) if ends else self.network.node_rates
        score = 0
        if ends:
            score += layers(head.neighbourhood_score, torch.cat([each.embedding for each in (*ends, item)]))
        if kind in (Kind.UPDATE_NODE, Kind.UPDATE_EDGE):
            score += layers(head.attribute_score, item.memory) + layers(head.embedding_score, item.embedding)
        elif not ends:
            score += head.linear.weight[kind] @ item.embedding
        psi = head.link.log_psi[0 if ends else kind].exp()
        return (psi * torch.log(1 + torch.exp(score / psi))).sigmoid().item()


class PlainGraph(Equations):
    def __init__(self, network):
        super().__init__(network)
        self.nodes, self.edges = {}, {}

    def neighbours(self, node):
        others = {end for edge in self.edges if node in edge for end in edge} - {node}
        return [self.nodes[other].embedding for other in others]

    def apply(self, event):
        """Returns its intensity."""
        kind, time, source = event.kind, event.time, event.source
        values = self.network.design.layout.encoding.encode(to_batch([event])["attributes"]).values
        gamma = torch.from_numpy(values[0]).asinh() if event.attributes else None
        if event.target is None:
            if kind == Kind.ADD_NODE:
                self.nodes[source] = self.new_node(gamma, time)
            else:
                self.nodes[source] = self.updated(self.nodes[source], self.neighbours(source), time, gamma)
            return self.intensity(kind, self.nodes[source])
        pair = source, event.target
        before = [self.nodes[end].embedding for end in pair]
        ends = [self.updated(self.nodes[end], self.neighbours(end), time) for end in pair]
        if kind == Kind.ADD_EDGE:
            self.edges[pair] = self.new_edge(before, gamma, time)
        elif kind == Kind.UPDATE_EDGE:
            self.edges[pair] = self.updated(self.edges[pair], before, time, gamma)
        intensity = self.intensity(
            kind, self.edges.pop(pair) if kind == Kind.DELETE_EDGE else self.edges[pair], ends
        )
        self.nodes |= {end: self.end_after(event, self.nodes[end], self.neighbours(end)) for end in pair}
        return intensity

    def end_after(self, event, node, neighbours):
        if event.start:
            return self.started(node, neighbours, node.memory, event.time)
        if event.kind == Kind.UPDATE_EDGE:
            return Item(torch.cat([node.embedding, node.memory]), event.time)
        return self.updated(node, neighbours, event.time)


def graph_stream(count=150):
    """Six nodes, so that all neighbours are attended to, and a timestamp for each event."""
    draw = random.Random(0)

    def event(kind, *ends, **options):
        attributes = {} if "DELETE" in kind.name else {"size": draw.gauss(5, 2), "tag": draw.choice("abc")}
        return GraphEvent(kind, *ends, attributes=attributes, **options)

    live = {("a", "b"), ("b", "c")}
    events = [event(Kind.ADD_NODE, name, start=True, time=0) for name in "abc"]
    events += [event(Kind.ADD_EDGE, *pair, start=True, time=0) for pair in sorted(live)]
    events += [event(Kind.ADD_NODE, name, time=time) for time, name in enumerate("def", 1)]
    for step in range(1, count):
        time, pair = 900 * step + draw.randrange(800), tuple(sorted(draw.sample("abcdef", 2)))
        kind = draw.choice([Kind.DELETE_EDGE, Kind.UPDATE_EDGE]) if pair in live else Kind.ADD_EDGE
        if draw.random() < 0.2:
            events.append(event(Kind.UPDATE_NODE, pair[0], time=time))
        else:
            live ^= set() if kind == Kind.UPDATE_EDGE else {pair}
            events.append(event(kind, *pair, time=time))
    return [*events, event(Kind.DELETE_NODE, "a", time=900 * (count + 1))]


@pytest.fixture(scope="module")
def model():
    model = scrambled_model("paper")
    for name, weights in model.network.named_parameters():
        if name.endswith("_score.2.weight"):
            weights *= 10  # so that intensities spread over the sigmoid's narrow range
    return model


@pytest.fixture(scope="module")
def lesson(model):
    events = to_batch(graph_stream())
    return collect(
        model.network, State(Reader(model.design.layout)), events, len(events), np.random.default_rng(0)
    )


def test_every_intensity_follows_equations_4_to_14_and_section_3_4(model):
    events, plain = graph_stream(), PlainGraph(model.network)
    expected = [plain.apply(event) for event in events]
    found = Engine(model).process(to_batch(events))["intensity"].to_pylist()
    first = sum(event.start for event in events)
    assert {event.kind for event in events[first:]} == set(SIX_KINDS)
    assert np.std(expected) > 0.02
    assert found[first:] == pytest.approx(expected[first:], abs=2e-5)


def made_up_intensities(equations, kind, events):
    def node_at(node, row, gamma):
        if not node.exists[row]:
            return equations.new_node(0 * events.gamma.values[row] if gamma is None else gamma, 0)
        neighbours = list(node.neighbours[row][node.attended[row]])
        return equations.updated(Item(node.state[row]), neighbours, node.elapsed[row], gamma)

    for row in events.real.nonzero()[:, 0]:
        gamma = events.gamma.values[row] if events.gamma.given[row] else None
        if events.edge is None:
            yield equations.intensity(kind, node_at(events.source, row, gamma))
            continue
        nodes, edge = (events.source, events.target), Item(events.edge.state[row])
        before = [node.state[row, :EMBEDDING] for node in nodes]
        if kind != Kind.DELETE_EDGE and events.edge.exists[row]:
            edge = equations.updated(edge, before, events.edge.elapsed[row], gamma)
        elif kind != Kind.DELETE_EDGE:
            edge = equations.new_edge(before, gamma, 0)
        yield equations.intensity(kind, edge, [node_at(node, row, None) for node in nodes])


def test_the_loss_is_the_whole_of_equation_15(model, lesson):
    network, plain = model.network, PlainGraph(model.network)
    table, examples = network.embedder(lesson.inputs), lesson.examples.take(lesson.training)
    observed = [(event, plain.apply(event)) for event in graph_stream()]
    expected = 0.0
    for kind in SIX_KINDS:
        of_kind = [intensity for event, intensity in observed if event.kind == kind and not event.start]
        _, *negatives = paper.contrast(table, examples, kind)
        unobserved = [each for events in negatives for each in made_up_intensities(plain, kind, events)]
        expected += -np.log(of_kind).sum() + paper.RHO * len(of_kind) * np.mean(unobserved)
    parts = paper.losses(network, table, examples)
    found = sum(loss for name, loss in parts.items() if name not in ("waits", "marks"))
    assert found.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", SIX_KINDS)
def test_the_negatives_follow_section_4_2(model, lesson, kind):
    observed, logical, non_logical = paper.contrast(
        model.network.embedder(lesson.inputs), lesson.examples, kind
    )
    adds = kind in (Kind.ADD_NODE, Kind.ADD_EDGE)
    for events, exists in ((observed, not adds), (logical, not adds), (non_logical, adds)):
        assert set((events.edge or events.source).exists[events.real].tolist()) == {exists}
    if kind in (Kind.UPDATE_NODE, Kind.UPDATE_EDGE):
        distances = (logical.gamma.values - observed.gamma.values).norm(dim=1)
        assert distances.tolist() == pytest.approx([paper.RADIUS] * len(distances), rel=1e-4)
    else:
        assert sorted(logical.gamma.values.tolist()) == sorted(observed.gamma.values.tolist())


def test_no_score_leaves_the_upper_half_of_the_unit_interval():
    assert PaperLink(1)(torch.tensor([-200.0, 200.0])).exp().tolist() == pytest.approx([0.5, 1])
