"""The one sequential loop: everything that an event does to belief state, but for the aggregators."""

import math
from typing import NamedTuple

import numpy as np

from graphtide.beliefs import activity
from graphtide.beliefs.columns import Entities, Lasting, Tables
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
from graphtide.beliefs.details import Turns, detail_of, new_detail
from graphtide.beliefs.frames import LOOK, Frame
from graphtide.beliefs.laundering import Transfer, forget_transfers, note_transfer
from graphtide.beliefs.layout import NONE
from graphtide.beliefs.readings import read
from graphtide.beliefs.rules import RECENT, SPANS, Rules
from graphtide.beliefs.tallies import cast
from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide_schemas.kinds import MICROSECONDS, Kind

ALL_PAIRS_UP_TO = 9
MIRROR_BITS = 63
_NEARLY_ZERO = 1e-20  # stands for a number of 0 where 0 means none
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

    detail: np.ndarray  # its row of Details
    is_fresh: np.ndarray  # it has just been given that row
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
    turns: Turns


@kernel
def advance(rules: Rules, tables: Tables, frame: Frame, shards: int, notes: Notes) -> None:
    for row in range(len(frame.kind)):
        first = frame.offsets[row]
        end = frame.offsets[row + 1]
        if first == end or frame.slot[first] == NONE:
            continue
        for member in range(first, end):
            notes.detail[member] = detail_of(tables.entities, tables.details, frame.slot[member])
        if frame.kind[row] != LOOK:
            # A row may change a labelled event's tallies, or its label, so it votes anew.
            _cast_votes(rules, tables, frame, row, -1)
            _apply(rules, tables, frame, row, shards, notes)
            _cast_votes(rules, tables, frame, row, 1)
        for member in range(first, end):
            if notes.reading[member] != NONE:
                reading = notes.readings[notes.reading[member]]
                read(rules, tables, frame.slot[member], notes.hidden[member], notes.scratch, reading)


@inlined
def _cast_votes(rules: Rules, tables: Tables, frame: Frame, row: int, sign: int) -> None:
    first = frame.offsets[row]
    for member in range(first, frame.offsets[row + 1] if rules.tallies else first):
        slot = frame.slot[member]
        if tables.entities.labelled[slot] and tables.entities.transient[slot]:
            is_repeat = False
            for earlier in range(first, member):
                is_repeat |= frame.slot[earlier] == slot
            if not is_repeat:
                cast(rules, tables.entities, tables.tallies, slot, sign)


@inlined
def _apply(rules: Rules, tables: Tables, frame: Frame, row: int, shards: int, notes: Notes) -> None:
    entities = tables.entities
    lasting = tables.lasting
    kind = frame.kind[row]
    first = frame.offsets[row]
    end = frame.offsets[row + 1]
    for member in range(first, end):
        entities.unsaved[frame.slot[member]] = True
        lasting.unsaved[entities.node[frame.slot[member]]] = True
    if kind in (_LABEL, _DELETE_NODE):
        set_label(rules, entities, lasting, frame.slot[first], frame.target[row], frame.label[row])
        if kind == _DELETE_NODE:
            _forget(tables, frame.slot[first], notes.detail[first])
    elif kind == _DELETE_EDGE:
        cut_edge(rules, entities, lasting, frame.slot[first], frame.slot[first + 1])
        cut_edge(rules, entities, lasting, frame.slot[first + 1], frame.slot[first])
    else:
        for member in range(first, end):
            _take_detail(tables, frame.slot[member], member, notes)
            _describe(rules, tables, frame, member, notes)
        if kind != _ADD_NODE and kind != _UPDATE_NODE:
            _meet(rules, tables, frame, row, shards, notes)
            if rules.patterns:
                _transfer(rules, tables, frame, row)


@inlined
def _take_detail(tables: Tables, slot: int, member: int, notes: Notes) -> None:
    detail = detail_of(tables.entities, tables.details, slot)
    if not detail:
        detail = new_detail(tables.entities, tables.details, notes.turns, slot)
        notes.is_fresh[member] = True
    notes.detail[member] = detail
    tables.details.unsaved[detail] = True


