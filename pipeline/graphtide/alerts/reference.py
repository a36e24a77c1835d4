"""How rare a value is on this stream: histograms that follow it, and forget its past.

Values come as positions on a scale of BINS knots. Each is shared between its two knots, and read back by
interpolation, so that rounding in a network's output cannot move a score by more than rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from graphtide.compiled.kernels import inlined, inner

BINS = 160
ALERT_RATE = 0.001
TALLIES = (
    "values",  # noted, ever
    "due",  # the count of values at which the rarities are next worked out
    "weight",  # of those values
    "aged_weight",  # that weight when the histogram last aged
    "mass",  # what was then left of it
    "lift",  # in nats, of a score's high rarities
)
_VALUES, _DUE, WEIGHT, _AGED_WEIGHT, MASS, _LIFT = range(len(TALLIES))

_MEMORY_SHARE = 0.5  # of all values so far, so that a young stream's first ones soon stop counting
_LONGEST_MEMORY = 1_000_000
_REFRESHES_A_DOUBLING = 16
_LONGEST_REFRESH = 2048
_LEAST_TAIL = 12.0  # the mass of the rarest values, which is too little to read a rarity from
_LARGEST_TAIL_SHARE = math.exp(-3)
_LIFT_AN_ALERT = 0.1
_MOST_LIFT = 2.0
_TILT = 1e-7  # so that values keep their order where a histogram is empty
_SLOPE_NATS = 2.0  # the stretch of rarity, just before those values, whose slope is carried on past them


class Tail(NamedTuple):
    """How rarity goes on past the rarest values that a histogram holds."""

    knots_a_fold: float = 1e6  # it rises with exp(position / this): by default, with the position itself
    is_likelihood: bool = False  # the values are -log P themselves, which holds however young the histogram


class References(NamedTuple):
    """A row for each histogram."""

    mass: np.ndarray  # [rows, BINS]
    rarity: np.ndarray  # [rows, BINS]: -log P(a value is above this knot), with ties counted half
    tallies: np.ndarray  # [rows, TALLIES]


@inlined
def _knot(position: float) -> tuple[int, float]:
    """The knot below, and how far it is to the next. NaN counts as 0."""
    position = min(position, BINS - 1.001) if position > 0 else 0.0
    return int(position), position - int(position)


@inlined
def rarity_of(references: References, row: int, position: float) -> float:
    knot, past = _knot(position)
    return (1 - past) * references.rarity[row, knot] + past * references.rarity[row, knot + 1]


@inlined
def passes(rarity: float, share: float) -> float:
    """Whether it is among this share of the highest. A ramp, so that rounding cannot decide."""
    return min(max(rarity + math.log(share) + 0.5, 0.0), 1.0)


@inlined
def lifted_rarity(references: References, row: int, position: float) -> float:
    """A score's rarity. As a stream settles its scores fall, and the histogram lags: the lift makes up."""
    rarity = rarity_of(references, row, position)
    height = min(max(rarity / -math.log(ALERT_RATE), 0.0), 1.0)
    return rarity + references.tallies[row, _LIFT] * height**3


@inlined
def steer(references: References, row: int, rarity: float, weight: float) -> None:
    """Raises the lift while alerts are too few, and lowers it with each one."""
    lift = references.tallies[row, _LIFT] + _LIFT_AN_ALERT * weight * (
        ALERT_RATE - passes(rarity, ALERT_RATE)
    )
    references.tallies[row, _LIFT] = min(max(lift, 0.0), _MOST_LIFT)


@inlined
def add(references: References, row: int, position: float, weight: float) -> None:
    knot, past = _knot(position)
    references.mass[row, knot] += weight * (1 - past)
    references.mass[row, knot + 1] += weight * past


@inlined
def note(references: References, row: int, position: float, weight: float, tail: Tail) -> None:
    add(references, row, position, weight)
    references.tallies[row, _VALUES] += 1
    references.tallies[row, WEIGHT] += weight
    if references.tallies[row, _VALUES] >= references.tallies[row, _DUE]:
        refresh(references, row, tail)


@inner
def refresh(references: References, row: int, tail: Tail) -> None:
    """Ages a histogram by the weight that it has gained, and works out its rarities."""
    mass = references.mass[row]
    tallies = references.tallies[row]
    memory = min(_MEMORY_SHARE * tallies[WEIGHT], _LONGEST_MEMORY) + 1
    kept = memory / (memory + tallies[WEIGHT] - tallies[_AGED_WEIGHT])
    total = 0.0
    for knot in range(BINS):
        mass[knot] = mass[knot] * kept if mass[knot] > 1e-20 else 0  # denormal numbers are slow
        total += mass[knot]
    tallies[MASS] = total
    tallies[_AGED_WEIGHT] = tallies[WEIGHT]
    tallies[_DUE] = tallies[_VALUES] + min(tallies[_VALUES] // _REFRESHES_A_DOUBLING, _LONGEST_REFRESH)
    if total > 0:
        _fill_rarities(mass, total, tail, references.rarity[row])


@inlined
def _fill_rarities(mass: np.ndarray, total: float, tail: Tail, rarity: np.ndarray) -> None:
    """Past the rarest values, rarity goes on rising: straight at first, then ever more slowly.

    How far it stays straight grows with the mass, so a young histogram cannot call anything very rare.
    """
    least = min(_LEAST_TAIL, _LARGEST_TAIL_SHARE * total)
    edge = _position_of_tail(mass, least)
    stretch = max(edge - _position_of_tail(mass, least * math.exp(_SLOPE_NATS)), _SLOPE_NATS)
    slope = _SLOPE_NATS / -math.expm1(-stretch / tail.knots_a_fold)
    at_edge = math.log(total / least)
    reach = math.log1p(total / _LEAST_TAIL)
    if tail.is_likelihood:
        slope = min(slope, math.exp(edge / tail.knots_a_fold))  # a nat of rarity for each of the value's
        reach = max(reach, -math.log(ALERT_RATE))
    above = 0.0
    for knot in range(BINS - 1, -1, -1):
        if knot > edge:
            straight = slope * math.expm1((knot - edge) / tail.knots_a_fold)
            rarity[knot] = at_edge + reach * math.log1p(straight / reach)
        else:
            rarity[knot] = max(math.log(total / (above + mass[knot] / 2)), 0.0) + _TILT * knot
        above += mass[knot]


@inner
def _position_of_tail(mass: np.ndarray, wanted: float) -> float:
    """The position that has this much mass above it."""
    tail = 0.0
    half_above = 0.0
    for knot in range(BINS - 1, -1, -1):
        step = half_above + mass[knot] / 2
        if tail + step >= wanted:
            return knot + 1 - (wanted - tail) / step
        tail += step
        half_above = mass[knot] / 2
    return 0.0
