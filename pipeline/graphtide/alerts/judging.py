"""What verdicts teach: a logistic regression that starts from the score without them.

The log odds of an attack are that score, plus a weighted sum of the event's profile, plus a leaning for each
of its entities. How far the weights may go is not set: several limits are tried, and averaged by how well
each explains the verdicts. Verdicts that the profile cannot explain therefore change little.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from graphtide.alerts.columns import JUDGED, LINE, MOST_EXAMPLES, MOST_LEANINGS, PLAIN, PROFILE, Kept
from graphtide.alerts.reference import BINS, References, Tail, add, refresh
from graphtide.compiled.kernels import inlined, kernel

JUDGED_TAIL = Tail()

_WEIGHT_VARIANCES = (0.0, 0.01, 0.1, 1.0)  # of a standardised byte's weight, before any verdict
_PRIOR_LOG_ODDS = 0.7  # for each standard deviation of the score without verdicts, as if its AUC were 0.7
_SUBJECT_DEVIATION = 2.0  # of the leaning of an entity that a judged event was about. Any other's is 1
_INTERCEPT_VARIANCE = 4.0  # analysts judge attacks and benign events in any proportion
_LEAST_DEVIATION = 1.0  # of a byte: one step is rounding
_LEAST_SPREAD = 0.1
_CLEARLY_ATTACK = math.log(10)  # odds against a benign event's, from the verdicts alone
_LEAST_WEIGHT = 1e-4
_AT_BENIGN, _PRIOR_WEIGHT, _MEAN, _SPREAD = range(len(LINE))
_MOST_STEPS = 50
_DESCRIBING_ROWS = 4096
_KNOTS_A_DEVIATION = 16.0
_NO_ENTITY = 2**32 - 1


class Judge(NamedTuple):
    """The fitted model."""

    fit: np.ndarray  # [FIT_NOTES]
    weights: np.ndarray  # [PROFILE]
    line: np.ndarray  # [LINE]
    leaning_entities: np.ndarray  # digests, ascending, then _NO_ENTITY
    leanings: np.ndarray


class Examples(NamedTuple):
    profile: np.ndarray
    prior: np.ndarray
    parties: np.ndarray
    about: np.ndarray
    is_attack: np.ndarray


@inlined
def leaning_of(judge: Judge, entity: int) -> float:
    place = 0
    step = MOST_LEANINGS // 2
    while step:
        place += step * (judge.leaning_entities[place + step - 1] < entity)
        step //= 2
    return judge.leanings[place] if judge.leaning_entities[place] == entity else 0.0


@inlined
def judged(judge: Judge, profile: np.ndarray, prior: float, leaning: float) -> tuple[float, float]:
    """An event's position on the scale of the reference JUDGED, and the weight that it may have there.

    What clearly resembles the judged attacks has next to none, so it stays an alert however common it is.
    """
    line = judge.line
    taught = line[_AT_BENIGN] + leaning
    for byte in range(PROFILE):
        taught += judge.weights[byte] * profile[byte]
    deviations = (taught + line[_PRIOR_WEIGHT] * prior - line[_MEAN]) / line[_SPREAD]
    weight = min(max(_CLEARLY_ATTACK - taught, _LEAST_WEIGHT), 1.0)
    return BINS / 2 + _KNOTS_A_DEVIATION * math.asinh(deviations), weight


def most_telling(verdict: np.ndarray, order: np.ndarray, about: np.ndarray) -> np.ndarray:
    """Rows to learn from: of each verdict the latest about each entity, then the next latest, and so on."""
    chosen = []
    for value in (1, -1):
        rows = np.flatnonzero(verdict == value)
        rows = rows[np.lexsort((-order[rows], about[rows]))]
        rank = np.arange(len(rows)) - np.searchsorted(about[rows], about[rows])
        chosen.append(rows[np.lexsort((-order[rows], rank))[:MOST_EXAMPLES]])
    return np.concatenate(chosen)


def fit(judge: Judge, references: References, examples: Examples, recent: Kept, rows: np.ndarray) -> None:
    """Fits the judge, and makes its reference afresh from these rows of recent events."""
    sample = rows[:: 1 + len(rows) // _DESCRIBING_ROWS]
    profiles = recent.profile[sample] if len(rows) else examples.profile
    priors = (recent.prior[sample] if len(rows) else examples.prior).astype(np.float64)
    spread = profiles.std(axis=0) + _LEAST_DEVIATION
    prior_weight = _PRIOR_LOG_ODDS / max(priors.std(), _LEAST_SPREAD)
    # The weights learn only how attacks differ from benign events. Were they measured from the stream's mean,
    # a few false alerts would teach that whatever is unusual is benign.
    benign = examples.profile[~examples.is_attack]
    centre = (benign if len(benign) else profiles).mean(axis=0)
    standard = (examples.profile - centre) / spread

    entities, columns = np.unique(examples.parties, return_inverse=True)
    deviations = np.where(np.isin(entities, examples.about), _SUBJECT_DEVIATION, 1.0) * (entities != 0)
    takes_part = np.zeros((len(standard), len(entities)))
    np.put_along_axis(takes_part, columns.reshape(len(standard), -1), 1, axis=1)
    weights, leanings = _posterior_means(
        standard, takes_part * deviations, prior_weight * (examples.prior - priors.mean()), examples.is_attack
    )

    judge.weights[:] = weights / spread
    odds = (profiles - centre) @ judge.weights + prior_weight * priors
    judge.line[_AT_BENIGN] = -centre @ judge.weights
    judge.line[_PRIOR_WEIGHT] = prior_weight
    judge.line[_MEAN] = odds.mean()
    judge.line[_SPREAD] = max(odds.std(), _LEAST_SPREAD)
    judge.leaning_entities[:] = _NO_ENTITY
    judge.leaning_entities[: len(entities)] = entities
    judge.leanings[:] = 0
    judge.leanings[: len(entities)] = leanings * deviations
    _make_reference(judge, references, recent, rows)


def _posterior_means(
    standard: np.ndarray, takes_part: np.ndarray, prior: np.ndarray, is_attack: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of both matrices' columns. It works on the examples' covariances, as they are the fewer."""
    of_profiles = standard @ standard.T
    of_the_rest = takes_part @ takes_part.T + _INTERCEPT_VARIANCE
    fits = [_laplace(each * of_profiles + of_the_rest, prior, is_attack) for each in _WEIGHT_VARIANCES]
    residuals = np.array([residual for residual, _ in fits])
    belief = softmax([evidence for _, evidence in fits])
    return (belief * _WEIGHT_VARIANCES) @ residuals @ standard, belief @ residuals @ takes_part


