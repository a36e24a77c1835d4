"""Links between counterparts, and the label counts that travel along them.

One rule holds after every event: an entity's counts are the sum of the votes of the labelled entities
that link to it. A vote depends only on the label and the link, so it can always be taken back.
"""

import math
from typing import Any

import numpy as np

from graphtide.beliefs.layout import NONE
from graphtide.beliefs.tables import CHANNELS, LINKS, VOTERS, Entities, Lasting, Rules
from graphtide.compiled.kernels import inlined, inner

ROW_BITS = 0xFFFFFFFF
BY_CONTACTS, BY_COUNTERPARTS = 3, 4


@inlined
def link_count(entities: Entities, lasting: Lasting, slot: int) -> int:
    row = entities.lasting[slot]
    return entities.links.shape[1] if row == NONE else lasting.degree[row]


@inlined
def link_at(entities: Entities, lasting: Lasting, slot: int, position: int) -> tuple[Any, Any, Any]:
    """A link's far row, or NONE if that entity is gone; its weight; and its time."""
    row = entities.lasting[slot]
    if row == NONE:
        reference, weight, time = entities.links[slot, position], 1.0, entities.met[slot]
    else:
        reference, time = lasting.links[row, position], lasting.link_times[row, position]
        weight = lasting.link_weights[row, position]
    alive = reference != 0 and lasting.life[reference & ROW_BITS] == reference >> 32
    return reference & ROW_BITS if alive else NONE, weight, time


@inner
def add_vote(
    scales: np.ndarray, counts: np.ndarray, labels: np.ndarray, sign: float, weight: float, age: int
) -> None:
    """Adds an entity's label columns to `counts`, over a link last used `age` ago."""
    for channel in range(CHANNELS):
        vote = sign * (weight if channel == BY_CONTACTS else 1.0)
        if channel < BY_CONTACTS and age > 0:
            vote *= math.exp(-age / scales[channel])
        for column in range(len(labels)):
            counts[channel, column] += vote * labels[column]


@inner
def _send(
    rules: Rules, entities: Entities, lasting: Lasting, voter: int, first: int, end: int, sign: float
) -> None:
    """Casts or takes back a labelled entity's vote over some of its links."""
    for position in range(first, end):
        row, weight, time = link_at(entities, lasting, voter, position)
        if row != NONE and not lasting.summarised[row]:
            add_vote(
                rules.scales,
                lasting.counts[row],
                entities.labels[voter],
                sign,
                weight,
                lasting.clock[row] - time,
            )
            lasting.dirty[row] = True


@inner
def set_label(
    rules: Rules, entities: Entities, lasting: Lasting, slot: int, target: int, label: float
) -> None:
    """Gives, changes or, with NaN, withdraws a label, on past counterparts too. NONE is every target."""
    links, labels = link_count(entities, lasting, slot), entities.labels[slot]
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, 0, links, -1.0)
    first, end = (0, len(labels)) if target == NONE else (rules.columns[target], rules.columns[target + 1])
    for column in range(first, end):
        labels[column] = 0
    if not math.isnan(label):
        column = first + 1 + (0 if rules.numeric[target] else int(label))
        labels[first], labels[column] = 1, label if rules.numeric[target] else 1.0
        for position in range(links):
            row = link_at(entities, lasting, slot, position)[0]
            if row != NONE:
                _put_first(lasting.voters[row, column], VOTERS - 1, slot + 1)
    entities.labelled[slot] = False
    for column in range(len(labels)):
        entities.labelled[slot] |= labels[column] != 0
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, 0, links, 1.0)


@inner
def _put_first(values: np.ndarray, position: int, value: Any) -> None:
    """Drops the entry at `position`."""
    while position:
        values[position] = values[position - 1]
        position -= 1
    values[0] = value


@inlined
def link(
    rules: Rules, entities: Entities, lasting: Lasting, slot: int, other: int, weight: float, time: int
) -> bool:
    """Records that `slot` met `other`, and says whether they are new to each other."""
    row, far = entities.lasting[slot], entities.lasting[other]
    if far == NONE or slot == other:
        return False
    links = entities.links[slot] if row == NONE else lasting.links[row]
    reference, position, count = far | lasting.life[far] << 32, 0, link_count(entities, lasting, slot)
    while position < count and links[position] != reference and (row != NONE or links[position]):
        position += 1
    new = position == count or links[position] != reference
    if row == NONE:
        if position == count or not new:
            return False
        links[position] = reference
    else:
        if not new:
            weight += lasting.link_weights[row, position]
        position = min(position, LINKS - 1)  # if there is no room, the idlest link goes
        if position == count:
            lasting.degree[row] += 1
        elif entities.labelled[slot]:
            _send(rules, entities, lasting, slot, position, position + 1, -1.0)
        _put_first(links, position, reference)
        _put_first(lasting.link_times[row], position, time)
        _put_first(lasting.link_weights[row], position, weight)
        position = 0
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, position, position + 1, 1.0)
    return new
