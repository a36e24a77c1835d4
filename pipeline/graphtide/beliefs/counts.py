"""Links between counterparts, and the label counts that travel along them.

One rule holds after every event: an entity's counts are the sum of the votes of the labelled entities
that link to it. A vote depends only on the label and the link, so it can always be taken back.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from graphtide.beliefs.columns import Entities, Lasting
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.rules import CHANNELS, LINKS, VOTERS, Rules
from graphtide.compiled.kernels import inlined, inner

BY_CONTACTS = 3
BY_COUNTERPARTS = 4
ROUNDING = 1e-9  # all that can be left of a vote once it is taken back
# What holds a link: that the two have interacted, plus this much for each live edge between them.
INTERACTED = 1
EDGE = 2
_MOST_HOLDS = 2**15 - 1


@inlined
def lasting_row(entities: Entities, slot: int) -> Any:
    """The entity's row in Lasting, or NONE."""
    return NONE if entities.transient[slot] else np.int64(entities.node[slot])


@inlined
def link_count(entities: Entities, lasting: Lasting, slot: int) -> int:
    row = lasting_row(entities, slot)
    return entities.links.shape[1] if row == NONE else lasting.degree[row]


@inlined
def link_at(entities: Entities, lasting: Lasting, slot: int, position: int) -> tuple[Any, Any, Any]:
    """A link's far row, or NONE if it has lapsed; its weight; and its time."""
    row = lasting_row(entities, slot)
    if row == NONE:
        far = entities.links[slot, position]
        life = entities.link_lives[slot, position]
        weight = 1.0
        time = entities.met[slot]
    else:
        far = lasting.links[row, position]
        life = lasting.link_lives[row, position]
        weight = lasting.link_weights[row, position]
        time = lasting.link_times[row, position]
    return np.int64(far) if far and lasting.life[far] == life else NONE, weight, time


@inlined
def note_change(lasting: Lasting, row: int) -> None:
    lasting.unsaved[row] = True
    lasting.untold[row] = True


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
            note_change(lasting, row)


@inner
def set_label(
    rules: Rules, entities: Entities, lasting: Lasting, slot: int, target: int, label: float
) -> None:
    """Gives, changes or, with NaN, withdraws a label, on past counterparts too. NONE is every target."""
    links = link_count(entities, lasting, slot)
    labels = entities.labels[slot]
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, 0, links, -1.0)
    first, end = (0, len(labels)) if target == NONE else (rules.columns[target], rules.columns[target + 1])
    for column in range(first, end):
        labels[column] = 0
    if not math.isnan(label):
        column = first + 1 + (0 if rules.numeric[target] else int(label))
        labels[first] = 1
        labels[column] = label if rules.numeric[target] else 1.0
        for position in range(links):
            row = link_at(entities, lasting, slot, position)[0]
            if row != NONE:
                put_first(lasting.voters[row, column], VOTERS - 1, slot)
                lasting.unsaved[row] = True
    entities.labelled[slot] = False
    for column in range(len(labels)):
        entities.labelled[slot] |= labels[column] != 0
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, 0, links, 1.0)


@inner
def put_first(values: np.ndarray, position: int, value: Any) -> None:
    """Drops the entry at `position`."""
    while position:
        values[position] = values[position - 1]
        position -= 1
    values[0] = value


class Contact(NamedTuple):
    """What an event does to the links between its participants."""

    time: int
    weight: float
    holds: int  # INTERACTED, EDGE or 0


@inlined
def _position(lasting: Lasting, links: np.ndarray, lives: np.ndarray, count: int, far: int) -> int:
    """Where among the first `count` links the one to `far` is; `count` if there is none."""
    position = 0
    while position < count and not (links[position] == far and lives[position] == lasting.life[far]):
        position += 1
    return position


@inlined
def link(rules: Rules, entities: Entities, lasting: Lasting, slot: int, other: int, contact: Contact) -> bool:
    """Records that `slot` met `other`, and says whether they are new to each other."""
    far = lasting_row(entities, other)
    if far == NONE or slot == other:
        return False
    if entities.transient[slot]:
        return _link_transient(rules, entities, lasting, slot, far)
    row = entities.node[slot]
    count = lasting.degree[row]
    position = _position(lasting, lasting.links[row], lasting.link_lives[row], count, far)
    is_new = position == count
    weight = contact.weight + (0 if is_new else lasting.link_weights[row, position])
    holds = 0 if is_new else lasting.link_holds[row, position]
    holds = holds | INTERACTED if contact.holds == INTERACTED else min(holds + contact.holds, _MOST_HOLDS)
    position = min(position, LINKS - 1)  # if there is no room, the idlest link goes
    if position == count:
        lasting.degree[row] += 1
    elif entities.labelled[slot]:
        _send(rules, entities, lasting, slot, position, position + 1, -1.0)
    put_first(lasting.links[row], position, far)
    put_first(lasting.link_lives[row], position, lasting.life[far])
    put_first(lasting.link_holds[row], position, holds)
    put_first(lasting.link_times[row], position, contact.time)
    put_first(lasting.link_weights[row], position, weight)
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, 0, 1, 1.0)
    return is_new


@inlined
def _link_transient(rules: Rules, entities: Entities, lasting: Lasting, slot: int, far: int) -> bool:
    """It takes the first free place, if there is one."""
    links = entities.links[slot]
    if _position(lasting, links, entities.link_lives[slot], len(links), far) < len(links):
        return False
    for position in range(len(links)):
        if not links[position]:
            links[position] = far
            entities.link_lives[slot, position] = lasting.life[far]
            if entities.labelled[slot]:
                _send(rules, entities, lasting, slot, position, position + 1, 1.0)
            return True
    return False


@inner
def cut_edge(rules: Rules, entities: Entities, lasting: Lasting, slot: int, other: int) -> None:
    """An edge between the two is gone. So is `slot`'s link, with its vote, unless something else holds it."""
    far = lasting_row(entities, other)
    row = lasting_row(entities, slot)
    if far == NONE:
        return
    links = entities.links[slot] if row == NONE else lasting.links[row]
    lives = entities.link_lives[slot] if row == NONE else lasting.link_lives[row]
    count = link_count(entities, lasting, slot)
    position = _position(lasting, links, lives, count, far)
    if position == count:
        return
    if row != NONE:
        if lasting.link_holds[row, position] >= EDGE:
            lasting.link_holds[row, position] -= EDGE
        if lasting.link_holds[row, position]:
            return
    if entities.labelled[slot]:
        _send(rules, entities, lasting, slot, position, position + 1, -1.0)
    links[position] = 0
