"""What a readout is told about an entity besides its learned state.

A reading is the entity's attributes, a block for itself, a block for each type or role of counterpart, and
the label shares of its tallies. A block is a profile, label shares, how far the entity's numbers lie
from that profile's, and the patterns of laundering.
"""

import math

import numpy as np

from graphtide.beliefs.activity import COUNT, EVER, NOVELTY, RECENTLY
from graphtide.beliefs.columns import Tables
from graphtide.beliefs.counts import (
    BY_CONTACTS,
    BY_COUNTERPARTS,
    ROUNDING,
    add_vote,
    lasting_row,
    link_at,
    link_count,
)
from graphtide.beliefs.details import detail_of
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.rules import CHANNELS, FIXED_MARKS, MARKS_A_NUMBER, SPANS, Rules
from graphtide.beliefs.tallies import read_tally
from graphtide.compiled.kernels import inlined, inner

TOTAL_SCALE = 1e4  # so that small totals outlast the logarithm
_NOTHING = 1e-7  # so that a share fades in from no votes


def scratch_for(rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Zeros for each block's counts and weights, which `read` leaves so, and room for a counterpart's."""
    return np.zeros((rules.groups + 2, CHANNELS, rules.columns[-1])), np.zeros((rules.groups + 1, CHANNELS))


def novelty_column(rules: Rules) -> int:
    """Where a profile has the logarithm of one more than the number of counterparts."""
    return SPANS * rules.marks


def profile_columns(rules: Rules) -> np.ndarray:
    """For each column of a reading, whether it belongs to a profile."""
    blocks = np.tile(np.arange(rules.block) < rules.profile, 1 + rules.groups)
    return np.pad(blocks, (2 * rules.owns.shape[1], rules.tallies * rules.shares))


def first_tally_column(rules: Rules) -> int:
    return rules.features - rules.tallies * rules.shares


def evidence_columns(rules: Rules, target: int) -> np.ndarray:
    """[classes, evidence]: where a reading holds each class's shares."""
    blocks = 2 * rules.owns.shape[1] + rules.profile + rules.block * np.arange(1 + rules.groups)
    channels = (blocks[:, None] + rules.columns[-1] * np.arange(CHANNELS)).ravel()
    return np.arange(rules.columns[target] + 1, rules.columns[target + 1])[:, None] + channels


@inner
def read(
    rules: Rules,
    tables: Tables,
    slot: int,
    hidden: int,
    scratch: tuple[np.ndarray, np.ndarray],
    reading: np.ndarray,
) -> None:
    """Fills a zeroed `reading` as if neither `slot` nor `hidden`, which may be NONE, had a label."""
    (pooled, weights) = scratch
    entities = tables.entities
    lasting = tables.lasting
    first = tables.details.attributes.shape[1]
    row = lasting_row(entities, slot)
    heard = pooled[-1]
    reader = entities.type[slot]
    _read_attributes(rules, tables, slot, reading[:first])
    # A lasting entity's own row goes first. A transient one has none, and asks its counterparts' labels.
    for position in range(
        -1 if row != NONE else 0, min(link_count(entities, lasting, slot), rules.reach[reader])
    ):
        far = row
        weight = 1.0
        time = 0
        block = 0
        if position >= 0:
            far, weight, time = link_at(entities, lasting, slot, position)
            if far == NONE:
                continue
            other = np.int64(lasting.entity[far])
            if row == NONE and other != hidden and entities.labelled[other]:
                add_vote(rules.scales, pooled[0], entities.labels[other], 1.0, weight, 0)
            block = 1 + rules.group[reader, entities.type[other]]
            if not block:
                continue
            # Links are in the order of their roles, so each takes its type's first empty block, or the last.
            last = block + rules.repeats[reader, entities.type[other]] - 1
            while block < last and weights[block, BY_COUNTERPARTS]:
                block += 1
        _add(reading[first + block * rules.block :], lasting.profile[far])
        _add(reading[first + (block + 1) * rules.block - rules.patterns :], tables.transfers.patterns[far])
        for channel in range(CHANNELS):
            for column in range(heard.shape[1]):
                heard[channel, column] = lasting.counts[far, channel, column]
        if block and entities.labelled[slot]:
            add_vote(rules.scales, heard, entities.labels[slot], -1.0, weight, lasting.clock[far] - time)
        for each in range(0 if hidden == NONE else link_count(entities, lasting, hidden)):
            reached, carried, when = link_at(entities, lasting, hidden, each)
            if reached == far:
                add_vote(
                    rules.scales, heard, entities.labels[hidden], -1.0, carried, lasting.clock[far] - when
                )
        age = max(lasting.clock[row] - time, 0) if block and row != NONE else 0
        _pool(rules.scales, lasting.activity[far], weight, age, heard, pooled[block], weights[block])
    for block in range(1 + rules.groups):
        part = reading[first + block * rules.block :]
        _write_shares(rules, pooled[block], weights[block], part[rules.profile :])
        if weights[block, BY_COUNTERPARTS]:
            _finish_profile(rules, reading[:first], weights[block, BY_COUNTERPARTS], part)
        for channel in range(CHANNELS):
            weights[block, channel] = 0
    for which in range(rules.tallies if row == NONE else 0):
        read_tally(rules, entities, tables.tallies, slot, which, hidden, pooled[0])
        shares = reading[rules.features - (rules.tallies - which) * rules.shares :]
        _write_shares(rules, pooled[0], weights[0], shares)


@inlined
def _read_attributes(rules: Rules, tables: Tables, slot: int, attributes: np.ndarray) -> None:
    """A transient entity that has lost its details still has its numbers."""
    detail = detail_of(tables.entities, tables.details, slot)
    if detail:
        _add(attributes, tables.details.attributes[detail])
        return
    for number in range(tables.entities.numbers.shape[1]):
        value = tables.entities.numbers[slot, number]
        attributes[rules.numbers[number]] = value
        attributes[len(attributes) // 2 + rules.numbers[number]] = value != 0


@inner
def _add(totals: np.ndarray, values: np.ndarray) -> None:
    for column in range(len(values)):
        totals[column] += values[column]


@inner
def _pool(
    scales: np.ndarray,
    activity: np.ndarray,
    weight: float,
    age: int,
    counts: np.ndarray,
    pooled: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Adds a counterpart's `counts` to `pooled` as a random walk would, so that a hub says little."""
    for channel in range(CHANNELS):
        if channel == BY_CONTACTS:
            step = weight
            spread = activity[EVER, COUNT]
        elif channel == BY_COUNTERPARTS:
            step = 1.0
            spread = activity[EVER, NOVELTY]
        else:
            step = 1 / (1 + age / scales[channel]) ** 2
            spread = activity[RECENTLY, COUNT]
        weights[channel] += step
        share = step / (1 + spread)
        for column in range(counts.shape[1]):
            if abs(counts[channel, column]) > ROUNDING:
                pooled[channel, column] += share * counts[channel, column]


@inner
def _write_shares(rules: Rules, counts: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    """Empties `counts` into, by channel and target, the log total and each class's share or the mean."""
    for channel in range(CHANNELS):
        base = channel * counts.shape[1]
        for target in range(len(rules.numeric)):
            first = rules.columns[target]
            total = counts[channel, first]
            counts[channel, first] = 0
            if total > 0:
                shares[base + first] = math.log(1 + TOTAL_SCALE * total / (weights[channel] or 1.0))
            for column in range(first + 1, rules.columns[target + 1]):
                share = counts[channel, column] / (total + _NOTHING)
                counts[channel, column] = 0
                if total > 0:
                    shares[base + column] = share if rules.numeric[target] else min(max(share, 0.0), 1.0)


@inner
def _finish_profile(rules: Rules, attributes: np.ndarray, members: float, block: np.ndarray) -> None:
    for column in range(rules.profile):
        block[column] /= members
    for column in range(rules.block - rules.patterns, rules.block):
        if block[column]:
            block[column] = math.log(1 + block[column] / members)
    for number in range(len(rules.numbers)):
        column = rules.numbers[number]
        if attributes[len(attributes) // 2 + column]:
            first = EVER * rules.marks + FIXED_MARKS + MARKS_A_NUMBER * number
            deviation = (attributes[column] - block[first + 1]) / math.exp(block[first + 2])
            block[rules.profile + rules.shares + number] = math.asinh(deviation)
