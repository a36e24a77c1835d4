"""What each measure is called, what it means, and whether the model did well on it."""

from typing import NamedTuple

from graphtide.evaluation.results import Measure

BETTER = "better"
WORSE = "worse"
UNCLEAR = "no clear difference"


class Meaning(NamedTuple):
    title: str
    text: str
    less_is_better: bool = False
    sound: tuple[float, float] | None = None  # for a measure that should be near a value, not high or low


MEANINGS = {
    "mrr": Meaning("Next partner: rank", "Mean reciprocal rank of the true next partner among all targets."),
    "new_partner_mrr": Meaning(
        "Next new partner: rank", "The same among the targets that its source has not chosen before."
    ),
    "listed_hits": Meaning(
        "Next partner: in a prediction", "Share of next partners that the source's last prediction listed."
    ),
    "queried_hits": Meaning(
        "Next partner: in a query", "Share of next partners that a query at that moment would have listed."
    ),
    "ap": Meaning(
        "Next partner: against a random one",
        "Average precision of the true partner against one drawn at random.",
    ),
    "search_recall": Meaning(
        "Partner search", "Share of the full ranking's top ten that a next-partner query finds."
    ),
    "wait_mae": Meaning(
        "Next time: error",
        "Mean error of the wait to a source's next event, in log seconds. Less is better.",
        less_is_better=True,
    ),
    "wait_coverage": Meaning(
        "Next time: 80% interval",
        "Share of waits inside the 80% interval. It should be from 0.75 to 0.85.",
        sound=(0.75, 0.85),
    ),
    "deletion_auc": Meaning("Next deletion", "AUC of telling which live edges go next."),
    "attribute_rmse": Meaning(
        "Attribute: error",
        "Root mean square error of a numeric attribute. Less is better.",
        less_is_better=True,
    ),
    "anomaly_auc": Meaning("Anomalies", "AUC of the anomaly score against the truth."),
    "anomaly_ap": Meaning(
        "Anomalies: precision", "Average precision of the anomaly score against the truth."
    ),
    "alert_rate": Meaning(
        "False alerts",
        "Share of usual events that score above 0.999. It should be from 0.0005 to 0.002.",
        sound=(0.0005, 0.002),
    ),
    "macro_f1": Meaning("Belief: class", "F1 of the believed class, averaged over classes."),
    "belief_auc": Meaning("Belief: ranking", "AUC of the belief against held-out labels."),
    "belief_rmse": Meaning(
        "Belief: error", "Root mean square error of the believed number. Less is better.", less_is_better=True
    ),
    "belief_ap": Meaning("Belief as events happen", "Average precision of the belief as each event happens."),
}


def meaning_of(measure: Measure) -> Meaning:
    """A name may end in that of an attribute or a target, which then joins the title."""
    for name, meaning in MEANINGS.items():
        if measure.name == name:
            return meaning
        if measure.name.startswith(f"{name}_"):
            return meaning._replace(title=f"{meaning.title} ({measure.name.removeprefix(f'{name}_')})")
    return Meaning(measure.name, "")


def best_rule(measure: Measure) -> tuple[str, float] | None:
    """The name and figure of the best baseline, where the measure is a contest."""
    meaning = meaning_of(measure)
    if meaning.sound or not measure.baselines:
        return None
    choose = min if meaning.less_is_better else max
    return choose(measure.baselines.items(), key=lambda each: each[1])


def verdict(measure: Measure) -> str:
    """By its 95% interval. Empty if there is nothing to judge it against."""
    value, low, high, _ = measure.estimate
    meaning = meaning_of(measure)
    if meaning.sound:
        least, most = meaning.sound
        if least <= value <= most:
            return "as it should be"
        return "too low" if high < least else "too high" if low > most else "not clearly off"
    if not (rule := best_rule(measure)):
        return ""
    _, figure = rule
    if low <= figure <= high:
        return UNCLEAR
    return BETTER if (high < figure) == meaning.less_is_better else WORSE


def overall(measures: list[Measure]) -> str:
    contests = [verdict(measure) for measure in measures if best_rule(measure)]
    if not contests:
        return ""
    return (
        f"Against the best simple rule, the model is better on {contests.count(BETTER)} of {len(contests)} "
        f"measures, worse on {contests.count(WORSE)}, and not clearly different on {contests.count(UNCLEAR)}."
    )
