"""The evidence that needs no model: each participant's recent counts against its usual ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphtide.alerts.columns import (
    ALL_TIME,
    ATTRIBUTE_BYTES,
    BURST,
    COMPANY,
    COUNTS,
    EVENTS,
    FAN_OUT,
    KINDS_OF_EVIDENCE,
    NOVEL,
    NOVELTY,
    ODD,
    ODD_FAN_OUT,
    PARTIES,
    PARTY_BYTES,
    PROFILE,
    ROLE,
    SPANS,
    VOLUME,
    WINDOW_SECONDS,
)
from graphtide.alerts.reference import BINS
from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide.state.admission import Events
from graphtide_schemas.kinds import MICROSECONDS, Kind

NO_EVIDENCE = -1.0
NOBODY = -1
NUMBER, BOOLEAN, CATEGORY = range(3)

_DELETE_NODE = int(Kind.DELETE_NODE)
KNOTS_A_FOLD = 8.5  # on a reference's scale, which so reaches 1e8
_STEPS_A_NAT = 11.0  # in a profile's byte, which so reaches 1e10
_STEPS_A_DEVIATION = 24.0  # for an attribute, as long as it is small
_MIDDLE_BYTE = 128
_HOUR = WINDOW_SECONDS.index(3600)
_BASELINE_GROWTH = 4.0
_FREQUENCY_MEMORY = 1_000_000
_FIRST_ATTRIBUTE_BYTE = PARTIES * PARTY_BYTES


class Counters(NamedTuple):
    """By node."""

    alert_time: np.ndarray
    alert_events: np.ndarray
    alert_baseline: np.ndarray
    alert_novelty: np.ndarray
    alert_role: np.ndarray
    alert_other_roles: np.ndarray
    unsaved: np.ndarray


class Stream(NamedTuple):
    began: np.ndarray  # [1]
    counted: np.ndarray  # [1]
    traffic: np.ndarray  # [SPANS]


class Company(NamedTuple):
    company: np.ndarray  # [nodes, COMPANY]: the latest first
    meetings: np.ndarray  # with each


class AttributeColumns(NamedTuple):
    sort: np.ndarray  # NUMBER, BOOLEAN or CATEGORY
    byte: np.ndarray  # among a profile's ATTRIBUTE_BYTES
    frequencies: np.ndarray  # [2, columns]: the events that had it, and the share of those where it was 1


class Counted(NamedTuple):
    """What a batch's events were found to be. A position is a place in `Events.slots`."""

    evidence: np.ndarray  # [positions, EVIDENCE]: on a reference's scale, or NO_EVIDENCE
    counts: np.ndarray  # [positions, COUNTS, SPANS], the event included
    meetings: np.ndarray  # [positions]: with the counterpart that it has met least, the event included
    in_role: np.ndarray  # [positions]: a partner's events in this role, roughly, the event included
    newest: np.ndarray  # [positions]: that counterpart's position, or NOBODY
    age: np.ndarray  # [events]: of the stream, in seconds
    baseline: np.ndarray  # [events]: its anchor's events over all time, less its floods
    in_baseline: np.ndarray  # [events]: how much it added to that
    oddness: np.ndarray  # [events]: -log of how common its attributes are, whoever takes part
    oddest: np.ndarray  # [events]: the attribute column that adds most to that
    parties: np.ndarray  # [events, PARTIES]: positions, or NOBODY
    profile: np.ndarray  # [events, PROFILE]

    @classmethod
    def blank(cls, events: int, meetings: np.ndarray) -> "Counted":
        """`meetings` comes with each participant's with its anchor."""
        positions = len(meetings)
        return cls(
            evidence=np.empty((positions, KINDS_OF_EVIDENCE), np.float32),
            counts=np.empty((positions, len(COUNTS), len(SPANS)), np.float32),
            meetings=meetings,
            in_role=np.empty(positions, np.float32),
            newest=np.empty(positions, np.int64),
            age=np.empty(events),
            baseline=np.empty(events),
            in_baseline=np.empty(events),
            oddness=np.empty(events, np.float32),
            oddest=np.empty(events, np.int64),
            parties=np.empty((events, PARTIES), np.int64),
            profile=np.zeros((events, PROFILE), np.uint8),
        )


