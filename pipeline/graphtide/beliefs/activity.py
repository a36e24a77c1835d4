"""Running statistics of an entity's interactions and their attributes.

Each interaction adds a vector of marks: the fixed ones below; for each number, whether it is there, its
value, its square and its surprise; and for each of the entity's seats, 1 and the numbers.
"""

import math

import numpy as np

from graphtide.beliefs.columns import Lasting
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.rules import FIXED_MARKS, MARKS_A_NUMBER, SPANS, Rules
from graphtide.compiled.kernels import inner, kernel
from graphtide_schemas.kinds import MICROSECONDS

DAY = 86_400 * MICROSECONDS
COUNT, NOVELTY, SIZE, GAP, DAY_SINE, DAY_COSINE, HALF_DAY_SINE, HALF_DAY_COSINE = range(FIXED_MARKS)
RECENTLY = 0
EVER = 1
LEAST_VARIANCE = 1e-3


@inner
def age_to(rules: Rules, lasting: Lasting, row: int, time: int) -> float:
    """Decays an entity's statistics and label counts up to `time`; returns the seconds that passed."""
    if not lasting.activity[row, EVER, COUNT]:
        lasting.born[row] = lasting.clock[row] = time
    elapsed = time - lasting.clock[row]
    if elapsed <= 0:
        return 0.0
    lasting.clock[row] = time
    for channel in range(len(rules.scales)):
        kept = math.exp(-elapsed / rules.scales[channel])
        for column in range(lasting.counts.shape[2]):
            lasting.counts[row, channel, column] *= kept
        if channel == 1:
            for mark in range(rules.marks):
                lasting.activity[row, RECENTLY, mark] *= kept
    return elapsed / MICROSECONDS


@inner
def mark_attributes(
    rules: Rules, past: np.ndarray, seat: int, values: np.ndarray, present: np.ndarray, marks: np.ndarray
) -> None:
    """Writes the marks that follow the fixed ones. Surprise is measured against the totals in `past`."""
    numbers = len(rules.numbers)
    seated = FIXED_MARKS + MARKS_A_NUMBER * numbers + rules.place[seat] * (1 + numbers)
    for mark in range(FIXED_MARKS, rules.marks):
        marks[mark] = 0
    if seat != NONE:
        marks[seated] = 1
    for number in range(numbers):
        if present[rules.numbers[number]]:
            value = values[rules.numbers[number]]
            first = FIXED_MARKS + MARKS_A_NUMBER * number
            marks[first] = 1
            marks[first + 1] = value
            marks[first + 2] = value * value
            mean, variance = _moments(past, first)
            marks[first + 3] = min((value - mean) ** 2 / variance, 25.0)
            if seat != NONE:
                marks[seated + 1 + number] = value


@inner
def _moments(totals: np.ndarray, first: int) -> tuple[float, float]:
    """Mean and variance. The first few values lean on the population's variance, which is 1."""
    count = max(totals[first], 1e-6)
    mean = totals[first + 1] / count
    return mean, max(totals[first + 2] / count - mean * mean, 0.0) + 1 / (1 + count) ** 2 + LEAST_VARIANCE


@inner
def write_profile(rules: Rules, activity: np.ndarray, age: int, profile: np.ndarray) -> None:
    """Totals as means and logarithms."""
    numbers = len(rules.numbers)
    for span in range(SPANS):
        totals = activity[span]
        base = span * rules.marks
        for mark in range(rules.marks):
            profile[base + mark] = totals[mark] / max(totals[COUNT], 1e-6)
        profile[base + COUNT] = math.log(1 + max(totals[COUNT], 0.0))
        for number in range(numbers):
            first = FIXED_MARKS + MARKS_A_NUMBER * number
            mean, variance = _moments(totals, first)
            profile[base + first + 1] = mean
            profile[base + first + 2] = math.log(variance) / 2
            for place in range(rules.places):
                seated = FIXED_MARKS + MARKS_A_NUMBER * numbers + place * (1 + numbers)
                profile[base + seated + 1 + number] = totals[seated + 1 + number] / (totals[seated] + 0.1)
    profile[SPANS * rules.marks] = math.log(1 + max(activity[EVER, NOVELTY], 0.0))
    profile[SPANS * rules.marks + 1] = math.log(1 + max(age, 0) / rules.scales[0])


@kernel
def write_profiles(rules: Rules, activity: np.ndarray, ages: np.ndarray, profiles: np.ndarray) -> None:
    """`write_profile` for each row. One with no past keeps a blank profile."""
    for row in range(len(ages)):
        profiles[row] = 0
        if activity[row, EVER, COUNT] > 0:
            write_profile(rules, activity[row], ages[row], profiles[row])
