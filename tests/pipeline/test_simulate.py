import numpy as np
import pytest

from graphtide import simulate
from graphtide.simulate import epidemic
from graphtide_schemas.kinds import Kind
from graphtide_schemas.validation import refusals


def replay(events):
    """Each row with the live nodes and edges before it. Fails on an impossible event."""
    nodes, edges = set(), set()
    for row in events.to_pylist():
        kind, item = row["kind"], tuple((each["type"], each["id"]) for each in row["participants"])
        yield row, nodes, edges
        if kind == Kind.ADD_NODE:
            assert item[0] not in nodes
            nodes.add(item[0])
        assert all(node in nodes for node in item if node[0] != "email")
        if kind == Kind.DELETE_NODE:
            nodes.remove(item[0])
            edges = {edge for edge in edges if item[0] not in edge}
        elif kind in (Kind.ADD_EDGE, Kind.DELETE_EDGE, Kind.UPDATE_EDGE):
            assert (item in edges) != (kind == Kind.ADD_EDGE)
            edges = edges - {item} if kind == Kind.DELETE_EDGE else edges | {item}


@pytest.mark.parametrize("world", [simulate.cybersecurity, simulate.disease, simulate.known_rates])
def test_a_world_is_seeded_valid_and_possible(world):
    first = world(1, 3000)
    assert first.events == world(1, 3000).events != world(2, 3000).events
    assert refusals(first.events) == []
    assert (np.diff(first.events["time"]) >= 0).all()
    assert first.ontology.anchor_first(first.events) == first.events
    assert sum(1 for _ in replay(first.events)) == 3000


def test_the_network_has_every_kind_of_row_and_attribute():
    world = simulate.cybersecurity(0, 5000)
    attributes = world.events["attributes"].flatten()
    assert set(world.events["kind"].to_pylist()) == set(Kind)
    for sort in ("number", "boolean", "text", "vector"):
        assert attributes.field(sort).null_count < len(attributes)
    assert 0.005 < world.anomalous.mean() < 0.1


def test_counts_match_the_stated_rates():
    events = simulate.known_rates(0, 8000).events
    seen = {(kind, group): 0 for kind, groups in simulate.RATES.items() for group in groups}
    expected, previous = dict(seen), events["time"][0].as_py()
    for row, nodes, edges in replay(events):
        elapsed, previous = (row["time"] - previous) / 1e6, row["time"]
        seen[row["kind"], row["participants"][0]["type"]] += not row["start"]
        for group in ("slow", "fast"):
            own = sum(node[0] == group for node in nodes)
            live, pairs = sum(edge[0][0] == group for edge in edges), own * (len(nodes) - 1)
            for kind, items in zip(Kind, (1, own, pairs - live, live, own, live, pairs), strict=False):
                expected[kind, group] += simulate.RATES[kind][group] * items * elapsed
    for key, count in seen.items():
        assert abs(count - expected[key]) < 4 * expected[key] ** 0.5, key


def test_nobody_is_infected_without_a_contaminated_object(monkeypatch):
    assert 0.2 < np.mean([each == "infected" for each in simulate.disease(0, 3000).classes.values()]) < 0.5
    monkeypatch.setattr(epidemic, "SEEDED_SHARE", 0)
    assert set(simulate.disease(0, 3000).classes.values()) == {"virus-free"}
