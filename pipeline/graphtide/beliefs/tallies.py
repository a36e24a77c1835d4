"""Label counts for what is no entity: a pair of an event's parties, or a category such as `country = BR`.

As with links, a tally is the sum of its labelled events' votes, so a vote can always be taken back.
"""

import math
from typing import Any

import numpy as np

from graphtide.beliefs.columns import Entities, Tallies
from graphtide.beliefs.counts import ROUNDING, add_vote
from graphtide.beliefs.layout import NONE, PARTY_PAIRS
from graphtide.beliefs.rules import Rules
from graphtide.compiled.kernels import inlined, inner
from graphtide.tables.pairs import find_pair, intern_pair

_PARTY_PAIRS = np.array(PARTY_PAIRS)


@inlined
def _key(rules: Rules, entities: Entities, slot: int, which: int) -> tuple[Any, Any, Any]:
    """Two nodes and a code, for one of a transient entity's tallies. All are 0 if it has no such tally."""
    if which >= rules.pairs:
        return 0, 0, np.int64(entities.categories[slot, which - rules.pairs])
    links = entities.links[slot]
    lives = entities.link_lives[slot]
    first = _PARTY_PAIRS[which, 0]
    second = _PARTY_PAIRS[which, 1]
    if not links[first] or not links[second]:
        return 0, 0, 0
    # A party that is deleted and comes back starts a new tally.
    return np.int64(links[first]), np.int64(links[second]), np.int64(lives[first]) + np.int64(lives[second])


@inner
def cast(rules: Rules, entities: Entities, tallies: Tallies, slot: int, sign: int) -> None:
    """Casts or takes back the votes of a labelled transient entity."""
    time = entities.met[slot]
    for which in range(rules.tallies):
        first, second, code = _key(rules, entities, slot, which)
        if not first and not code:
            continue
        row = intern_pair(tallies.keys, first, second, code)
        counts = tallies.counts[row]
        if not tallies.voters[row]:
            counts.fill(0)
            tallies.clock[row] = time
        elif time > tallies.clock[row]:
            _decay(rules.scales, counts, time - tallies.clock[row])
            tallies.clock[row] = time
        add_vote(rules.scales, counts, entities.labels[slot], float(sign), 1.0, tallies.clock[row] - time)
        tallies.voters[row] += sign
        tallies.unsaved[row] = True


@inner
def _decay(scales: np.ndarray, counts: np.ndarray, elapsed: int) -> None:
    for channel in range(len(scales)):
        kept = math.exp(-elapsed / scales[channel])
        for column in range(counts.shape[1]):
            counts[channel, column] *= kept


@inner
def read_tally(
    rules: Rules, entities: Entities, tallies: Tallies, slot: int, which: int, hidden: int, counts: np.ndarray
) -> None:
    """Fills zeroed `counts` with one of a transient entity's tallies, less its own vote and `hidden`'s."""
    key = _key(rules, entities, slot, which)
    row = find_pair(tallies.keys, key[0], key[1], key[2])
    if not tallies.voters[row]:
        return
    for channel in range(counts.shape[0]):
        for column in range(counts.shape[1]):
            counts[channel, column] = tallies.counts[row, channel, column]
    for voter in (slot, hidden):
        if voter != NONE and entities.transient[voter] and entities.labelled[voter]:
            for theirs in range(rules.tallies):
                if _key(rules, entities, voter, theirs) == key:
                    age = tallies.clock[row] - entities.met[voter]
                    add_vote(rules.scales, counts, entities.labels[voter], -1.0, 1.0, age)
    _decay(rules.scales, counts, max(entities.met[slot] - tallies.clock[row], 0))
    for channel in range(counts.shape[0]):
        for column in range(counts.shape[1]):
            counts[channel, column] *= abs(counts[channel, column]) > ROUNDING
