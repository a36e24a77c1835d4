"""The belief measures: which protocol each target gets."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from graphtide.beliefs import BeliefModel, train_beliefs
from graphtide.config.ontology import Ontology
from graphtide.config.options import Report
from graphtide.evaluation.five_runs import five_runs
from graphtide.evaluation.labelled import LabelledStream, Results
from graphtide.evaluation.results import Measure
from graphtide.evaluation.risk import RiskProtocol, as_it_happens
from graphtide.events.network import Network
from graphtide_schemas.columns import EventSource


def evaluate_beliefs(
    events: EventSource,
    ontology: Ontology,
    *,
    label_delay: float = 0,
    history: int = 0,
    effort: float = 1.0,
    budget: float | None = None,
    model: BeliefModel | None = None,
    network: Network | None = None,
    baselines: bool = True,
    test_from: int | None = None,
    label_order: np.ndarray | None = None,
    preset: str = "full",
    seed: int = 0,
    progress: Report | None = None,
) -> Results:
    """Measures each target of `ontology` that has labels among `events`.

    With late labels, two classes give `belief_ap` on the entities that first appear from the time
    `test_from` on (by default the last 15% of events). Anything else gets the five runs, which test no
    entity that is seen only in the first `history` rows.
    `label_order` is each label row's position in its file, which decides the runs; by default, the stream's.
    `budget` is how many a team can review a day. A given `model` is measured only as it happens.
    Risk reads the intensities of `network`, which must not have learned from the test period.
    """
    stream = LabelledStream(ontology.arranged(events.slice(0, len(events))), ontology, label_order)
    train = partial(train_beliefs, ontology=ontology, seed=seed, preset=preset, effort=effort)
    report = progress or (lambda *_: None)
    labelled = [each for name in ontology.targets if len((each := stream.labels(name, ontology)).entity)]
    found: dict[str, Results] = {}
    trained_before = cache(lambda cut, **choice: train(stream.batch[:cut], network=network, **choice))
    protocol = RiskProtocol(test_from, budget, model, network, baselines)
    for labels in labelled:
        is_event = ontology.is_transient(labels.target.entity)
        if (label_delay or (is_event and stream.comes_late(labels))) and len(labels.target.classes) == 2:
            found[labels.name] = as_it_happens(stream, labels, trained_before, protocol, report)
    # A given model has learned from the labels that the five runs would hide.
    if model is None and (rest := [labels for labels in labelled if not found.get(labels.name)]):
        found |= five_runs(stream, rest, train, history, report)
    return [
        replace(result, name=f"{result.name}_{name}")
        if len(labelled) > 1 and isinstance(result, Measure)
        else result
        for name, results in found.items()
        for result in results
    ]
