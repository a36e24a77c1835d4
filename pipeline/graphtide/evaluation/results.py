"""What an evaluation reports, and the estimates with intervals that it is made of."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, rankdata

Z_95 = 1.96


class Estimate(NamedTuple):
    """A figure with its 95% interval, which takes the samples to be independent."""

    value: float
    low: float
    high: float
    samples: int


@dataclass(frozen=True)
class Measure:
    name: str
    estimate: Estimate
    baselines: dict[str, float] = field(default_factory=dict)
    note: str = ""

    @property
    def value(self) -> float:
        return self.estimate.value


@dataclass(frozen=True)
class Calibration:
    """Probabilities that the model stated, and how often the thing then happened."""

    title: str
    stated: list[float]
    observed: list[float]


@dataclass
class Evaluation:
    measures: dict[str, Measure] = field(default_factory=dict)
    calibrations: list[Calibration] = field(default_factory=list)
    learning_curve: list[dict[str, Any]] = field(default_factory=list)

    def __getitem__(self, name: str) -> float:
        return self.measures[name].value

    def add(self, *results: Measure | Calibration) -> None:
        for result in results:
            if isinstance(result, Measure):
                self.measures[result.name] = result
            else:
                self.calibrations.append(result)

    def figures(self) -> dict[str, float]:
        """Every number under one flat name: `mrr`, `mrr_low`, `mrr_baseline_recency` and so on."""
        figures: dict[str, float] = {}
        for name, measure in self.measures.items():
            value, low, high, samples = measure.estimate
            figures |= {name: value, f"{name}_low": low, f"{name}_high": high, f"{name}_samples": samples}
            for baseline, figure in measure.baselines.items():
                figures[f"{name}_baseline_{baseline.replace(' ', '_')}"] = figure
        return figures


def mean_of(values: np.ndarray, ceiling: float = np.inf) -> Estimate:
    """The mean of values that lie between 0 and `ceiling`."""
    mean = float(np.mean(values))
    margin = Z_95 * float(np.std(values)) / max(len(values) - 1, 1) ** 0.5
    return Estimate(mean, max(mean - margin, 0.0), min(mean + margin, ceiling), len(values))


def share_of(happened: np.ndarray) -> Estimate:
    """With Wilson's interval, which holds for rare things too."""
    low, high = binomtest(int(happened.sum()), len(happened)).proportion_ci(method="wilson")
    return Estimate(float(happened.mean()), float(low), float(high), len(happened))


def root_mean_square(errors: np.ndarray) -> Estimate:
    value, low, high, samples = mean_of(np.square(errors))
    return Estimate(value**0.5, low**0.5, high**0.5, samples)


def area_under_curve(truth: np.ndarray, scores: np.ndarray) -> Estimate:
    """ROC AUC with DeLong's interval. `truth` is boolean and holds both values."""
    ranks = rankdata(scores)
    positives, negatives = int(truth.sum()), int((~truth).sum())
    negatives_beaten = (ranks[truth] - rankdata(scores[truth])) / negatives
    positives_beaten = (ranks[~truth] - rankdata(scores[~truth])) / positives
    area = float(negatives_beaten.mean())
    margin = Z_95 * float(negatives_beaten.var() / positives + positives_beaten.var() / negatives) ** 0.5
    return Estimate(area, max(area - margin, 0.0), min(area + margin, 1.0), len(truth))


def reliability(title: str, stated: np.ndarray, happened: np.ndarray, bins: int = 10) -> Calibration:
    """Groups forecasts into bins of equal size, by their stated probability."""
    groups = np.array_split(np.argsort(stated, kind="stable"), min(bins, len(stated)))
    return Calibration(
        title,
        [float(stated[rows].mean()) for rows in groups],
        [float(happened[rows].mean()) for rows in groups],
    )
