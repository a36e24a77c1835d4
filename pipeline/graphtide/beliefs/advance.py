"""The one sequential loop: everything that an event does to belief state, but for the aggregators."""

import math
from typing import NamedTuple

import numpy as np

from graphtide.beliefs import activity
from graphtide.beliefs.columns import Entities, Lasting
from graphtide.beliefs.counts import (
    EDGE,
    INTERACTED,
    Contact,
    cut_edge,
    lasting_row,
    link,
    note_change,
    set_label,
)
from graphtide.beliefs.frames import LOOK, Frame
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.readings import read
from graphtide.beliefs.rules import RECENT, SPANS, Rules
from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide_schemas.kinds import MICROSECONDS, Kind

ALL_PAIRS_UP_TO = 9
MIRROR_BITS = 63
_RING = (ALL_PAIRS_UP_TO - 1) // 2
_LABEL = int(Kind.LABEL)
_ADD_NODE = int(Kind.ADD_NODE)
_UPDATE_NODE = int(Kind.UPDATE_NODE)
_DELETE_NODE = int(Kind.DELETE_NODE)
_ADD_EDGE = int(Kind.ADD_EDGE)
_DELETE_EDGE = int(Kind.DELETE_EDGE)
_INTERACTION = int(Kind.INTERACTION)


class Notes(NamedTuple):
    """What the loop leaves for the aggregators, by member, and its working space."""

    described: np.ndarray  # its attributes changed
    attributes: np.ndarray  # as they then stood, missing ones carried forward
    elapsed: np.ndarray  # [2]: seconds since the last update of its lane, and of its attributes
    labels: np.ndarray  # its label columns, for the `paper` preset only
    recent: np.ndarray  # its place among the entity's recent interactions, or NONE
    gap: np.ndarray
    reading: np.ndarray  # its row of `readings`, or NONE if none is wanted
    hidden: np.ndarray  # a slot whose labels its reading leaves out, or NONE
    readings: np.ndarray
    scratch: tuple[np.ndarray, np.ndarray]


@kernel
def advance(
    rules: Rules, entities: Entities, lasting: Lasting, frame: Frame, shards: int, notes: Notes
) -> None:
    for row in range(len(frame.kind)):
        kind = frame.kind[row]
        first = frame.offsets[row]
        end = frame.offsets[row + 1]
        if first == end or frame.slot[first] == NONE:
            continue
        for member in range(first, first if kind == LOOK else end):
            entities.unsaved[frame.slot[member]] = True
            lasting.unsaved[entities.node[frame.slot[member]]] = True
        if kind in (_LABEL, _DELETE_NODE):
            set_label(rules, entities, lasting, frame.slot[first], frame.target[row], frame.label[row])
            if kind == _DELETE_NODE:
                _forget(entities, lasting, frame.slot[first])
        elif kind == _DELETE_EDGE:
            cut_edge(rules, entities, lasting, frame.slot[first], frame.slot[first + 1])
            cut_edge(rules, entities, lasting, frame.slot[first + 1], frame.slot[first])
        elif kind != LOOK:
            for member in range(first, end):
                _describe(rules, entities, lasting, frame, member, notes)
            if kind != _ADD_NODE and kind != _UPDATE_NODE:
                _meet(rules, entities, lasting, frame, row, shards, notes)
        for member in range(first, end):
            if notes.reading[member] != NONE:
                reading = notes.readings[notes.reading[member]]
                read(
                    rules, entities, lasting, frame.slot[member], notes.hidden[member], notes.scratch, reading
                )


@inner
def _lap(updated: np.ndarray, lane: int, time: int) -> float:
    """Seconds since `lane` was last updated, which is now. Times are kept odd, so that 0 means never."""
    elapsed = max((time | 1) - updated[lane], 0) / MICROSECONDS if updated[lane] else 0.0
    updated[lane] = time | 1
    return elapsed


@inlined
def _describe(
    rules: Rules, entities: Entities, lasting: Lasting, frame: Frame, member: int, notes: Notes
) -> None:
    row = frame.row[member]
    slot = frame.slot[member]
    width = frame.values.shape[1]
    whole = frame.kind[row] == _ADD_NODE or frame.kind[row] == _UPDATE_NODE
    for column in range(width):
        if frame.present[row, column] and (whole or rules.owns[frame.seat[member], column]):
            entities.attributes[slot, column] = frame.values[row, column]
            entities.attributes[slot, width + column] = 1
            notes.described[member] = True
    if notes.described[member]:
        notes.elapsed[member, 1] = _lap(entities.updated[slot], rules.lanes, frame.time[row])
        for column in range(2 * width):
            notes.attributes[member, column] = entities.attributes[slot, column]
    if not entities.transient[slot]:
        note_change(lasting, entities.node[slot])