@inlined
def on_scale(value: float) -> Any:
    """A position for a value from 0 up, which is as fine as a tenth of the value."""
    return np.float32(KNOTS_A_FOLD) * math.log(np.float32(1 + value))


@inlined
def share_in_window(window: int, age: float) -> float:
    """At a steady rate since the stream began, this share of all of an entity's events would be in it."""
    windows = age / WINDOW_SECONDS[window]
    return -math.expm1(-windows) / windows if windows < 20 else 1 / windows


@kernel
def count(
    counters: Counters,
    company: Company,
    attributes: AttributeColumns,
    stream: Stream,
    events: Events,
    roles: np.ndarray,
    out: Counted,
    shares: np.ndarray,
) -> None:
    """Counts every event, and weighs those that this shard owns. `roles` has a hash for each position."""
    for event, time in enumerate(events.time):
        first = events.offsets[event]
        end = events.offsets[event + 1]
        if not stream.began[0]:
            stream.began[0] = time | 1
        out.age[event] = max(time - stream.began[0], 0) / MICROSECONDS + 1
        _read_attributes(attributes, events, event, out)
        _choose_parties(roles, first, end, out.parties[event])
        _find_newest(company, events.slots, first, end, out.parties[event], out)
        for position in range(first, end):
            novelty = 0.0 if out.newest[position] == NOBODY else 1 / out.meetings[position] ** 2
            node = events.slots[position]
            _fire(counters, node, position > first, time, novelty, out.oddness[event], out.counts[position])
            if position > first:
                out.in_role[position] = _count_role(counters, node, roles[position])
        for window in range(ALL_TIME):
            shares[window] = share_in_window(window, out.age[event])
        out.in_baseline[event] = _raise_baseline(counters, stream, events.slots[first], time, shares)
        out.baseline[event] = counters.alert_baseline[events.slots[first]]
        if events.owned[event]:
            for position in range(first, end):
                _weigh(out, event, position, position == first, shares, stream.traffic)
            _write_profile(out, event)
        if events.kind[event] == _DELETE_NODE:
            _forget(counters, company, events.slots[first])


@inlined
def _read_attributes(attributes: AttributeColumns, events: Events, event: int, out: Counted) -> None:
    profile = out.profile[event, _FIRST_ATTRIBUTE_BYTE:]
    for byte in range(ATTRIBUTE_BYTES):
        profile[byte] = _MIDDLE_BYTE
    frequencies = attributes.frequencies
    of_classes = 0.0
    squares = 0.0
    most = 0.0
    out.oddest[event] = 0
    for column, sort in enumerate(attributes.sort):
        if not events.present[event, column]:
            continue
        value = events.values[event, column]
        if sort == NUMBER:
            squares += value * value
            surprise = math.log(np.float32(1 + value * value))
        else:
            frequencies[0, column] = min(frequencies[0, column] + 1, _FREQUENCY_MEMORY)
            frequencies[1, column] += (value - frequencies[1, column]) / frequencies[0, column]
            if sort == CATEGORY and not value:
                continue
            surprise = -math.log(frequencies[1, column] if value else 1 - frequencies[1, column])
            of_classes += surprise
        if surprise > most:
            most = surprise
            out.oddest[event] = column
        steps = _STEPS_A_DEVIATION * math.copysign(math.log(np.float32(1 + abs(value))), value)
        profile[attributes.byte[column]] = min(max(profile[attributes.byte[column]] + steps, 0), 255)
    out.oddness[event] = of_classes + (math.log1p(squares) if squares else 0.0)


@inlined
def _choose_parties(roles: np.ndarray, first: int, end: int, parties: np.ndarray) -> None:
    """The anchor, then one participant from each other role, in an order that the roles alone decide."""
    parties[0] = first
    floor = -1
    for party in range(1, PARTIES):
        chosen = NOBODY
        for position in range(first + 1, end):
            if roles[position] > floor and (chosen == NOBODY or roles[position] < roles[chosen]):
                chosen = position
        parties[party] = chosen
        if chosen != NOBODY:
            floor = roles[chosen]


