"""What a fraud team builds for itself: point-in-time window features, and boosted trees on them."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.ensemble import HistGradientBoostingClassifier

from graphtide.compiled.kernels import inlined, kernel
from graphtide.features.attributes import commonest
from graphtide.tables.arrow import entity_names, to_numpy

_WINDOWS = (1 / 3000, 1 / 300, 1 / 50, 1 / 8, 100)  # as shares of the stream's span
_EVENTS, _AMOUNT, _NEWCOMERS, _RISKY, _LABELLED, _SUMS = range(6)
_LONGER = len(_WINDOWS) - 1  # all but the shortest give ratios too
_A_KEY = 4 + len(_WINDOWS) + 3 * _LONGER
_MOST_ROLES = 4
_MOST_ATTRIBUTES = 8  # of each sort
_MOST_OF_A_CLASS = 150_000
_SEEDS = 3


class Arrivals(NamedTuple):
    """Labels, in the order in which they came."""

    event: np.ndarray  # the one that each is about
    before: np.ndarray  # the first event that could know of it
    is_risky: np.ndarray


class _Key(NamedTuple):
    """A role's entity, a category or a pair of roles, for each event; and the sums for each of its values."""

    codes: np.ndarray
    sums: np.ndarray  # [values, _SUMS, windows], decayed to `decayed_to`
    decayed_to: np.ndarray
    first_event: np.ndarray  # a time, or NaN
    last_event: np.ndarray


def window_features(events: pa.RecordBatch, transient: list[str], arrivals: Arrivals) -> np.ndarray:
    """[events, features], each from earlier events and from the labels that had come."""
    times = (events["time"].to_numpy() - events["time"][0].as_py()).astype(np.float64)
    windows = max(times[-1], 1) * np.array(_WINDOWS)
    roles = _role_codes(events, transient)
    numbers = [
        to_numpy(each.cast(pa.float64()))
        for sort in ("number", "boolean")
        for each in _attributes(events, sort)
    ]
    categories = [_codes(each) for each in _attributes(events, "text")]
    pairs = [_codes(pa.array(first << 32 | second)) for first, second in combinations(roles, 2)]
    amounts = np.nan_to_num(numbers[0]) if numbers else np.zeros(len(events))
    is_newcomer = np.zeros(len(events))
    is_newcomer[np.unique(roles[0], return_index=True)[1]] = 1

    keys = [*roles, *categories, *pairs]
    table = np.empty((len(events), len(numbers) + _A_KEY * len(keys)), np.float32)
    for column, values in enumerate(numbers):
        table[:, column] = values
    for number, codes in enumerate(keys):
        count = codes.max() + 1
        key = _Key(
            codes, np.zeros((count, _SUMS, len(windows))), np.zeros(count), *np.full((2, count), np.nan)
        )
        out = table[:, len(numbers) + number * _A_KEY :]
        _follow(key, times, windows, amounts, is_newcomer, arrivals, out)
    return table


def teams_trees(seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=200,
        max_leaf_nodes=15,
        l2_regularization=5,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    )


def risks(table: np.ndarray, taught: np.ndarray, is_risky: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The mean of three fits to the rows `taught`. Each takes a sample of a very common class."""
    columns = np.flatnonzero(~np.isnan(table[taught]).all(axis=0))
    chance = np.minimum(_MOST_OF_A_CLASS / np.bincount(is_risky)[is_risky.astype(int)], 1)
    found = np.zeros(len(asked))
    for seed in range(_SEEDS):
        drawn = np.random.default_rng(seed).random(len(taught)) < chance
        trees = teams_trees(seed)
        trees.fit(table[np.ix_(taught[drawn], columns)], is_risky[drawn])
        found += trees.predict_proba(table[np.ix_(asked, columns)])[:, 1] / _SEEDS
    return found


def _codes(values: pa.Array) -> np.ndarray:
    return to_numpy(pc.dictionary_encode(values, null_encoding="encode").indices).astype(np.int64)


def _first_in_each(lists: pa.ListArray, values: pa.Array, chosen: pa.Array) -> pa.Array:
    """For each list, the first of its chosen values, or null."""
    places = np.flatnonzero(to_numpy(chosen))[::-1]
    first = np.full(len(lists), -1)
    first[lists.value_parent_indices().to_numpy()[places]] = places
    return values.take(pa.array(first, mask=first < 0))


def _role_codes(events: pa.RecordBatch, transient: list[str]) -> list[np.ndarray]:
    """For each of the commonest lasting roles, the anchor's first, a number for each event's entity in it."""
    participants = events["participants"]
    members = participants.flatten()
    lasts = pc.invert(pc.is_in(members.field("type"), pa.array(transient, pa.string())))
    roles = commonest(members.field("role").filter(lasts), _MOST_ROLES)
    roles.sort(key=lambda role: role != members.field("role")[0].as_py())
    names = entity_names(members)
    return [
        _codes(_first_in_each(participants, names, pc.equal(members.field("role"), role))) for role in roles
    ]


def _attributes(events: pa.RecordBatch, sort: str) -> list[pa.Array]:
    flat = events["attributes"].flatten()
    given = flat.field(sort).is_valid()
    return [
        _first_in_each(
            events["attributes"], flat.field(sort), pc.and_(given, pc.equal(flat.field("name"), name))
        )
        for name in commonest(flat.field("name").filter(given), _MOST_ATTRIBUTES)
    ]


@inlined
def _decay_to(key: _Key, code: int, time: float, windows: np.ndarray) -> None:
    sums = key.sums[code]
    for window in range(len(windows)):
        kept = math.exp(min(key.decayed_to[code] - time, 0) / windows[window])
        for which in range(_SUMS):
            sums[which, window] *= kept
    key.decayed_to[code] = time


@kernel
def _follow(
    key: _Key,
    times: np.ndarray,
    windows: np.ndarray,
    amounts: np.ndarray,
    is_newcomer: np.ndarray,
    arrivals: Arrivals,
    out: np.ndarray,
) -> None:
    arrived = 0
    for event, time in enumerate(times):
        while arrived < len(arrivals.event) and arrivals.before[arrived] <= event:
            code = key.codes[arrivals.event[arrived]]
            _decay_to(key, code, time, windows)
            sums = key.sums[code]
            for window in range(len(windows)):
                sums[_RISKY, window] += arrivals.is_risky[arrived]
                sums[_LABELLED, window] += 1
            arrived += 1
        code = key.codes[event]
        _decay_to(key, code, time, windows)
        sums = key.sums[code]
        if math.isnan(key.first_event[code]):
            key.first_event[code] = time
        totals = (
            time - key.last_event[code],
            time - key.first_event[code],
            sums[_RISKY, -1],
            sums[_LABELLED, -1],
        )
        for column, value in enumerate(totals):
            out[event, column] = value
        counts = out[event, len(totals) :]
        ratios = counts[len(windows) :]
        for window in range(len(windows)):
            count = counts[window] = sums[_EVENTS, window]
            if window:
                ratios[3 * window - 3] = amounts[event] / (sums[_AMOUNT, window] / (count + 1e-9) + 1e-3)
                ratios[3 * window - 2] = sums[_NEWCOMERS, window] / (count + 0.5)
                ratios[3 * window - 1] = sums[_RISKY, window] / (sums[_LABELLED, window] + 0.5)
            sums[_EVENTS, window] += 1
            sums[_AMOUNT, window] += amounts[event]
            sums[_NEWCOMERS, window] += is_newcomer[event]
        key.last_event[code] = time