@inlined
def _meet(
    rules: Rules, entities: Entities, lasting: Lasting, frame: Frame, row: int, shards: int, notes: Notes
) -> None:
    first = frame.offsets[row]
    end = frame.offsets[row + 1]
    time = frame.time[row]
    owners = 0
    for member in range(first, end):
        slot = frame.slot[member]
        seat = frame.seat[member]
        owners |= 1 << entities.digest[slot] % shards % MIRROR_BITS
        if seat != NONE:
            notes.elapsed[member, 0] = _lap(entities.updated[slot], rules.lane[seat], time)
        for column in range(notes.labels.shape[1]):
            notes.labels[member, column] = entities.labels[slot, column]
        if not entities.transient[slot]:
            notes.gap[member] = activity.age_to(rules, lasting, entities.node[slot], time)
        elif not entities.met[slot]:
            entities.met[slot] = time
    for member in range(first, end):
        novelty = _link_member(rules, entities, lasting, frame, member)
        own = lasting_row(entities, frame.slot[member])
        if own != NONE:
            lasting.mirrors[own] |= owners
            _record(rules, lasting, frame, member, own, novelty, notes)


@inlined
def _link_member(rules: Rules, entities: Entities, lasting: Lasting, frame: Frame, member: int) -> int:
    """Links a member to the others, and counts the new ones.

    In a crowd, only those alone in their role link to all. The rest link to those and to eight others.
    """
    row = frame.row[member]
    first = frame.offsets[row]
    leads = frame.leads[row]
    size = frame.offsets[row + 1] - first
    to_all = size - leads <= ALL_PAIRS_UP_TO or member - first < leads
    holds = INTERACTED if frame.kind[row] == _INTERACTION else EDGE * (frame.kind[row] == _ADD_EDGE)
    contact = Contact(frame.time[row], 1 / max(size - 1, 1), holds)
    new = 0
    for step in range(size if to_all else leads + ALL_PAIRS_UP_TO):
        other = step
        if not to_all and step >= leads:
            other = leads + (member - first - 2 * leads + step - _RING) % (size - leads)
        new += link(rules, entities, lasting, frame.slot[member], frame.slot[first + other], contact)
    return new


@inlined
def _record(
    rules: Rules, lasting: Lasting, frame: Frame, member: int, own: int, novelty: int, notes: Notes
) -> None:
    row = frame.row[member]
    place = lasting.meetings[own] % RECENT
    first = frame.offsets[row]
    size = frame.offsets[row + 1] - first
    lasting.meetings[own] += 1
    notes.recent[member] = place
    lasting.recent_times[own, place] = frame.time[row]
    lasting.recent_seats[own, place] = frame.seat[member] + 1
    lasting.recent_partners[own, place] = frame.slot[first + (member - first + 1) % size]
    marks = lasting.recent_marks[own, place]
    marks[activity.COUNT] = 1
    marks[activity.NOVELTY] = novelty
    marks[activity.SIZE] = math.log(size)
    marks[activity.GAP] = math.log(1 + notes.gap[member])
    angle = 2 * math.pi * (frame.believed_time[row] % activity.DAY) / activity.DAY
    sine = math.sin(angle)
    cosine = math.cos(angle)
    marks[activity.DAY_SINE] = sine
    marks[activity.DAY_COSINE] = cosine
    marks[activity.HALF_DAY_SINE] = 2 * sine * cosine
    marks[activity.HALF_DAY_COSINE] = cosine * cosine - sine * sine
    totals = lasting.activity[own]
    seat = frame.seat[member]
    activity.mark_attributes(rules, totals[activity.EVER], seat, frame.values[row], frame.present[row], marks)
    for span in range(SPANS):
        for mark in range(rules.marks):
            totals[span, mark] += marks[mark]
    activity.write_profile(rules, totals, lasting.clock[own] - lasting.born[own], lasting.profile[own])


@inner
def _forget(entities: Entities, lasting: Lasting, slot: int) -> None:
    """Leaves a deleted entity with no past. Links to it lapse with its life, whatever its degree."""
    entities.met[slot] = 0
    entities.updated[slot].fill(0)
    entities.attributes[slot].fill(0)
    entities.links[slot].fill(0)
    row = lasting_row(entities, slot)
    if row != NONE:
        lasting.life[row] += 1
        lasting.degree[row] = lasting.meetings[row] = lasting.mirrors[row] = lasting.summarised[row] = 0
        lasting.activity[row].fill(0)
        lasting.counts[row].fill(0)
        lasting.profile[row].fill(0)
        lasting.voters[row].fill(0)
