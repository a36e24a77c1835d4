"""The measures with a real model."""

import numpy as np
import pytest

from graphtide.evaluation import Evaluation, Measure, evaluate, fit, measure
from graphtide.evaluation.report import render_report
from graphtide.evaluation.results import Estimate
from graphtide.evaluation.timeline import CannotEvaluate
from graphtide.simulate import known_rates
from graphtide.training import TrainingSettings
from tests.support.streams import habitual_rows, rows_as_events

QUICK = TrainingSettings(effort=0.1)


def test_validation_figures_do_not_depend_on_the_test_period():
    rows = habitual_rows(1500)
    changed = rows[:1275] + [(target, source, time) for source, target, time in rows[1275:]]
    figures = []
    for events in map(rows_as_events, (rows, changed)):
        figures.append(measure(fit(events, settings=QUICK), events, every=4).figures())
    assert figures[0] == figures[1]
    assert figures[0]["mrr"] > 0.5 > 0.2 > figures[0]["mrr_baseline_popularity"]
    assert figures[0]["search_recall"] > 0.9


def test_graph_events_get_deletion_and_attribute_measures():
    world = known_rates(seed=0, events=3000)
    results = measure(
        fit(world.events, world.ontology, QUICK), world.events, ["deletion_auc", "attribute_rmse"], every=5
    )
    assert results["deletion_auc"] > 0.6
    assert np.isfinite(results["attribute_rmse"])
    assert "mrr" not in results.measures


def test_truth_follows_the_rows_of_an_unsorted_file():
    rows = habitual_rows(1200)
    flood = [("p1", f"stranger{number}", rows[1150][2]) for number in range(30)]
    order = np.random.default_rng(0).permutation(1230)
    events = rows_as_events((rows + flood)[row] for row in order)
    assert evaluate(events, QUICK, ["anomaly_auc"], truth=order >= 1200)["anomaly_auc"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["mmr"]}, "no measure 'mmr'"),
        ({"truth": np.zeros(7)}, "truth has 7 rows, but the file has 50"),
    ],
)
def test_mistakes_are_refused_before_training(options, message):
    with pytest.raises(CannotEvaluate, match=message):
        evaluate(rows_as_events(habitual_rows(50)), progress=lambda *_: pytest.fail("trained"), **options)


def test_users_text_stays_text_in_the_report():
    markup, results = "<script>alert(1)</script>", Evaluation()
    results.add(Measure(markup, Estimate(0.5, 0.4, 0.6, 9), {markup: 0.1}, markup))
    page = render_report(results, markup, markup)
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 9
