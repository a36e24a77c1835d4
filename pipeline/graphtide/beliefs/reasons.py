"""Why a risk is high, in plain words, from the reading that the decision was made on.

A factor is a part of a reading: one attribute, or one type of counterpart's labels or activity. Its effect is
the mean of what taking it away, and what having it alone, does to the log odds. So two causes that would each
have sufficed are both named.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from graphtide.beliefs.activity import COUNT, EVER, RECENTLY
from graphtide.beliefs.counts import BY_COUNTERPARTS
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.readings import TOTAL_SCALE, novelty_column
from graphtide.beliefs.rules import CHANNELS, FIXED_MARKS, MARKS_A_NUMBER
from graphtide.features.attributes import Encoding, Field
from graphtide.features.words import duration, rounded
from graphtide_schemas.kinds import MICROSECONDS

_MOST_REASONS = 3
_LEAST_SHARE = 0.3  # of the main reason's effect
_ROWS_AT_ONCE = 8192
_NO_FACTOR = "the pattern of its interactions, with no one part standing out"


class Factor(NamedTuple):
    take_away: Callable[[np.ndarray], None]  # from each of some readings, in place
    words: Callable[[np.ndarray], str]  # for one reading


class _Block(NamedTuple):
    """The part of a reading about the entity itself, or about one type of its counterparts."""

    first: int
    name: str
    is_one: bool  # it is about a single entity, so its counts are exact


class Explainer:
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
        spans = (self._layout.encoding or Encoding()).spans() if self._estimator.readings else ()
        self.attributes = [
            Factor(partial(self._usual_attribute, field, span), partial(self._attribute_words, field, span))
            for field, span in spans
        ]
        self._factors = [*self.attributes]
        for block in self._blocks if self._risk_class is not None else ():
            self._factors.append(Factor(partial(self._no_labels, block), partial(self._label_words, block)))
            self._factors.append(
                Factor(partial(self._usual_activity, block), partial(self._activity_words, block))
            )

    def _blocks_read(self) -> Iterator[_Block]:
        if self._layout.preset != "full":
            return
        first = 2 * self._attribute_columns
        yield _Block(first, f"this {self._type}", not self._is_transient)
        for number, name in enumerate(self._layout.counterparts(self._type), 1):
            is_one = self._is_transient and self._comes_alone(name)
            words = f"this {name}" if is_one else f"each {name} that it met"
            yield _Block(first + number * self._rules.block, words, is_one)

    def _comes_alone(self, entity_type: str) -> bool:
        """Whether no interaction has two of this type."""
        relations = [seat.relation for seat in self._layout.seats if seat.type == entity_type]
        roles = [role for each in self._layout.ontology.interactions.values() for role in each.roles.values()]
        return len(set(relations)) == len(relations) and not any(
            role.many and role.type == entity_type for role in roles
        )

    def reasons(self, readings: np.ndarray) -> list[list[str]]:
        """For each reading, what raises its risk most, strongest first."""
        if not self._factors:
            return [[_NO_FACTOR] for _ in readings]
        found = []
        step = 1 + _ROWS_AT_ONCE // (2 * len(self._factors))
        for first in range(0, len(readings), step):
            some = readings[first : first + step]
            for reading, effects in zip(some, self._effects(some), strict=True):
                main = np.argsort(-effects, kind="stable")[:_MOST_REASONS]
                main = main[effects[main] > max(_LEAST_SHARE * effects[main[0]], 0)]
                found.append([self._factors[factor].words(reading) for factor in main] or [_NO_FACTOR])
        return found

    def _effects(self, readings: np.ndarray) -> np.ndarray:
        """[readings, factors]. Learned states mix every factor, so they are left blank throughout."""
        count = len(self._factors)
        without = np.repeat(readings[None], count, axis=0)
        for factor, some in zip(self._factors, without, strict=True):
            factor.take_away(some)
        changes = without - readings  # no two factors share a column
        none = readings + changes.sum(axis=0)
        variants = np.concatenate([readings[None], none[None], without, none - changes])
        flat = torch.from_numpy(variants.reshape(-1, readings.shape[1]))
        states = torch.zeros(len(flat), len(self._estimator.center) - self._estimator.readings)
        logits = self._estimator.outputs(states, flat).numpy().reshape(len(variants), len(readings), 2)
        odds = (logits[..., 1] - logits[..., 0]) * (1 if self._risk_class else -1)
        return ((odds[0] - odds[2 : 2 + count] + odds[2 + count :] - odds[1]) / 2).T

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
        readings[given, span] = usual
        if (number := self._number(span)) is not None:
            readings[:, [self._deviation_column(block, number) for block in self._blocks]] = 0
            for block in self._blocks:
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

    def _label_columns(self, block: _Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By channel, where a reading has the total, the share of the risk class, and that of the other."""
        first = block.first + self._rules.profile + self._rules.columns[self._head.target]
        totals = first + self._rules.columns[-1] * np.arange(CHANNELS)
        risk_class = self._risk_class or 0
        return totals, totals + 1 + risk_class, totals + 2 - risk_class

    def _no_labels(self, block: _Block, readings: np.ndarray) -> None:
        """As if those of the risk class were withdrawn."""
        totals, risky, others = self._label_columns(block)
        is_left = readings[:, others] > 1e-4
        is_changed = readings[:, risky] > 0
        left = np.log1p(np.expm1(readings[:, totals]) * readings[:, others]) * is_left
        readings[:, totals] = np.where(is_changed, left, readings[:, totals])
        readings[:, others] = np.where(is_changed, is_left, readings[:, others])
        readings[:, risky] = 0

    def _label_words(self, block: _Block, reading: np.ndarray) -> str:
        name = self._layout.targets[self._head.target][1].classes[self._risk_class or 0]
        totals, shares, _ = (reading[columns] for columns in self._label_columns(block))
        share = shares[BY_COUNTERPARTS]
        latest = f", and {shares[0]:.0%} of the latest" if shares[0] > share + 0.05 else ""
        if not block.is_one:
            return f"{name} makes up {share:.0%} of the labels around {block.name}{latest}"
        spread = math.exp(reading[block.first + novelty_column(self._rules)])
        total = max(round(math.expm1(totals[BY_COUNTERPARTS]) / TOTAL_SCALE * spread), 1)
        count = max(round(share * total), 1)
        among = f" among {total:,}" if count < total else ""
        return f"{count:,} {name} label{'s' * (count > 1)}{among} at {block.name}{latest}"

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
        span = duration(self._rules.scales[1] / MICROSECONDS)
        return f"the activity of {block.name}: {recent:,} in about the last {span}, of {ever:,} events in all"
