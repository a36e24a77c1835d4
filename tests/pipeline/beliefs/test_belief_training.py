import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from graphtide.beliefs import BeliefEngine, BeliefModel, train_beliefs
from graphtide.config.beliefs import BeliefError
from graphtide.config.ontology import Ontology
from graphtide.simulate import disease
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.records import GraphEvent, Label
from tests.support.beliefs import (
    ONTOLOGY,
    ask,
    chance,
    engine_after,
    labelled_records,
    meeting,
    options,
    user,
)

QUICK = {"effort": 0.3}


def _infection_auc(world, events, **settings):
    """On the people who were never tested."""
    engine = BeliefEngine(train_beliefs(events, world.ontology, **QUICK, **settings))
    engine.replay(events)
    tested = events.filter(events["kind"].to_numpy() == Kind.LABEL)["participants"].flatten().field("id")
    people = [each for each in world.classes if each.id not in tested.to_pylist()]
    truth = [world.classes[each] == "infected" for each in people]
    return roc_auc_score(truth, [chance(engine, each, "infected") for each in people])


@pytest.fixture(scope="module")
def town():
    return disease(seed=1, events=12_000)


def test_an_infection_through_shared_objects_needs_the_full_model(town):
    assert _infection_auc(town, town.events) > 0.9
    assert _infection_auc(town, town.events, preset="intrinsic") < 0.65


def test_shuffled_labels_give_chance(town):
    rows = np.arange(len(town.events))
    labels = rows[town.events["kind"].to_numpy() == Kind.LABEL]
    rows[labels] = np.random.default_rng(0).permutation(labels)
    place = town.events.schema.get_field_index("attributes")
    shuffled = town.events.set_column(place, "attributes", town.events["attributes"].take(rows))
    engine = BeliefEngine(train_beliefs(shuffled, town.ontology, **QUICK))
    engine.replay(shuffled)
    people = list(town.classes)
    stated = [chance(engine, each, "infected") for each in people]
    assert abs(roc_auc_score([town.classes[each] == "infected" for each in people], stated) - 0.5) < 0.15


@pytest.mark.parametrize(
    ("preset", "choice"), [("full", {}), ("full", {"schedule": "event"}), ("paper", {"time": "lookback"})]
)
def test_training_reaches_all_four_aggregators(preset, choice):
    with options(**choice):
        model = train_beliefs(to_batch(labelled_records(150)), ONTOLOGY, preset=preset, effort=0.1)
    start = BeliefModel(model.layout).state_dict()
    moved = {
        name.split(".")[0] for name, each in model.named_parameters() if not torch.equal(each, start[name])
    }
    assert moved == {"intrinsic", "space", "extrinsic", "heads"}
    assert all(each.isfinite().all() for each in model.state_dict().values())


def _handshakes(people, seed):
    """A host's load is the size of the one user that it met, which only the aggregators can pass on."""
    sizes, records = np.random.default_rng(seed).normal(size=people).tolist(), []
    for number, size in enumerate(sizes):
        host = Entity("host", f"{seed}-{number}")
        records.append(GraphEvent(Kind.ADD_NODE, user(host.id), attributes={"size": size}, time=number))
        records += [meeting(number, user(host.id), host), Label(host, "load", 100 + 10 * size, time=number)]
    return records, 100 + 10 * np.array(sizes)


@pytest.mark.parametrize(("schedule", "people"), [("batch", 800), ("event", 400)])
def test_regression_learns_end_to_end(schedule, people):
    ontology = ONTOLOGY.model_copy(update={"targets": {"load": ONTOLOGY.targets["load"]}})
    with options(schedule=schedule):
        model = train_beliefs(to_batch(_handshakes(people, 0)[0]), ontology)
    records, loads = _handshakes(100, 1)
    stated = np.array(BeliefEngine(model).process(to_batch(records)).flatten().field("value"))
    assert np.sqrt(np.mean((stated - loads) ** 2)) < 0.5 * loads.std()


def test_the_same_seed_gives_the_same_model():
    events = to_batch(labelled_records(100))
    first, again, other = (
        train_beliefs(events, ONTOLOGY, seed=seed, effort=0.05).state_dict() for seed in (1, 1, 2)
    )
    assert all(map(torch.equal, first.values(), again.values()))
    assert not all(map(torch.equal, first.values(), other.values()))


def test_too_little_to_learn_from():
    met, label = meeting(0, user(1), user(2)), Label(user(1), "team", "red", time=1)
    assert train_beliefs(to_batch([met, label]), Ontology()) is None
    for records, flags in (
        ([met], ("warming_up",)),
        ([met, label], ()),
        ([label, replace(label, value=None)], None),
    ):
        model = train_beliefs(to_batch(records), ONTOLOGY, effort=0.05)
        answer = ask(engine_after(model, [met]), user(2))
        assert np.isfinite(answer.value) and answer.flags == (("warming_up",) if flags is None else flags)


def test_a_label_outside_the_ontology_is_named():
    events = to_batch([meeting(0, user(1), user(2)), Label(user(2), "team", "purple", time=1)])
    with pytest.raises(BeliefError, match=r"'team' = 'purple' of 'user' '2'.*'red', 'green', 'blue'"):
        train_beliefs(events, ONTOLOGY)


@pytest.mark.parametrize(("world", "target"), [("cybersecurity", "verdict"), ("disease", "infection")])
def test_the_example_runs(world, target, capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "beliefs.py"))["main"](world, events=1500)
    assert f"{target}: right about" in capsys.readouterr().out
