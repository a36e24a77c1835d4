"""The parts of a reading that can be named as a reason: how to take each away, and how to say it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from graphtide.beliefs.activity import COUNT, EVER, RECENTLY
from graphtide.beliefs.context import INTENSITIES
from graphtide.beliefs.counts import BY_COUNTERPARTS
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.patterns import PATTERNS, STATISTICS
from graphtide.beliefs.readings import TOTAL_SCALE, first_tally_column, novelty_column
from graphtide.beliefs.rules import CHANNELS, FIXED_MARKS, MARKS_A_NUMBER
from graphtide.features.attributes import Encoding, Field
from graphtide.features.words import duration, rounded
from graphtide.tables.records import COUNTER_PARTS, DECAY_SECONDS
from graphtide_schemas.kinds import MICROSECONDS

_PATTERN_WORDS = {
    "fan_out": "paid {:.0f} others in a short time",
    "fan_in": "was paid by {:.0f} others in a short time",
    "alike_out": "paid about the same amount to {:.0f} more",
    "alike_in": "got about the same amount from {:.0f} more",
    "cycles_of_2": "sent money back and forth",
    "cycles_of_3": "closed a cycle of 3 transfers",
    "cycles_of_4": "closed a cycle of 4 transfers",
    "passed_on": "passed on about what it had just received",
    "took_passed_on": "received money that was being passed on",
    "chain": "is in a chain in which money was passed on {:.0f} times",
    "came_back": "saw money come back to where it began",
}


class Factor(NamedTuple):
    take_away: Callable[[np.ndarray], None]  # from each of some readings, in place
    words: Callable[[np.ndarray], str]  # for one reading


class _Block(NamedTuple):
    """The part of a reading about the entity itself, or about one type of its counterparts."""

    first: int
    role: str
    name: str
    is_one: bool  # it is about a single entity, so its counts are exact


class _Labels(NamedTuple):
    """Where a reading has label shares: in a block, or for a tally."""

    first: int
    place: str
    block: _Block | None = None


class Factors:
    """For one head."""

    def __init__(self, model: BeliefModel, head: int) -> None:
        self._layout = model.layout
        self._rules = model.rules
        self._head = model.layout.heads[head]
        self._estimator = model.estimators[head]
        self._risk_class = model.risk_class(self._head.target)
        self._type = self._layout.types[self._head.type]
        self._is_transient = self._layout.ontology.is_transient(self._type)
        self._attribute_columns = self._rules.owns.shape[1]
        self._usual = self._estimator.center.numpy()[len(self._estimator.center) - self._estimator.readings :]
        self._blocks = list(self._blocks_read())

    def of_attributes(self) -> Iterator[Factor]:
        for field, span in (self._layout.encoding or Encoding()).spans() if self._estimator.readings else ():
            yield Factor(
                partial(self._usual_attribute, field, span), partial(self._attribute_words, field, span)
            )

    def of_risk(self) -> Iterator[Factor]:
        """No two share a column."""
        yield from self.of_attributes()
        for block in self._blocks:
            labels = _Labels(block.first + self._rules.profile, f"at {block.name}", block)
            yield Factor(partial(self._no_labels, labels), partial(self._label_words, labels))
            yield Factor(partial(self._usual_activity, block), partial(self._activity_words, block))
            if self._rules.patterns:
                yield Factor(partial(self._usual_patterns, block), partial(self._pattern_words, block))
        for labels in self._tallies():
            yield Factor(partial(self._no_labels, labels), partial(self._label_words, labels))
        if self._estimator.context:
            yield Factor(self._no_context, self._context_words)

    def _tallies(self) -> Iterator[_Labels]:
        reads = self._layout.reads
        places = [
            *["between the same parties"] * reads.pairs,
            *(f"with this {each}" for each in reads.categories),
        ]
        for number, place in enumerate(places if self._is_transient else ()):
            yield _Labels(first_tally_column(self._rules) + number * self._rules.shares, place)

    def _blocks_read(self) -> Iterator[_Block]:
        if self._layout.preset != "full":
            return
        first = 2 * self._attribute_columns
        yield _Block(first, "past", f"this {self._type}", not self._is_transient)
        blocks = self._layout.blocks(self._type)
        for number, (entity_type, name) in enumerate(blocks, 1):
            parts = sum(each.type == entity_type for each in blocks)
            is_one = self._is_transient and self._most_at_once(entity_type) <= parts
            words = f"this {name}" if is_one else f"each {name} that it met"
            yield _Block(first + number * self._rules.block, name, words, is_one)

    def _most_at_once(self, entity_type: str) -> float:
        """How many of this type one interaction can have."""
        roles = [role for each in self._layout.ontology.interactions.values() for role in each.roles.values()]
        if any(role.many and role.type == entity_type for role in roles):
            return math.inf
        return max(Counter(seat.relation for seat in self._layout.seats if seat.type == entity_type).values())

    def _number(self, span: slice) -> int | None:
        """The attribute's place among those with running statistics."""
        places = np.flatnonzero(self._rules.numbers == span.start)
        return int(places[0]) if len(places) else None

    def _deviation_column(self, block: _Block, number: int) -> int:
        return block.first + self._rules.profile + self._rules.shares + number

    def _usual_attribute(self, field: Field, span: slice, readings: np.ndarray) -> None:
        given = readings[:, self._attribute_columns + span.start] > 0
        usual = np.zeros(field.width, np.float32)  # a number's mean
        if field.sort == "text":
            usual[0] = 1  # the commonest
        elif field.sort == "boolean":
            usual[0] = round(float(self._usual[span.start]))
        given &= (readings[:, span] != usual).any(axis=1)
        readings[given, span] = usual
        if (number := self._number(span)) is not None:
            for block in self._blocks:
                readings[given, self._deviation_column(block, number)] = 0
                columns = block.first + self._marks_of(number)
                readings[np.ix_(given, columns)] = self._usual[columns]

    def _marks_of(self, number: int) -> np.ndarray:
        """Where a profile has statistics of an event's own number. They include this event's value."""
        rules = self._rules
        if not self._is_transient:
            return np.zeros(0, np.int64)
        count = len(rules.numbers)
        seats = FIXED_MARKS + MARKS_A_NUMBER * count + (1 + count) * np.arange(rules.places)
        marks = np.append(
            FIXED_MARKS + MARKS_A_NUMBER * number + np.arange(MARKS_A_NUMBER), seats + 1 + number
        )
        return np.concatenate([span * rules.marks + marks for span in (RECENTLY, EVER)])

    def _attribute_words(self, field: Field, span: slice, reading: np.ndarray) -> str:
        if field.sort == "vector":
            return f"its {field.name}"
        if field.sort == "text" and reading[span][-1]:
            return f"{field.name} is none of its {len(field.categories)} commonest values"
        value = field.decode(reading[span].astype(np.float64))
        if not isinstance(value, float):
            return f"{field.name} is {str(value).lower() if field.sort == 'boolean' else value}"
        usual, whose = self._usual_number(field, span, reading)
        if value >= 2 * usual > 0:
            return f"{field.name} {value:.5g} is {rounded(value / usual)} times {whose} usual"
        return f"{field.name} is {value:.5g}, where {whose} usual is {usual:.3g}"

    def _usual_number(self, field: Field, span: slice, reading: np.ndarray) -> tuple[float, str]:
        """The earlier mean of the counterpart from whose habits it departs most, or else everyone's."""
        number = self._number(span)
        blocks = [block for block in self._blocks if block.is_one and self._is_transient]
        if number is not None and blocks:
            block = max(blocks, key=lambda each: abs(reading[self._deviation_column(each, number)]))
            ever = reading[block.first + EVER * self._rules.marks :]
            share, mean = ever[FIXED_MARKS + MARKS_A_NUMBER * number :][:2]
            count = round(share * math.expm1(ever[COUNT]))
            if count > 1:
                earlier = (mean * count - reading[span.start]) / (count - 1)
                return float(earlier) * field.scale[0] + field.center[0], f"{block.name}'s"
        return field.center[0], "the"

    def _label_columns(self, labels: _Labels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By channel, where a reading has the total, the share of the risk class, and that of the other."""
        first = labels.first + self._rules.columns[self._head.target]
        totals = first + self._rules.columns[-1] * np.arange(CHANNELS)
        risk_class = self._risk_class or 0
        return totals, totals + 1 + risk_class, totals + 2 - risk_class

    def _no_labels(self, labels: _Labels, readings: np.ndarray) -> None:
        """As if those of the risk class were withdrawn."""
        totals, risky, others = self._label_columns(labels)
        is_left = readings[:, others] > 1e-4
        is_changed = readings[:, risky] > 0
        left = np.log1p(np.expm1(readings[:, totals]) * readings[:, others]) * is_left
        readings[:, totals] = np.where(is_changed, left, readings[:, totals])
        readings[:, others] = np.where(is_changed, is_left, readings[:, others])
        readings[:, risky] = 0

    def _label_words(self, labels: _Labels, reading: np.ndarray) -> str:
        name = self._layout.targets[self._head.target][1].classes[self._risk_class or 0]
        totals, shares, _ = (reading[columns] for columns in self._label_columns(labels))
        share = shares[BY_COUNTERPARTS]
        latest = f", and {shares[0]:.0%} of the latest" if shares[0] > share + 0.05 else ""
        block = labels.block
        if block and not block.is_one:
            return f"{name} makes up {share:.0%} of the labels around {block.name}{latest}"
        spread = math.exp(reading[block.first + novelty_column(self._rules)]) if block else 1
        total = max(round(math.expm1(totals[BY_COUNTERPARTS]) / TOTAL_SCALE * spread), 1)
        count = max(round(share * total), 1)
        among = f" among {total:,}" if count < total else ""
        return f"{count:,} {name} label{'s' * (count > 1)}{among} {labels.place}{latest}"

    def _usual_activity(self, block: _Block, readings: np.ndarray) -> None:
        of_attributes = [
            mark for number in range(len(self._rules.numbers)) for mark in self._marks_of(number)
        ]
        columns = block.first + np.setdiff1d(np.arange(self._rules.profile), of_attributes)
        readings[:, columns] = self._usual[columns]

    def _activity_words(self, block: _Block, reading: np.ndarray) -> str:
        profile = reading[block.first :]
        recent, ever = (
            round(math.expm1(profile[span * self._rules.marks + COUNT])) for span in (RECENTLY, EVER)
        )
        if not ever:
            return f"it has no {block.role}"
        span = duration(self._rules.scales[1] / MICROSECONDS)
        return f"the activity of {block.name}: {recent:,} in about the last {span}, of {ever:,} events in all"

    def _pattern_columns(self, block: _Block) -> np.ndarray:
        """[PATTERNS, STATISTICS]"""
        end = block.first + self._rules.block
        return np.arange(end - self._rules.patterns, end).reshape(len(PATTERNS), len(STATISTICS))

    def _usual_patterns(self, block: _Block, readings: np.ndarray) -> None:
        columns = self._pattern_columns(block).ravel()
        readings[:, columns] = np.minimum(readings[:, columns], self._usual[columns])

    def _pattern_words(self, block: _Block, reading: np.ndarray) -> str:
        """The one that is furthest above its usual: in this event, or in a lasting entity's whole past."""
        columns = self._pattern_columns(block)[
            :, STATISTICS.index("latest" if self._is_transient else "most")
        ]
        scales = self._estimator.scale.numpy()[-len(self._usual) :]
        pattern = int(np.argmax((reading[columns] - self._usual[columns]) * scales[columns]))
        count = max(math.expm1(reading[columns[pattern]]), 1)
        return f"{block.name} {_PATTERN_WORDS[PATTERNS[pattern]].format(count)}"

    def _no_context(self, readings: np.ndarray) -> None:
        readings[:, self._rules.features :] = 0

    def _context_words(self, reading: np.ndarray) -> str:
        """Whether its parties had met, and the window in which the anchor was busiest."""
        reads = self._layout.reads
        counters = reading[self._rules.features + len(INTENSITIES) :].tolist()
        of_anchor = dict(zip(reads.of_anchor, counters, strict=False))
        of_partner = dict(zip(reads.of_partner, counters[len(reads.of_anchor) :], strict=False))
        met = round(of_partner.get("forward.events.total", 0))
        past = f"{met:,} earlier event{'s' * (met > 1)} between its parties" if met else "a first contact"
        counts = np.array([of_anchor[f"sent.{part}"] for part in COUNTER_PARTS[: len(DECAY_SECONDS)]])
        window = int(np.argmax(np.floor(counts + 0.5) / np.sqrt(DECAY_SECONDS)))
        if counts[window] < 0.5:
            return f"its timing: {past}, with nothing else lately from its sender"
        span = duration(DECAY_SECONDS[window])
        return f"its timing: {past}, after {round(counts[window]):,} from its sender in about {span}"
