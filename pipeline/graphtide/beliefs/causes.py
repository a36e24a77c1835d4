"""The belief query: the current value, and how much each cause moved it.

A cause's score is the belief less what it would be without that label or that interaction.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from graphtide.beliefs.activity import write_profiles
from graphtide.beliefs.factors import Factors
from graphtide.beliefs.layout import ANY, NONE
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.rules import RECENT
from graphtide.beliefs.state import BeliefView
from graphtide.features.graph import STRANGER
from graphtide.tables.arrow import entity_of, name_of
from graphtide.tables.names import ABSENT
from graphtide_schemas.queries import Answer, Query, Question, Ranked

_MAX_LABELLED = 256
_NEGLIGIBLE = 1e-6


class _Inputs(NamedTuple):
    states: np.ndarray
    reading: np.ndarray


@torch.no_grad()
def answer_belief(model: BeliefModel, view: BeliefView, query: Query) -> Answer:
    answer = Answer(query.query_id, Question.BELIEF, "")
    layout = model.layout
    if len(query.entities) != 1:
        return replace(answer, error=f"a belief query names one entity, not {len(query.entities)}")
    entity = query.entities[0]
    offered = [(layout.targets[head.target][0], layout.types[head.type]) for head in layout.heads]
    fitting = [name == (query.relation or name) and of == entity.type for name, of in offered]
    if not any(fitting):
        listed = ", ".join(f"{name!r} of {of!r}" for name, of in offered)
        return replace(
            answer, error=f"the model has no such belief for the type {entity.type!r}; it has {listed}"
        )
    estimator = model.estimators[fitting.index(True)]
    head = layout.heads[fitting.index(True)]
    slot = int(view.state.names.find([name_of(entity)])[0])
    known = slot != ABSENT and view.state.entities["known"][slot]
    actual = _inputs(model, view, slot if known else STRANGER)
    is_partial = known and view.entities.met[slot] != 0 and not view.details_of(np.array([slot]))[0]
    causes = []
    if known and query.top:
        attributes = _attributes(Factors(model, fitting.index(True)), actual)
        causes = [*attributes, *_labels(view, slot, actual), *_interactions(view, slot, actual)]
    stacked = (np.stack(part) for part in zip(actual, *(inputs for _, inputs in causes), strict=True))
    outputs = estimator(*map(torch.from_numpy, stacked)).numpy()
    best = int(outputs[0].argmax())
    effects = (outputs[0, best] - outputs[1:, best]).tolist()
    scored = [replace(cause, score=effect) for (cause, _), effect in zip(causes, effects, strict=True)]
    scored.sort(key=lambda cause: -abs(cause.score))
    classes = zip(outputs[0].tolist(), layout.targets[head.target][1].classes, strict=False)
    return replace(
        answer,
        value=float(outputs[0, best]),
        ranked=tuple(Ranked(value, name=name) for value, name in sorted(classes, key=lambda each: -each[0])),
        causes=tuple(cause for cause in scored[: query.top] if abs(cause.score) > _NEGLIGIBLE),
        attributes=dict(_own_labels(view, slot)) if known else {},
        flags=("unknown_entity",) * (not known)
        + ("warming_up",) * (not estimator.trained)
        + ("partial",) * bool(is_partial),
    )


def _inputs(model: BeliefModel, view: BeliefView, slot: int) -> _Inputs:
    states = model.stored_states(*view.learned_states(np.array([slot])))
    return _Inputs(states[0].numpy(), view.read(np.array([slot]))[0])


def _linked(view: BeliefView, slot: int) -> np.ndarray:
    """The rows of the entities that `slot` links to, the latest first."""
    row = view.lasting_row(slot)
    if row == NONE:
        links = view.entities.links[slot]
        lives = view.entities.link_lives[slot]
    else:
        links = view.lasting.links[row, : view.lasting.degree[row]]
        lives = view.lasting.link_lives[row, : len(links)]
    return links[(links != 0) & (view.lasting.life[links] == lives)]


def _attributes(factors: Factors, actual: _Inputs) -> Iterator[tuple[Ranked, _Inputs]]:
    """Its own attributes, each with the inputs that a usual value would give."""
    for factor in factors.of_attributes():
        reading = actual.reading.copy()
        factor.take_away(reading[None])
        if not np.array_equal(reading, actual.reading):
            yield Ranked(0.0, name=factor.words(actual.reading)), actual._replace(reading=reading)


def _labels(view: BeliefView, slot: int, actual: _Inputs) -> Iterator[tuple[Ranked, _Inputs]]:
    """Labelled counterparts, then theirs, each with the inputs that its label's absence would give."""
    entities = view.entities
    lasting = view.lasting
    own = view.lasting_row(slot)
    routes: dict[int, tuple[int, ...]] = {}
    for row in [*([] if own == NONE else [own]), *_linked(view, slot)]:
        through = int(lasting.entity[row])
        voters = np.append(
            lasting.voters[row][lasting.voters[row] > 0], lasting.entity[_linked(view, through)]
        )
        if own == NONE:
            routes[through] = ()
        for voter in voters.tolist():
            routes.setdefault(voter, () if row == own else (through,))
    labelled = [voter for voter in routes if voter != slot and entities.labelled[voter]]
    labelled = labelled[:_MAX_LABELLED]
    readings = view.read(np.full(len(labelled), slot), hidden=np.array(labelled))
    for voter, reading in zip(labelled, readings, strict=True):
        named = tuple(entity_of(view.state.names[each]) for each in (voter, *routes[voter]))
        cause = Ranked(
            0.0, named, f"labelled {', '.join(_in_words(*each) for each in _own_labels(view, voter))}"
        )
        yield cause, actual._replace(reading=reading)


