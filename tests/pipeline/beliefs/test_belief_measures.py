import numpy as np
import pytest

from graphtide.beliefs import train_beliefs
from graphtide.evaluation.beliefs import evaluate_beliefs
from graphtide_schemas.codec import to_batch
from graphtide_schemas.kinds import MICROSECONDS, Kind
from graphtide_schemas.records import Label
from tests.support.beliefs import (
    DAY,
    ONTOLOGY,
    PAYMENTS,
    meeting,
    payment_records,
    user,
)

TEST_FROM = 42 * DAY


def test_five_runs_each_know_a_fifth_of_the_labels(monkeypatch):
    teams, shown = ONTOLOGY.targets["team"].classes, []
    records = [meeting(at, user(at % 30), user((at + 3 * (1 + at // 30)) % 30)) for at in range(240)]
    records += [Label(user(each), "team", teams[each % 3], time=300) for each in range(30)]

    def spy(events, **settings):
        labels = events.filter(events["kind"].to_numpy() == Kind.LABEL)
        shown.append(sorted(map(int, labels["participants"].flatten().field("id").to_pylist())))
        return train_beliefs(events, **settings | {"effort": 0.05})

    monkeypatch.setattr("graphtide.evaluation.beliefs.train_beliefs", spy)
    measure, _ = evaluate_beliefs(to_batch(records), ONTOLOGY, label_order=np.arange(30)[::-1])
    assert shown[0] == [12, 13, 14, 27, 28, 29] and sorted(np.ravel(shown[::2])) == list(range(30))
    assert (measure.name, measure.value, measure.baselines["label propagation"]) == ("macro_f1", 1, 1)
    assert measure.baselines["intrinsic only"] < 0.4


def test_average_precision_scores_later_payments_as_they_happen():
    records, _ = payment_records(3000, shops=40)
    measure, threshold, precision, recall, _ = evaluate_beliefs(
        to_batch(records), PAYMENTS, label_delay=2 * DAY, test_from=TEST_FROM * MICROSECONDS, budget=2
    )
    assert precision.estimate.samples == 36 and 0 < threshold.value < 1  # 18 days
    assert precision.value * 36 == pytest.approx(recall.value * recall.estimate.samples)
    assert measure.baselines.pop("window features and trees") > measure.baselines["label propagation"]
    later = sum(each.time >= TEST_FROM for each in records if not isinstance(each, Label))
    assert (measure.name, measure.note, measure.estimate.samples) == ("belief_ap", "fraud", later)
    assert measure.value > max(measure.baselines.values()) and measure.baselines["label propagation"] > 0.1
