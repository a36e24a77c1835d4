"""The online trainer, with labels that come long after their events have left its window."""

from dataclasses import replace

import pytest
import safetensors.numpy
from sklearn.metrics import average_precision_score

from graphtide.engine import Engine
from graphtide.model import Model
from graphtide.online import OnlineSettings, OnlineTrainer
from graphtide.tables.arrow import name_of
from graphtide.tables.names import digests
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Label
from tests.support.beliefs import DAY, PAYMENTS, assert_same_state, chances, payment_records

SETTINGS = OnlineSettings(first_round=500, window=2000, effort=0.1)  # of 150 payments a day
TEST_FROM = 52 * DAY


def stream(delay, **choice):
    records, fraud = payment_records(9000, shops=2000, **choice)
    records = [
        replace(each, time=each.time + delay - 2 * DAY) if isinstance(each, Label) else each
        for each in records
    ]
    past = sorted((each for each in records if each.time < TEST_FROM), key=lambda each: each.time)
    future = [each for each in records if each.time >= TEST_FROM and not isinstance(each, Label)]
    return to_batch(past), to_batch(future), fraud


def follow(events, settings, rounds):
    trainer = OnlineTrainer(Model.untrained(PAYMENTS), settings)
    step = -(-len(events) // rounds)
    for first in range(0, len(events), step):
        trainer.observe(events[first : first + step])
        trainer = OnlineTrainer.restore(trainer.live, saved(trainer), settings)
        if candidate := trainer.learn():
            trainer.set_live(candidate)
    return trainer


def saved(trainer):
    return safetensors.numpy.load(safetensors.numpy.save(trainer.snapshot()))


@pytest.mark.parametrize("report_genuine", [True, False])
def test_it_learns_from_labels_that_come_a_month_late_and_through_restarts(report_genuine):
    past, future, _ = stream(30 * DAY, report_genuine=report_genuine)
    engine = Engine(follow(past, SETTINGS, 3).live)
    engine.replay(past)
    risks = chances(engine.process(future)["beliefs"], "payment")
    is_large = future["attributes"].flatten().field("number").to_numpy() > 200
    assert average_precision_score(is_large, list(risks.values())) > 0.5 > 20 * is_large.mean()


def test_prompt_labels_need_no_backlog_and_a_full_one_stays_within_its_limit():
    def waiting(delay, settings):
        trainer = OnlineTrainer(Model.untrained(PAYMENTS), settings)
        trainer.observe(stream(delay)[0])
        return saved(trainer).get("backlog.pieces", [])

    assert not len(waiting(60, SETTINGS))
    assert waiting(30 * DAY, SETTINGS)[:, 1].sum() > 8000
    assert 0 < waiting(30 * DAY, replace(SETTINGS, backlog=5000))[:, 1].sum() <= 5000


def test_erasure_reaches_the_backlog():
    past, _, _ = stream(30 * DAY)
    trainer = OnlineTrainer(Model.untrained(PAYMENTS), SETTINGS)
    trainer.observe(past)
    assert_same_state(saved(OnlineTrainer.restore(trainer.live, saved(trainer), SETTINGS)), saved(trainer))
    card, _, payment = (Entity(each["type"], each["id"]) for each in past["participants"][0].as_py())
    assert payment in trainer.erase(card)
    for entity in (card, payment):
        assert not trainer.entities_hashed_to(int(digests([name_of(entity)])[0]))