def _laplace(covariance: np.ndarray, prior: np.ndarray, is_attack: np.ndarray) -> tuple[np.ndarray, float]:
    """Each example's residual at the posterior's mode, by Newton's method, and the model's log evidence."""
    sign = np.where(is_attack, 1, -1)

    def objective(residual: np.ndarray) -> float:
        shift = covariance @ residual
        return -residual @ shift / 2 - np.logaddexp(0, -sign * (prior + shift)).sum()

    residual = np.zeros(len(prior))
    for _ in range(_MOST_STEPS):
        chance = expit(prior + covariance @ residual)
        root = np.sqrt(chance * (1 - chance))
        factor = cho_factor(np.eye(len(prior)) + root[:, None] * covariance * root, check_finite=False)
        gradient = is_attack - chance - residual
        step = gradient - root * cho_solve(factor, root * (covariance @ gradient), check_finite=False)
        if np.abs(covariance @ step).max() < 1e-6:
            break
        reached = objective(residual)
        while objective(residual + step) < reached - 1e-12:
            step /= 2
        residual += step
    return residual, objective(residual) - np.log(np.diag(factor[0])).sum()


@kernel
def _make_reference(judge: Judge, references: References, recent: Kept, rows: np.ndarray) -> None:
    for knot in range(BINS):
        references.mass[JUDGED, knot] = 0
        references.rarity[JUDGED, knot] = 0
    for row in rows:
        leaning = 0.0
        for entity in recent.parties[row]:
            leaning += leaning_of(judge, entity) if entity else 0.0
        position, weight = judged(judge, recent.profile[row], recent.prior[row], leaning)
        add(references, JUDGED, position, weight)
    for tally in range(references.tallies.shape[1]):
        references.tallies[JUDGED, tally] = references.tallies[PLAIN, tally]
    refresh(references, JUDGED, JUDGED_TAIL)
