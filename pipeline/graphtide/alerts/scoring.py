"""From evidence to one score.

Each piece becomes its rarity among the stream's recent events, in that role. The rarest of each family are
added up, as in Fisher's test, and the score is the percentile of that sum. No piece has a weight.
"""

import math
from typing import NamedTuple

import numpy as np

from graphtide.alerts.columns import (
    ATTRIBUTES,
    BURST,
    EVIDENCE,
    FAN_OUT,
    FIRST_ROLE_ROW,
    IN_FORCE,
    JUDGED,
    KINDS_OF_EVIDENCE,
    LIKELIHOOD,
    ODD_FAN_OUT,
    PARTIES,
    PLAIN,
    PROFILE,
    ROLES,
    VOLUME,
    Kept,
)
from graphtide.alerts.counting import KNOTS_A_FOLD, NO_EVIDENCE, NOBODY, Counted, on_scale
from graphtide.alerts.floods import Buckets, weight_in_reference
from graphtide.alerts.judging import JUDGED_TAIL, Judge, judged, leaning_of
from graphtide.alerts.reference import References, Tail, lifted_rarity, note, rarity_of, steer
from graphtide.compiled.kernels import inlined, inner, kernel
from graphtide.state.admission import Events

# The family of each piece of evidence, about the anchor and about any other participant. The anchor is the
# one that acts, so its pieces count separately.
_FAMILIES = {
    "likelihood": ("likelihood", "likelihood"),
    "attributes": ("attributes", "attributes"),
    "novelty": ("new anchor", "new pair"),
    "role": ("new role", "new role"),
    "burst": ("burst", "fan-in"),
    "volume": ("burst", "burst"),
    "fan_out": ("fan-out", "fan-in"),
    "odd_fan_out": ("odd fan-out", "odd fan-in"),
}
_NAMES = tuple(dict.fromkeys(name for sides in _FAMILIES.values() for name in sides))
_FAMILY_OF = np.array([[_NAMES.index(_FAMILIES[kind][side]) for kind in EVIDENCE] for side in range(2)])
_ANCHOR_BURST = _NAMES.index("burst")
_ANCHOR_FIRST = 1.25  # another participant must stand out by this much more, for an alert to be about it

_RARE = math.log(1e6)
_KNOTS_A_NAT = 2.0  # of a log likelihood
_LIKELIEST = 15.0  # the log likelihood at the start of its scale
# A deviance or a squared error is a log likelihood however large it is, so it can raise an alert alone.
_TAIL_OF_LIKELIHOOD = Tail(KNOTS_A_FOLD, is_likelihood=True)
_TAIL_OF_OTHERS = Tail()
_TAIL_OF_SUM = Tail(24.0)
_SMALL_SUM = 4.0  # below it, the sum's scale is nearly even
_KEPT_AS_ALERT = -math.log(0.01)


class Surprises(NamedTuple):
    """The event model's negative log likelihoods, for the events that this shard owns."""

    row: np.ndarray  # [all events]: its row here
    offsets: np.ndarray  # [events + 1], into `partners`
    timing: np.ndarray  # of the anchor's rate, in this kind and relation
    partners: np.ndarray  # of each partner's share, or the edge's rate
    attributes: np.ndarray  # NaN if it has none


class Rings(NamedTuple):
    """The evidence that verdicts may name later. A flood goes to the alerts, and displaces nothing else."""

    events: Kept
    alerts: Kept
    cursors: np.ndarray  # [2]: the next row of each
    sizes: np.ndarray  # [2]: their filled rows
    caps: np.ndarray  # [2]: 0 keeps nothing


class Names(NamedTuple):
    events: np.ndarray  # [events]: their ids' hashes
    roles: np.ndarray  # [positions]: hashes
    entities: np.ndarray  # [positions]: digests
    known_roles: np.ndarray  # [ROLES]: those that have references, or 0