@inlined
def _find_newest(
    company: Company, nodes: np.ndarray, first: int, end: int, parties: np.ndarray, out: Counted
) -> None:
    out.newest[first] = NOBODY
    out.meetings[first] = 0
    for position in range(first + 1, end):
        out.newest[position] = first
        _offer(out, first, position, out.meetings[position])
    for party in range(2, PARTIES):
        one = parties[party]
        for other in parties[1 : party if one != NOBODY else 1]:
            # A hub's list soon loses an acquaintance, but the acquaintance's list keeps the hub.
            meetings = max(_meet(company, nodes[one], nodes[other]), _meet(company, nodes[other], nodes[one]))
            _offer(out, one, other, meetings)
            _offer(out, other, one, meetings)


@inlined
def _offer(out: Counted, position: int, counterpart: int, meetings: float) -> None:
    if out.newest[position] == NOBODY or meetings < out.meetings[position]:
        out.newest[position] = counterpart
        out.meetings[position] = meetings


@inner
def _meet(company: Company, node: int, other: int) -> int:
    """Moves `other` to the front of a node's company. Returns how often they have now met."""
    known = company.company[node]
    meetings = company.meetings[node]
    rank = 0
    while rank < COMPANY - 1 and known[rank] != other:
        rank += 1
    count = min(meetings[rank] + 1, 255) if known[rank] == other else 1
    for later in range(rank, 0, -1):
        known[later] = known[later - 1]
        meetings[later] = meetings[later - 1]
    known[0] = other
    meetings[0] = count
    return count


@inlined
def _fire(
    counters: Counters, node: int, is_other: bool, time: int, novelty: float, oddness: float, out: np.ndarray
) -> None:
    events = counters.alert_events[node]
    novel = counters.alert_novelty[node]
    elapsed = (time - counters.alert_time[node]) / MICROSECONDS
    for window in range(ALL_TIME if elapsed > 0 else 0):
        kept = _kept_after(elapsed, window)
        for side in range(2):
            events[side, window] = _faded(events[side, window], kept)
            novel[side, 0, window] = _faded(novel[side, 0, window], kept)
            novel[side, 1, window] = _faded(novel[side, 1, window], kept)
    counters.alert_time[node] = time
    counters.unsaved[node] = True
    side = int(is_other)
    for span in range(ALL_TIME + 1):
        events[side, span] += 1
        novel[side, 0, span] += novelty
        novel[side, 1, span] += novelty * oddness
        out[EVENTS, span] = events[side, span]
        out[NOVEL, span] = novel[side, 0, span]
        out[ODD, span] = novel[side, 1, span]


@inlined
def _count_role(counters: Counters, node: int, role: int) -> float:
    """A partner's first role is told apart from all its later ones, which count as one."""
    events = counters.alert_events[node, 1, ALL_TIME]
    if events == 1:
        counters.alert_role[node] = role
    if role == counters.alert_role[node]:
        return max(events - counters.alert_other_roles[node], 1.0)
    counters.alert_other_roles[node] += 1
    return counters.alert_other_roles[node]


@inlined
def _raise_baseline(counters: Counters, stream: Stream, anchor: int, time: int, shares: np.ndarray) -> float:
    """An anchor's usual rate follows its events, up to a few times what the stream's pace explains."""
    # An hour is so much of a young stream that nothing could stand out in it.
    window = _HOUR if 2 * _BASELINE_GROWTH * shares[_HOUR] < 1 else 0
    count = counters.alert_events[anchor, 0, window]
    baseline = counters.alert_baseline[anchor]
    # Squared, so that a flood cannot raise the pace that would excuse it.
    _note_traffic(stream, time, _counts_as(count, baseline * shares[window]) ** 2)
    rise = _counts_as(count, baseline * max(shares[window], _pace(stream.traffic, window, baseline)))
    counters.alert_baseline[anchor] += rise
    return rise


@inlined
def _pace(traffic: np.ndarray, window: int, baseline: float) -> float:
    """The share of the stream's traffic in a window. 0 for an anchor that is most of that traffic."""
    return traffic[window] / traffic[ALL_TIME] if 2 * baseline < traffic[ALL_TIME] else 0.0


