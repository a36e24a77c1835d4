import pytest

from graphtide.evaluation.report import render_report
from graphtide.evaluation.results import Estimate, Evaluation, Measure
from graphtide.evaluation.verdicts import verdict


def measure(name, value, *baselines):
    return Measure(
        name, Estimate(value, 0.9 * value, 1.1 * value, 100), {f"rule {each}": each for each in baselines}
    )


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        (measure("mrr", 0.5, 0.1, 0.4), "better"),
        (measure("mrr", 0.5, 0.1, 0.6), "worse"),
        (measure("mrr", 0.5, 0.52), "no clear difference"),
        (measure("wait_mae", 0.5, 0.6, 0.9), "better"),
        (measure("attribute_rmse_amount", 0.5, 0.4, 0.9), "worse"),
        (measure("wait_coverage", 0.8, 0.99), "as it should be"),
        (measure("wait_coverage", 0.72), "not clearly off"),
        (measure("wait_coverage", 0.5), "too low"),
        (measure("alert_rate", 0.04), "too high"),
        (measure("search_recall", 0.9), ""),
    ],
)
def test_a_verdict_is_against_the_best_rule_in_the_measures_own_direction(measured, expected):
    assert verdict(measured) == expected


def test_the_summary_counts_the_verdicts_and_keeps_names_as_text():
    evaluation = Evaluation()
    evaluation.add(
        measure("mrr", 0.5, 0.1), measure("attribute_rmse_<b>", 0.5, 0.4), measure("alert_rate", 0.001)
    )
    page = render_report(evaluation, "title")
    assert "better on 1 of 2 measures, worse on 1" in page
    assert "<td>Attribute: error (&lt;b&gt;)</td>" in page
