"""What verdicts teach, and the contracts that their state keeps."""

import numpy as np
import pyarrow as pa
import pytest

from graphtide.client.verdicts import verdict_label
from graphtide.config.options import Capacity, Shard
from graphtide.engine import Engine
from graphtide.state.ownership import digests
from graphtide_schemas.codec import to_batch
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import Entity
from graphtide_schemas.records import Label
from graphtide_schemas.verdicts import VERDICT_TARGET
from tests.support.graphs import assert_same_state, predictions_of
from tests.support.logins import (
    NOW,
    SCORE_ONLY,
    USERS,
    login,
    merged,
    office,
    office_history,
    ordinary,
    scores_of,
    spray,
    stale_password,
)

LATER = NOW + 3000
END = NOW + 9000


def judging(story, verdict):
    return [verdict_label(each.event_id, verdict, LATER) for each in story]


def after(first, verdicts, then):
    """The scores of the stories in `then`, when those in `first` have had these verdicts."""
    engine = office()
    engine.replay(merged(ordinary(NOW, LATER, 1), *first))
    engine.process(verdicts)
    predictions = engine.process(merged(ordinary(LATER, END, 2), *then))
    return [scores_of(predictions, story) for story in then]


def test_a_benign_verdict_quiets_its_entity_and_leaves_other_alerts():
    stale = stale_password(LATER - 1000, 5, count=400)
    stories = stale[101:], spray(LATER + 2000, "ws66")
    unaided = after([stale[:100]], [], stories)
    quiet, attack = after([stale[:100]], judging(stale[99:100], "benign"), stories)
    assert np.median(unaided[0]) > 0.99 > np.median(quiet)
    assert np.median(attack) > 0.999


def probes(start, users):
    """A failure at a usual server, which is common enough not to be an alert."""
    return [
        login(start + 70 * step, user, f"ws{user}", f"srv{(7 * user + 1) % 20}", False)
        for step, user in enumerate(users)
    ]


def taught():
    known = probes(NOW + 50, range(6))
    usual = [each for each in ordinary(NOW, LATER, 1) if each.attributes["success"]][:15]
    return known, judging(known, "attack") + judging(usual, "benign")


def test_verdicts_carry_over_to_other_entities_and_withdrawing_them_leaves_no_trace():
    known, verdicts = taught()
    others = [probes(LATER + 50, range(40, 60))]
    (unaided,), (aided,) = after([known], [], others), after([known], verdicts, others)
    assert np.median(1 - aided) < np.median(1 - unaided) / 3
    withdrawals = [verdict_label(each.entity.id, None, LATER) for each in verdicts]
    between = login(LATER, USERS - 1, "ws1", "srv1")
    (withdrawn,), (never,) = (
        after([known], each, others) for each in ([*verdicts, between, *withdrawals], [between])
    )
    np.testing.assert_allclose(withdrawn, never, rtol=1e-4)


def test_a_verdict_counts_once_and_a_later_one_replaces_it():
    known, verdicts = taught()
    others = [probes(LATER + 50, range(40, 60))]
    mistaken = judging(known, "benign")
    np.testing.assert_allclose(
        *(after([known], each, others)[0] for each in (verdicts, mistaken + 2 * verdicts))
    )


def with_verdicts_between(count):
    """Verdicts that follow each other too closely for each to be fitted at once."""
    records = []
    for step, event in enumerate(ordinary(NOW, NOW + 60 * count, 3)):
        event.time = NOW + step // 8
        records += [event, verdict_label(event.event_id, ("attack", "benign", "benign")[step % 3], NOW)][
            : 1 + step % 2
        ]
    return to_batch(records)


def test_batches_and_a_restore_are_invisible():
    events, engines = with_verdicts_between(90), [office(), office()]
    expected = predictions_of(engines[0], events)["anomaly"].to_numpy()
    engines[1].replay(events.slice(0, 70))
    engines[1] = Engine.restore(engines[1].model, engines[1].snapshot(), SCORE_ONLY)
    found = predictions_of(engines[1], events.slice(70), 1)["anomaly"].to_numpy()
    np.testing.assert_allclose(found, expected[-len(found) :], rtol=1e-4)
    assert_same_state(*(each.snapshot() for each in engines))
    assert engines[0].sizes()["verdicts"] == 45


