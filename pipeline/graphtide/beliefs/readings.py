"""What a readout is told about an entity besides its learned state.

A reading is the entity's attributes, a block for itself, and a block for each type of counterpart.
A block is a profile, label shares, and how far the entity's numbers lie from that profile's.
"""

import math

import numpy as np

from graphtide.beliefs.activity import COUNT, EVER, NOVELTY, RECENTLY
from graphtide.beliefs.counts import BY_CONTACTS, BY_COUNTERPARTS, add_vote, link_at, link_count
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.tables import CHANNELS, FIXED_MARKS, MARKS_A_NUMBER, Entities, Lasting, Rules
from graphtide.graph.arrays import inner

_ROUNDING = 1e-9  # all that can be left of a vote once it is taken back
_NOTHING = 1e-8


def scratch_for(rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Room for the counts of each block and of one counterpart, and for each block's weights."""
    return np.zeros((rules.groups + 2, CHANNELS, rules.columns[-1])), np.zeros((rules.groups + 1, CHANNELS))


def evidence_columns(rules: Rules, target: int) -> np.ndarray:
    """[classes, evidence]: where a reading holds each class's shares."""
    blocks = 2 * rules.owns.shape[1] + rules.profile + rules.block * np.arange(1 + rules.groups)
    channels = (blocks[:, None] + rules.columns[-1] * np.arange(CHANNELS)).ravel()
    return np.arange(rules.columns[target] + 1, rules.columns[target + 1])[:, None] + channels


@inner
def read(
    rules: Rules,
    entities: Entities,
    lasting: Lasting,
    slot: int,
    hidden: int,
    scratch: tuple[np.ndarray, np.ndarray],
    reading: np.ndarray,
) -> None:
    """Fills a zeroed `reading` as if neither `slot` nor `hidden`, which may be NONE, had a label."""
    (pooled, weights), first, row = scratch, entities.attributes.shape[1], entities.lasting[slot]
    _clear(pooled, weights)
    for column in range(first):
        reading[column] = entities.attributes[slot, column]
    if row != NONE:
        _add_counts(rules, entities, lasting, row, hidden, pooled[0])
        for column in range(rules.profile):
            reading[first + column] = lasting.profile[row, column]
    weights[0, BY_COUNTERPARTS] = row != NONE
    for position in range(min(link_count(entities, lasting, slot), rules.reach[entities.type[slot]])):
        far, weight, time = link_at(entities, lasting, slot, position)
        if far == NONE:
            continue
        if row == NONE and lasting.slot[far] != hidden:
            add_vote(rules, entities, pooled[0], lasting.slot[far], weight, 0, 1.0)
        block = 1 + rules.group[entities.type[slot], entities.type[lasting.slot[far]]]
        if block:
            _add_counts(rules, entities, lasting, far, hidden, pooled[-1])
            add_vote(rules, entities, pooled[-1], slot, weight, lasting.clock[far] - time, -1.0)
            age = 0 if row == NONE else max(lasting.clock[row] - time, 0)
            _pool(rules, lasting.activity[far], weight, age, pooled[-1], pooled[block], weights[block])
            for column in range(rules.profile):
                reading[first + block * rules.block + column] += lasting.profile[far, column]
    for block in range(1 + rules.groups):
        part = reading[first + block * rules.block :]
        _write_shares(rules, pooled[block], weights[block], part[rules.profile :])
        if weights[block, BY_COUNTERPARTS]:
            _finish_profile(rules, entities.attributes[slot], weights[block, BY_COUNTERPARTS], part)


@inner
def _clear(pooled: np.ndarray, weights: np.ndarray) -> None:
    for block in range(len(pooled)):
        for channel in range(CHANNELS):
            weights[min(block, len(weights) - 1), channel] = 0
            for column in range(pooled.shape[2]):
                pooled[block, channel, column] = 0


@inner
def _add_counts(
    rules: Rules, entities: Entities, lasting: Lasting, row: int, hidden: int, counts: np.ndarray
) -> None:
    for channel in range(CHANNELS):
        for column in range(counts.shape[1]):
            counts[channel, column] += lasting.counts[row, channel, column]
    if hidden != NONE:
        for position in range(link_count(entities, lasting, hidden)):
            far, weight, time = link_at(entities, lasting, hidden, position)
            if far == row:
                add_vote(rules, entities, counts, hidden, weight, lasting.clock[row] - time, -1.0)


@inner
def _pool(
    rules: Rules,
    activity: np.ndarray,
    weight: float,
    age: int,
    counts: np.ndarray,
    pooled: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Moves a counterpart's `counts` into `pooled` as a random walk would, so that a hub says little."""
    for channel in range(CHANNELS):
        if channel == BY_CONTACTS:
            step, spread = weight, activity[EVER, COUNT]
        elif channel == BY_COUNTERPARTS:
            step, spread = 1.0, activity[EVER, NOVELTY]
        else:
            step, spread = 1 / (1 + age / rules.scales[channel]) ** 2, activity[RECENTLY, COUNT]
        weights[channel] += step
        share = step / (1 + spread)
        for column in range(counts.shape[1]):
            if abs(counts[channel, column]) > _ROUNDING:
                pooled[channel, column] += share * counts[channel, column]
            counts[channel, column] = 0


@inner
def _write_shares(rules: Rules, counts: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    """For each channel and target: the log of the total, then each class's share or the mean number."""
    for channel in range(CHANNELS):
        base = channel * counts.shape[1]
        for target in range(len(rules.numeric)):
            first = rules.columns[target]
            total = counts[channel, first]
            if total > _ROUNDING:
                shares[base + first] = math.log(1 + 1e4 * total / (weights[channel] or 1.0))
                for column in range(first + 1, rules.columns[target + 1]):
                    share = counts[channel, column] / (total + _NOTHING)
                    shares[base + column] = share if rules.numeric[target] else min(max(share, 0.0), 1.0)


@inner
def _finish_profile(rules: Rules, attributes: np.ndarray, members: float, block: np.ndarray) -> None:
    for column in range(rules.profile):
        block[column] /= members
    for number in range(len(rules.numbers)):
        column = rules.numbers[number]
        if attributes[len(attributes) // 2 + column]:
            first = EVER * rules.marks + FIXED_MARKS + MARKS_A_NUMBER * number
            deviation = (attributes[column] - block[first + 1]) / math.exp(block[first + 2])
            block[rules.profile + rules.shares + number] = math.asinh(deviation)
