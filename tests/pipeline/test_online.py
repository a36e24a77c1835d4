from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import safetensors.numpy
from sklearn.metrics import roc_auc_score

from graphtide import online
from graphtide.engine import Engine
from graphtide.evaluation import measure
from graphtide.model import Model
from graphtide.online import OnlineSettings, OnlineTrainer
from graphtide.simulate import disease
from graphtide.training import TrainingSettings, train
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.queries import Query, Question
from graphtide_schemas.records import Label
from tests.support.beliefs import PAYMENTS, chances, payment_records
from tests.support.streams import habitual_rows, restless_rows, rows_as_events

SETTINGS = OnlineSettings(first_round=1000, longest_gap=1000, window=2000, effort=0.15)
CHANGE = 2000


@cache
def stream():
    """People keep to two partners until CHANGE, and then go round a circle of eight."""
    before = habitual_rows(CHANGE)
    return rows_as_events(before + restless_rows(4000, start=before[-1][2])).slice(0)


@cache
def early_model():
    return train(stream().slice(0, CHANGE), settings=TrainingSettings(effort=0.15))


def follow(trainer, events):
    for first in range(0, len(events), 250):
        trainer.observe(events.slice(first, 250))
        if trainer.due and (candidate := trainer.learn()):
            trainer.set_live(candidate)
    return trainer.live


def mrr(model, events):
    return measure(model, events, ["mrr"], period="test", every=4, baselines=False)["mrr"]


def test_a_cold_start_learns_a_model_that_can_switch_in_place():
    untrained, events = Model.untrained(), stream().slice(0, CHANGE)
    learned = follow(OnlineTrainer(untrained, SETTINGS), events.slice(0, 1500))
    Engine(untrained).switch(learned)
    assert mrr(learned, events) > 0.9 * mrr(early_model(), events) > 0.5


def test_it_recovers_from_a_change_where_frozen_weights_do_not():
    trainer = OnlineTrainer(early_model(), SETTINGS)
    adapted = follow(trainer, stream().slice(0, 5000))
    assert mrr(early_model(), stream()) < 0.3
    assert mrr(adapted, stream()) > 0.5


def test_the_judging_events_are_new_to_both_models(monkeypatch):
    trained_on, judged_on = [], []
    monkeypatch.setattr(online, "train", lambda rows, *_, **__: trained_on.append(rows) or early_model())
    monkeypatch.setattr(
        online, "held_out_loss", lambda engine, rows, seed, targets: judged_on.append(rows) or 1.0
    )
    follow(OnlineTrainer(early_model(), SETTINGS), stream())
    assert len(trained_on) == 6
    for learned, scored, judged in zip(trained_on, judged_on[::3], judged_on[2::3], strict=True):
        assert scored["time"][-1] == learned["time"][-1]
        assert learned["time"][-1].as_py() < judged["time"][0].as_py()
        assert len(learned) + len(judged) <= SETTINGS.window


@pytest.mark.parametrize("factor", [np.nan, 1.0, -3.0])
def test_a_diverged_equal_or_worse_model_is_not_proposed(monkeypatch, factor):
    candidate = Model.from_bytes(early_model().to_bytes())
    for weights in candidate.network.parameters():
        weights.mul_(factor)
    monkeypatch.setattr(online, "train", lambda *_, **__: candidate)
    trainer = OnlineTrainer(early_model(), SETTINGS)
    trainer.observe(stream().slice(0, CHANGE))
    assert trainer.learn() is None
    assert not trainer.due


def test_a_restored_trainer_proposes_the_same_model():
    trainer = OnlineTrainer(early_model(), SETTINGS)
    trainer.observe(stream().slice(0, 4500))
    stored = safetensors.numpy.load(safetensors.numpy.save(trainer.snapshot()))
    restored = OnlineTrainer.restore(early_model(), stored, SETTINGS)
    assert restored.due
    assert restored.learn().version == trainer.learn().version


def test_a_start_graph_alone_gives_no_model():
    trainer = OnlineTrainer(Model.untrained(), SETTINGS)
    assert trainer.learn() is None
    edges = [("add_edge", f"n{number}", "hub", 0) for number in range(1000)]
    trainer.observe(rows_as_events(edges, ("op", "source", "target", "time")).slice(0))
    assert trainer.learn() is None


def test_a_cold_start_gains_attribute_forecasts_and_then_a_new_attribute_and_target():
    records, fraud = payment_records(6000, shops=20)
    engine = Engine(Model.untrained(PAYMENTS.model_copy(update={"targets": {}})))
    trainer = OnlineTrainer(engine.model, OnlineSettings(first_round=3000, longest_gap=3000, effort=0.2))

    def serve(records):
        predictions = engine.process(batch := to_batch(records))
        trainer.observe(batch)
        if trainer.due and (candidate := trainer.learn()):
            engine.switch(candidate)
            trainer.set_live(candidate)
        return predictions

    def forecast():
        return engine.answer(Query(Question.NEXT_ATTRIBUTES, (Entity("card", "1"),))).attributes

    serve(records[:3000])
    assert 30 < forecast()["amount"] < 60 and engine.model.beliefs is None
    trainer.extend(PAYMENTS)
    serve(
        [
            each if isinstance(each, Label) else replace(each, attributes=each.attributes | {"chip": True})
            for each in records[3000:10_000]
        ]
    )
    assert forecast()["chip"] is True and 30 < forecast()["amount"] < 60
    stated = chances(serve(records[10_000:])["beliefs"], "payment")
    assert roc_auc_score([fraud[each] for each in stated], list(stated.values())) > 0.8


def test_beliefs_are_learned_online_too():
    world = disease(seed=0, events=2000)
    trainer = OnlineTrainer(Model.untrained(world.ontology), SETTINGS)
    trainer.observe(world.events)
    learned = trainer.learn()
    Engine(trainer.live).switch(learned)
    before, after = (model.beliefs.state_dict() for model in (trainer.live, learned))
    assert any(not weights.equal(before[name]) for name, weights in after.items())
