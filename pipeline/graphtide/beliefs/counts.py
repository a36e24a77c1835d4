"""Links between counterparts, and the label counts that travel along them.

One rule holds after every event: an entity's counts are the sum of the votes of the labelled entities
that link to it. A vote depends only on the label and the link, so it can always be taken back.
"""

import math
from typing import Any

import numpy as np

from graphtide.beliefs.layout import NONE
from graphtide.beliefs.tables import CHANNELS, LINKS, VOTERS, Entities, Lasting, Rules
from graphtide.graph.arrays import inner

ROW_BITS = 0xFFFFFFFF
BY_CONTACTS, BY_COUNTERPARTS = 3, 4


@inner
def followed(life: np.ndarray, reference: int) -> int:
    """The row that a reference names, or NONE if that entity is gone."""
    row = reference & ROW_BITS
    return row if reference and life[row] == reference >> 32 else NONE


@inner
def link_count(entities: Entities, lasting: Lasting, slot: int) -> int:
    row = entities.lasting[slot]
    return entities.links.shape[1] if row == NONE else lasting.degree[row]


@inner
def link_at(entities: Entities, lasting: Lasting, slot: int, position: int) -> tuple[Any, Any, Any]:
    """A link's far row or NONE, its weight and its time."""
    row = entities.lasting[slot]
    if row == NONE:
        return followed(lasting.life, entities.links[slot, position]), 1.0, entities.met[slot]
    far = followed(lasting.life, lasting.links[row, position])
    return far, np.float64(lasting.link_weights[row, position]), lasting.link_times[row, position]


@inner
def add_vote(
    rules: Rules, entities: Entities, counts: np.ndarray, voter: int, weight: float, age: int, sign: float
) -> None:
    """Adds `voter`'s labels, if it has any, to `counts`, over a link last used `age` ago."""
    for target in range(len(rules.numeric)):
        if entities.labelled[voter, target]:
            first, label = rules.columns[target], entities.labels[voter, target]
            column = first + 1 if rules.numeric[target] else first + 1 + int(label)
            for channel in range(CHANNELS):
                vote = sign * (weight if channel == BY_CONTACTS else 1.0)
                if channel < BY_CONTACTS:
                    vote *= math.exp(-max(age, 0) / rules.scales[channel])
                counts[channel, first] += vote
                counts[channel, column] += vote * label if rules.numeric[target] else vote


@inner
def _send(rules: Rules, entities: Entities, lasting: Lasting, voter: int, position: int, sign: float) -> None:
    row, weight, time = link_at(entities, lasting, voter, position)
    if row == NONE or lasting.summarised[row]:
        return
    add_vote(rules, entities, lasting.counts[row], voter, weight, lasting.clock[row] - time, sign)
    lasting.dirty[row] = True


@inner
def set_label(
    rules: Rules, entities: Entities, lasting: Lasting, slot: int, target: int, label: float
) -> None:
    """Gives, changes or, with NaN, withdraws a label, on past counterparts too."""
    links = link_count(entities, lasting, slot)
    if _has_label(entities, slot):
        for position in range(links):
            _send(rules, entities, lasting, slot, position, -1.0)
    given = not math.isnan(label)
    entities.labelled[slot, target] = given
    entities.labels[slot, target] = label if given else 0.0
    for position in range(links):
        _send(rules, entities, lasting, slot, position, 1.0)
        row, _, _ = link_at(entities, lasting, slot, position)
        if given and row != NONE:
            column = rules.columns[target] + 1 + (0 if rules.numeric[target] else int(label))
            for place in range(VOTERS - 1, 0, -1):
                lasting.voters[row, column, place] = lasting.voters[row, column, place - 1]
            lasting.voters[row, column, 0] = slot + 1


@inner
def _has_label(entities: Entities, slot: int) -> bool:
    found = False
    for target in range(entities.labelled.shape[1]):
        found |= entities.labelled[slot, target]
    return found


@inner
def link(
    rules: Rules, entities: Entities, lasting: Lasting, slot: int, other: int, weight: float, time: int
) -> bool:
    """Records that `slot` met `other`, and says whether they are new to each other."""
    row, far = entities.lasting[slot], entities.lasting[other]
    if far == NONE or slot == other:
        return False
    reference, labelled = far | lasting.life[far] << 32, _has_label(entities, slot)
    position = 0
    if row == NONE:
        while position < entities.links.shape[1] and entities.links[slot, position] != reference:
            if not entities.links[slot, position]:
                entities.links[slot, position] = reference
                if labelled:
                    _send(rules, entities, lasting, slot, position, 1.0)
                return True
            position += 1
        return False
    while position < lasting.degree[row] and lasting.links[row, position] != reference:
        position += 1
    new = position == lasting.degree[row]
    if not new:
        weight += lasting.link_weights[row, position]
    if position == LINKS:
        position -= 1  # the idlest link goes, and its vote with it
    if position == lasting.degree[row]:
        lasting.degree[row] += 1
    elif labelled:
        _send(rules, entities, lasting, slot, position, -1.0)
    while position:
        lasting.links[row, position] = lasting.links[row, position - 1]
        lasting.link_times[row, position] = lasting.link_times[row, position - 1]
        lasting.link_weights[row, position] = lasting.link_weights[row, position - 1]
        position -= 1
    lasting.links[row, 0], lasting.link_times[row, 0], lasting.link_weights[row, 0] = reference, time, weight
    if labelled:
        _send(rules, entities, lasting, slot, position, 1.0)
    return new