def _own_labels(view: BeliefView, slot: int) -> Iterator[tuple[str, str | float]]:
    """Each target for which it has a label, with the class or the number."""
    columns = np.split(view.entities.labels[slot], view.rules.columns[1:-1])
    for (name, target), (given, *values) in zip(view.layout.targets, columns, strict=True):
        if given:
            yield name, target.classes[np.argmax(values)] if target.classes else float(values[0])


def _in_words(target: str, value: str | float) -> str:
    return f"{target} = {value}" if isinstance(value, str) else f"{target} = {value:g}"


def _interactions(view: BeliefView, slot: int, actual: _Inputs) -> Iterator[tuple[Ranked, _Inputs]]:
    """Recent interactions, each with the inputs less what it added to the state and the statistics."""
    rules = view.rules
    lasting = view.lasting
    width = view.layout.width
    row = view.lasting_row(slot)
    if row == NONE:
        if len(met := lasting.entity[_linked(view, slot)]):
            states = np.where(np.arange(len(actual.states)) < width, actual.states, 0)
            yield _meeting(view, "", view.entities.met[slot], met.tolist()), actual._replace(states=states)
        return
    for place in range(min(lasting.meetings[row], RECENT)):
        time = int(lasting.recent_times[row, place])
        seat = int(lasting.recent_seats[row, place]) - 1
        other = int(lasting.recent_partners[row, place])
        states = actual.states.copy()
        reading = actual.reading.copy()
        if seat != NONE and view.layout.hops:
            states[(1 + rules.lane[seat]) * width :][:width] -= lasting.recent_moves[row, place]
        kept = np.array([[np.exp(-max(lasting.clock[row] - time, 0) / rules.scales[1])], [1.0]])
        activity = lasting.activity[row] - kept * lasting.recent_marks[row, place]
        age = lasting.clock[[row]] - lasting.born[[row]]
        profile = reading[view.details.attributes.shape[1] :][: rules.profile]
        write_profiles(rules, activity[None], age, profile[None])
        relation = "" if seat == NONE else view.layout.seats[seat].relation
        yield _meeting(view, relation, time, [other] if other else []), _Inputs(states, reading)


def _meeting(view: BeliefView, relation: str, time: int, others: list[int]) -> Ranked:
    when = np.datetime_as_string(np.datetime64(int(time) - view.state.clock.skew, "us"), "s", timezone="UTC")
    name = "interaction" if relation in ("", ANY) else relation
    return Ranked(0.0, tuple(entity_of(view.state.names[other]) for other in others), f"{name} at {when}")