class Scores(NamedTuple):
    anomaly: np.ndarray  # [events that this shard owns]
    plain: np.ndarray  # the same without verdicts
    about: np.ndarray  # the place among its participants
    rarities: np.ndarray  # [positions, EVIDENCE]
    rows: np.ndarray  # [positions]: the first of its role's references
    families: np.ndarray  # working space

    @classmethod
    def blank(cls, events: int, positions: int) -> "Scores":
        return cls(
            anomaly=np.empty(events),
            plain=np.empty(events),
            about=np.empty(events, np.int32),
            rarities=np.zeros((positions, KINDS_OF_EVIDENCE), np.float32),
            rows=np.empty(positions, np.int64),
            families=np.empty(len(_NAMES)),
        )


@kernel
def score(
    references: References,
    buckets: Buckets,
    judge: Judge,
    rings: Rings,
    events: Events,
    names: Names,
    counted: Counted,
    surprises: Surprises,
    out: Scores,
    start: int,
    stop: int,
) -> None:
    """Scores the owned events from `start` to `stop`, each before the references learn of it."""
    for event in range(start, stop):
        if not events.owned[event]:
            continue
        index = surprises.row[event]
        first = events.offsets[event]
        end = events.offsets[event + 1]
        nodes = events.slots[first:end]
        time = events.time[event]
        age = counted.age[event]
        _place_surprises(surprises, index, counted.evidence[first:end])
        about = _find_rarities(references, names, counted.evidence, first, end, out)
        out.about[index] = events.members[about] - events.members[first]

        volume = out.rarities[first, VOLUME]
        tallies = references.tallies[PLAIN]
        position = _position_of_sum(out.families)
        rarity = lifted_rarity(references, PLAIN, position)
        weight = weight_in_reference(buckets, PLAIN, nodes, rarity, volume, time, age, tallies)
        # Buckets need high scores to fill. This holds even a flood that has lost them.
        weight = min(weight, counted.in_baseline[event])
        note(references, PLAIN, position, weight, _TAIL_OF_SUM)
        steer(references, PLAIN, rarity, weight)
        # Squared, or the trickle that a flood is allowed would blunt the very evidence that reveals it.
        _note_evidence(references, counted.evidence, first, end, weight * weight, out)
        out.plain[index] = _as_percentile(rarity)

        prior = math.log(1 + rarity)
        if judge.fit[IN_FORCE]:
            leaning = _leaning(judge, names, counted, event)
            position, most = judged(judge, counted.profile[event], prior, leaning)
            rarity = lifted_rarity(references, JUDGED, position)
            share = weight_in_reference(buckets, JUDGED, nodes, rarity, volume, time, age, tallies)
            share = min(share, weight, most)
            note(references, JUDGED, position, share, JUDGED_TAIL)
            steer(references, JUDGED, rarity, share)
        out.anomaly[index] = _as_percentile(rarity)

        is_flood = weight < 0.5
        if not is_flood:
            _keep(rings, rings.events, 0, names, counted, event, about, prior)
        if is_flood or rarity >= _KEPT_AS_ALERT:
            _keep(rings, rings.alerts, 1, names, counted, event, about, prior)


@inlined
def _position_of_sum(families: np.ndarray) -> float:
    """A family that an event lacks adds the mean rarity, 1, so that all kinds of event compare."""
    total = 0.0
    for rarest in families:
        total += 1.0 if rarest == NO_EVIDENCE else rarest
    return _TAIL_OF_SUM.knots_a_fold * math.log(1 + total / _SMALL_SUM)


@inlined
def _as_percentile(rarity: float) -> float:
    """Past _RARE it rises ever more slowly, so that it keeps ranking extremes and never rounds to 1."""
    if rarity > _RARE:
        rarity = 2 * _RARE - _RARE * _RARE / rarity
    return -math.expm1(-rarity)