@inlined
def _transfer(rules: Rules, tables: Tables, frame: Frame, row: int) -> None:
    """A transfer is from the anchor to the one other party of its type, each alone in its role."""
    entities = tables.entities
    first = frame.offsets[row]
    end = first + frame.leads[row]
    anchor = NONE
    for member in range(first, end):
        anchor = member if frame.origin[member] == first else anchor
    if anchor == NONE:
        return
    sender = lasting_row(entities, frame.slot[anchor])
    receiver = NONE
    others = 0
    for member in range(first, end):
        if member != anchor and frame.type[member] == frame.type[anchor]:
            receiver = lasting_row(entities, frame.slot[member])
            others += 1
    if others == 1 and sender != receiver:
        centre, scale = rules.amount_units
        amount = (frame.values[row, rules.amount] * scale + centre) * frame.present[row, rules.amount]
        note_transfer(tables.transfers, Transfer(sender, receiver, frame.time[row], amount, rules.scales[2]))


@inner
def _lap(updated: np.ndarray, lane: int, time: int) -> float:
    """Seconds since `lane` was last updated, which is now. Times are kept odd, so that 0 means never."""
    elapsed = max((time | 1) - updated[lane], 0) / MICROSECONDS if updated[lane] else 0.0
    updated[lane] = time | 1
    return elapsed


@inlined
def _describe(rules: Rules, tables: Tables, frame: Frame, member: int, notes: Notes) -> None:
    entities = tables.entities
    row = frame.row[member]
    slot = frame.slot[member]
    attributes = tables.details.attributes[notes.detail[member]]
    width = frame.values.shape[1]
    whole = frame.kind[row] == _ADD_NODE or frame.kind[row] == _UPDATE_NODE
    for column in range(width):
        if frame.present[row, column] and (whole or rules.owns[frame.seat[member], column]):
            attributes[column] = frame.values[row, column]
            attributes[width + column] = 1
            notes.described[member] = True
    if notes.described[member]:
        updated = tables.details.updated[notes.detail[member]]
        notes.elapsed[member, 1] = _lap(updated, rules.lanes, frame.time[row])
        for column in range(2 * width):
            notes.attributes[member, column] = attributes[column]
    if not entities.transient[slot]:
        note_change(tables.lasting, entities.node[slot])
        return
    for number in range(entities.numbers.shape[1]):
        if attributes[width + rules.numbers[number]]:
            entities.numbers[slot, number] = attributes[rules.numbers[number]] or _NEARLY_ZERO
    for category in range(frame.categories.shape[1]):
        entities.categories[slot, category] = (
            frame.categories[row, category] or entities.categories[slot, category]
        )


@inlined
def _meet(rules: Rules, tables: Tables, frame: Frame, row: int, shards: int, notes: Notes) -> None:
    entities = tables.entities
    lasting = tables.lasting
    first = frame.offsets[row]
    end = frame.offsets[row + 1]
    time = frame.time[row]
    owners = 0
    for member in range(first, end):
        slot = frame.slot[member]
        seat = frame.seat[member]
        owners |= 1 << entities.digest[slot] % shards % MIRROR_BITS
        if seat != NONE:
            notes.elapsed[member, 0] = _lap(
                tables.details.updated[notes.detail[member]], rules.lane[seat], time
            )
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
def _forget(tables: Tables, slot: int, detail: int) -> None:
    """Leaves a deleted entity with no past. Links to it lapse with its life, whatever its degree."""
    entities = tables.entities
    lasting = tables.lasting
    tables.details.updated[detail].fill(0)
    tables.details.attributes[detail].fill(0)
    tables.details.unsaved[detail] = True
    entities.met[slot] = 0
    entities.numbers[slot].fill(0)
    entities.categories[slot].fill(0)
    entities.links[slot].fill(0)
    row = lasting_row(entities, slot)
    if row != NONE:
        lasting.life[row] += 1
        lasting.degree[row] = lasting.meetings[row] = lasting.mirrors[row] = lasting.summarised[row] = 0
        lasting.activity[row].fill(0)
        lasting.counts[row].fill(0)
        lasting.profile[row].fill(0)
        lasting.voters[row].fill(0)
        forget_transfers(tables.transfers, row)