@inlined
def _counts_as(count: float, usual: float) -> float:
    """What one of a window's events counts as: 1, unless they are far more than usual."""
    return min(_BASELINE_GROWTH * (usual + _BASELINE_GROWTH) / count, 1.0)


@inlined
def _note_traffic(stream: Stream, time: int, weight: float) -> None:
    elapsed = max(time - stream.counted[0], 0) / MICROSECONDS
    stream.counted[0] = time
    for window in range(ALL_TIME):
        stream.traffic[window] = stream.traffic[window] * _kept_after(elapsed, window) + weight
    stream.traffic[ALL_TIME] += weight


@inlined
def _kept_after(seconds: float, window: int) -> float:
    windows = seconds / WINDOW_SECONDS[window]
    return math.exp(-windows) if windows < 16 else 0.0


@inlined
def _faded(count: float, kept: float) -> float:
    return count * kept if count * kept > 1e-12 else 0.0  # denormal numbers are slow


@inlined
def _forget(counters: Counters, company: Company, node: int) -> None:
    counters.alert_events[node] = 0
    counters.alert_baseline[node] = 0
    counters.alert_novelty[node] = 0
    counters.alert_other_roles[node] = 0
    if len(company.company):
        company.company[node] = 0


@inlined
def geometric_rarity(count: float, usual: float) -> float:
    """-log P(at least `count`), if only the mean is known: the geometric law assumes nothing more."""
    if usual > 100:
        return count / (usual + 0.5)
    return count * math.log(np.float32(1 + 1 / (usual + 1e-12)))


@inlined
def poisson_rarity(count: float, usual: float) -> float:
    """The Poisson deviance of an excess, halved."""
    count = np.float64(count)
    return max(count * math.log(count / usual) - count + usual, 0.0) if count > usual else 0.0


@inlined
def _rarest_window(counts: np.ndarray, total: float, shares: np.ndarray) -> float:
    rarest = 0.0
    for window in range(ALL_TIME):
        rarest = max(rarest, geometric_rarity(counts[window], total * shares[window]))
    return on_scale(rarest)


@inlined
def _weigh(
    out: Counted, event: int, position: int, is_anchor: bool, shares: np.ndarray, traffic: np.ndarray
) -> None:
    evidence = out.evidence[position]
    counts = out.counts[position]
    for kind in range(KINDS_OF_EVIDENCE):
        evidence[kind] = NO_EVIDENCE
    seen = counts[EVENTS, ALL_TIME] if is_anchor else out.meetings[position]
    evidence[NOVELTY] = max(BINS - 2 - on_scale(seen - 1), 0.0)
    total = out.baseline[event] if is_anchor else counts[EVENTS, ALL_TIME]
    evidence[BURST] = _rarest_window(counts[EVENTS], total, shares)
    if is_anchor:
        volume = 0.0
        for window in range(ALL_TIME):
            # When everyone is busier, no one is flooding. Twice the rise, as `traffic` understates it.
            share = max(shares[window], 2 * _pace(traffic, window, total) - shares[window])
            volume = max(volume, poisson_rarity(counts[EVENTS, window], total * share))
        evidence[VOLUME] = on_scale(volume)
    else:
        evidence[ROLE] = on_scale(max(counts[EVENTS, ALL_TIME] / out.in_role[position] - 1, 0.0))
    if out.newest[position] != NOBODY:
        evidence[FAN_OUT] = _rarest_window(counts[NOVEL], counts[NOVEL, ALL_TIME], shares)
        if out.oddness[event] > 0:
            evidence[ODD_FAN_OUT] = _rarest_window(counts[ODD], counts[ODD, ALL_TIME], shares)


@inlined
def _write_profile(out: Counted, event: int) -> None:
    for party, position in enumerate(out.parties[event]):
        if position == NOBODY:
            break
        profile = out.profile[event, party * PARTY_BYTES :]
        for kind in range(ODD + 1):
            for span in range(ALL_TIME + 1):
                profile[kind * (ALL_TIME + 1) + span] = _as_byte(out.counts[position, kind, span])
        profile[PARTY_BYTES - 1] = _as_byte(out.meetings[position])


@inlined
def _as_byte(count: float) -> int:
    return min(int(_STEPS_A_NAT * math.log(np.float32(1 + count)) + 0.5), 255)