@inlined
def _place_surprises(surprises: Surprises, index: int, evidence: np.ndarray) -> None:
    evidence[0, LIKELIHOOD] = _on_even_scale(surprises.timing[index])
    for partner in range(1, len(evidence)):
        evidence[partner, LIKELIHOOD] = _on_even_scale(
            surprises.partners[surprises.offsets[index] + partner - 1]
        )
    if surprises.attributes[index] >= 0:
        evidence[0, ATTRIBUTES] = on_scale(surprises.attributes[index])


@inlined
def _on_even_scale(surprise: float) -> float:
    return max(_KNOTS_A_NAT * (surprise + _LIKELIEST), 0.0)


@inlined
def _find_rarities(
    references: References, names: Names, evidence: np.ndarray, first: int, end: int, out: Scores
) -> int:
    """Fills `out.families`. Returns the position of the participant whose own activity is rarest."""
    for family in range(len(out.families)):
        out.families[family] = NO_EVIDENCE
    about = first
    most = 0.0
    for position in range(first, end):
        side = int(position > first)
        row = out.rows[position] = _first_row(names.known_roles, names.roles[position], side)
        activity = 0.0
        for kind in range(KINDS_OF_EVIDENCE):
            if evidence[position, kind] != NO_EVIDENCE:
                rarity = rarity_of(references, row + kind, evidence[position, kind])
                out.rarities[position, kind] = rarity
                family = _FAMILY_OF[side, kind]
                # An anchor's burst shows in its partners too, and must not count twice.
                explained = out.families[_ANCHOR_BURST] if side and kind == BURST else 0.0
                out.families[family] = max(out.families[family], rarity - explained, 0.0)
                if kind in (BURST, FAN_OUT, ODD_FAN_OUT):
                    # Among the very rare, the counts themselves decide, as they compare between roles.
                    activity += min(rarity, _KEPT_AS_ALERT) * evidence[position, kind]
        if activity > most:
            most = activity * (_ANCHOR_FIRST if side == 0 else 1)
            about = position
    return about


@inlined
def _first_row(known: np.ndarray, role: int, side: int) -> int:
    key = 2 * role + side + 1
    place = 0
    while place < ROLES - 2 and known[place] and known[place] != key:
        place += 1
    if place == ROLES - 2:
        place += side
    known[place] = key
    return FIRST_ROLE_ROW + place * KINDS_OF_EVIDENCE


@inlined
def _note_evidence(
    references: References, evidence: np.ndarray, first: int, end: int, weight: float, out: Scores
) -> None:
    for position in range(first, end):
        # A crowd counts for no more than a few participants.
        share = weight if position == first else weight * min((PARTIES - 1) / (end - first - 1), 1.0)
        for kind in range(KINDS_OF_EVIDENCE):
            if evidence[position, kind] != NO_EVIDENCE:
                tail = _TAIL_OF_LIKELIHOOD if kind in (ATTRIBUTES, VOLUME) else _TAIL_OF_OTHERS
                note(references, out.rows[position] + kind, evidence[position, kind], share, tail)


@inlined
def _leaning(judge: Judge, names: Names, counted: Counted, event: int) -> float:
    total = 0.0
    for position in counted.parties[event]:
        if position != NOBODY:
            total += leaning_of(judge, names.entities[position])
    return total


@inner
def _keep(
    rings: Rings, kept: Kept, ring: int, names: Names, counted: Counted, event: int, about: int, prior: float
) -> None:
    if not rings.caps[ring]:
        return
    row = rings.cursors[ring] if rings.cursors[ring] < rings.caps[ring] else 0
    rings.cursors[ring] = row + 1
    rings.sizes[ring] = max(rings.sizes[ring], row + 1)
    kept.event[row] = names.events[event]
    for party, position in enumerate(counted.parties[event]):
        kept.parties[row, party] = 0 if position == NOBODY else names.entities[position]
    kept.about[row] = names.entities[about]
    for byte in range(PROFILE):
        kept.profile[row, byte] = counted.profile[event, byte]
    kept.prior[row] = prior
    kept.unsaved[row] = True
