"""A graph whose every event comes at a known constant rate, drawn exactly (Gillespie's method)."""

import random

from graphtide.config.ontology import EntityType, Ontology
from graphtide.simulate.recording import START, Attributes, Record, Recording, Simulation
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Interaction

# Events per second for one item, by the type of its node or source. An item is the whole graph for ADD_NODE,
# a node, a live edge, an absent ordered pair for ADD_EDGE, and any ordered pair for INTERACTION.
RATES = {
    Kind.ADD_NODE: {"slow": 7.5e-3, "fast": 3e-2},
    Kind.DELETE_NODE: {"slow": 2.5e-4, "fast": 1e-3},
    Kind.ADD_EDGE: {"slow": 1.5e-5, "fast": 6e-5},
    Kind.DELETE_EDGE: {"slow": 1e-3, "fast": 4e-3},
    Kind.UPDATE_NODE: {"slow": 5e-4, "fast": 2e-3},
    Kind.UPDATE_EDGE: {"slow": 1e-3, "fast": 4e-3},
    Kind.INTERACTION: {"slow": 2e-5, "fast": 8e-5},
}
MEAN_LEVEL = {"slow": 1.0, "fast": 5.0}  # of the attribute "level", whose deviation is 1
STARTING_NODES = 30  # of each type, where arrivals and deletions balance
ONTOLOGY = Ontology(entities={group: EntityType(attributes={"level": "number"}) for group in MEAN_LEVEL})


def known_rates(seed: int = 0, events: int = 20_000) -> Simulation:
    """A node's arrival has the intensity of arrivals of both types together; the start graph has NaN."""
    graph, recording, time = _Graph(random.Random(seed)), Recording(), START
    for group in MEAN_LEVEL:
        for _ in range(STARTING_NODES):
            recording.add(graph.add_node(group, time, start=True))
    choices = [(kind, group) for kind in RATES for group in MEAN_LEVEL]
    while len(recording) < events:
        totals = [RATES[kind][group] * graph.items(kind, group) for kind, group in choices]
        time += graph.random.expovariate(sum(totals))
        kind, group = graph.random.choices(choices, totals)[0]
        intensity = sum(RATES[kind].values()) if kind == Kind.ADD_NODE else RATES[kind][group]
        recording.add(graph.apply(kind, group, time), intensity=intensity)
    return recording.finish("known-rates", seed, events, ONTOLOGY)


class _Graph:
    def __init__(self, generator: random.Random) -> None:
        self.random = generator
        self.nodes: dict[str, list[Entity]] = {group: [] for group in MEAN_LEVEL}
        self.edges: dict[str, list[tuple[Entity, ...]]] = {group: [] for group in MEAN_LEVEL}
        self.born = 0

    def items(self, kind: Kind, group: str) -> int:
        nodes, edges = len(self.nodes[group]), len(self.edges[group])
        pairs = nodes * (sum(map(len, self.nodes.values())) - 1)
        return {
            Kind.ADD_NODE: 1,
            Kind.DELETE_NODE: nodes,
            Kind.UPDATE_NODE: nodes,
            Kind.ADD_EDGE: pairs - edges,
            Kind.DELETE_EDGE: edges,
            Kind.UPDATE_EDGE: edges,
            Kind.INTERACTION: pairs,
        }[kind]

    def add_node(self, group: str, time: float, start: bool = False) -> GraphEvent:
        self.born += 1
        self.nodes[group].append(node := Entity(group, str(self.born)))
        return GraphEvent(Kind.ADD_NODE, node, attributes=self._level(group), start=start, time=time)

    def apply(self, kind: Kind, group: str, time: float) -> Record:
        item: tuple[Entity, ...]
        if kind == Kind.ADD_NODE:
            return self.add_node(group, time)
        if kind == Kind.INTERACTION:
            return Interaction.between(*self._pair(group), time=time)
        if kind == Kind.ADD_EDGE:
            while (item := self._pair(group)) in self.edges[group]:
                pass
            self.edges[group].append(item)
        elif kind in (Kind.DELETE_EDGE, Kind.UPDATE_EDGE):
            item = self.random.choice(self.edges[group])
        else:
            item = (self.random.choice(self.nodes[group]),)
        is_deletion = kind in (Kind.DELETE_NODE, Kind.DELETE_EDGE)
        if is_deletion:
            self._delete(item)
        target = item[1] if len(item) > 1 else None
        return GraphEvent(
            kind, item[0], target, attributes={} if is_deletion else self._level(group), time=time
        )

    def _delete(self, item: tuple[Entity, ...]) -> None:
        if len(item) == 1:
            self.nodes[item[0].type].remove(item[0])
        for edges in self.edges.values():
            edges[:] = [edge for edge in edges if edge != item and (len(item) > 1 or item[0] not in edge)]

    def _pair(self, group: str) -> tuple[Entity, Entity]:
        source = self.random.choice(self.nodes[group])
        others = [node for nodes in self.nodes.values() for node in nodes if node != source]
        return source, self.random.choice(others)

    def _level(self, group: str) -> Attributes:
        return {"level": self.random.gauss(MEAN_LEVEL[group], 1.0)}