def test_trying_an_event_after_a_verdict_gives_its_score_and_changes_nothing():
    engine = office()
    engine.process([verdict_label(office_history()["event_id"][-1].as_py(), "attack")])
    before, event = engine.snapshot(), to_batch([login(NOW + 1, 3, "ws4", "srv5")])
    tried = engine.what_if(event)["anomaly"]
    assert_same_state(engine.snapshot(), before)
    assert tried == engine.process(event)["anomaly"] != office().process(event)["anomaly"]


def test_only_kept_events_can_be_judged_and_a_flood_displaces_no_ordinary_one():
    first = office()
    engine = Engine.restore(first.model, first.snapshot(), SCORE_ONLY, Capacity(evidence=6100))
    ids = office_history()["event_id"].to_pylist()
    flood = stale_password(NOW, 5, count=4000)
    engine.replay(merged(flood, ordinary(NOW + 40_000, NOW + 70_000, 1)))
    assert engine.state.recent_events.size == 6100 and engine.state.recent_alerts.size == 3050
    for event_id, is_kept in [(ids[0], 0), (ids[2000], 1), (flood[-1].event_id, 1), ("unheard of", 0)]:
        before = engine.sizes()["verdicts"]
        engine.process([verdict_label(event_id, "attack")])
        assert engine.sizes()["verdicts"] - before == is_kept, event_id


def test_a_verdict_that_is_neither_is_refused_or_counted_and_makes_no_entity():
    with pytest.raises(BadRecord, match="'attack', 'benign', or None"):
        verdict_label("e1", "bad")
    engine = office()
    before = engine.sizes()
    engine.process([Label(Entity("event", office_history()["event_id"][-1].as_py()), VERDICT_TARGET, "bad")])
    assert engine.sizes() == before | {"ignored_labels": 1}


def exchange(engines):
    for engine in engines:
        for shard, payload in engine.summaries().items():
            engines[shard].absorb(payload)


def test_other_shards_learn_from_a_verdict_in_either_order_and_keep_it_through_a_reshard():
    whole = office()
    model = whole.model
    known, verdicts = taught()
    whole.replay(merged(ordinary(NOW, LATER, 1), known))
    shards = [Engine.resharded(model, [whole], SCORE_ONLY, Capacity(), Shard(index, 2)) for index in range(2)]
    assert sum(each.state.recent_events.size for each in shards) == whole.state.recent_events.size
    shards[0].process(verdicts)
    assert 0 < shards[0].sizes()["verdicts"] < len(verdicts)
    exchange(shards)  # so the second hears the evidence before the verdicts
    assert shards[1].sizes()["verdicts"] == 0
    shards[1].process(verdicts)
    exchange(shards)
    assert [each.sizes()["verdicts"] for each in shards] == [len(verdicts)] * 2

    joined = Engine.resharded(model, shards, SCORE_ONLY, Capacity(), Shard())
    others = probes(LATER + 50, range(40, 60))
    unaided = whole.process(merged(others))
    for engines in (shards, [joined]):
        predictions = pa.concat_batches([each.process(merged(others)) for each in engines])
        assert np.median(1 - scores_of(predictions, others)) < np.median(1 - scores_of(unaided, others)) / 3


def test_erasing_an_entity_takes_its_evidence_and_verdicts():
    engine = office()
    event = login(NOW + 1, 3, "ws3", "srv2")
    engine.process([event, verdict_label(event.event_id, "attack"), login(NOW + 2, 4, "ws4", "srv9")])
    (digest,) = digests(["user\x1fu3"])

    def holders():
        return {
            name for name, array in engine.snapshot().items() if array.dtype == np.uint32 and digest in array
        }

    assert {"recent_events.parties", "verdicts.parties", "stream.alerts.leaning_entities"} <= holders()
    engine.erase(Entity("user", "u3"))
    assert not holders() and engine.sizes()["verdicts"] == 0
