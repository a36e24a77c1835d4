"""A belief model takes over a state: it declares its columns, and restates the facts in its own terms."""

import json
from itertools import pairwise

import numpy as np

from graphtide.beliefs import spare_numbers
from graphtide.beliefs.activity import COUNT, EVER, RECENTLY, write_profiles
from graphtide.beliefs.columns import (
    FOLLOWED,
    PREFIX,
    STREAM_COLUMNS,
    MarksBasis,
    detail_columns,
    entity_columns,
    node_columns,
    tally_columns,
)
from graphtide.beliefs.frames import Frame, label_values, positions
from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.rules import FIXED_MARKS, MARKS_A_NUMBER
from graphtide.beliefs.state import BeliefView
from graphtide.state.labels import NO_LABEL, UNNAMED, add_targets, only_targets, stored_targets
from graphtide.state.state import Changes, State
from graphtide_schemas.kinds import Kind


def take_over(model: BeliefModel, state: State) -> BeliefView:
    """The state's reader must already name the model's targets."""
    view = BeliefView(model, state)
    add_targets(state, [name for name, _ in model.layout.targets])
    state.declare(state.stream, [*STREAM_COLUMNS, spare_numbers.NAMES])
    shape = (model.layout, model.framer, model.rules)
    of_entities = state.declare(state.entities, entity_columns(*shape))
    state.declare(state.details, detail_columns(*shape, model.state_widths))
    of_tallies = state.declare(state.tallies, tally_columns(model.layout))
    of_nodes = state.declare(state.nodes, [*node_columns(*shape), spare_numbers.SUMS])
    has_missed_rows = state.stream[FOLLOWED.name][0] != state.total("rows")

    if has_missed_rows or PREFIX + "type" in of_entities:
        types = state.types_of(np.arange(state.entities.size))
        state.entities[PREFIX + "type"][:] = positions(types, model.framer.type_names)
    if PREFIX + "activity" in of_nodes:
        _restate_activity(view, MarksBasis.of(model.layout, model.framer), of_nodes)
    if (
        has_missed_rows
        or of_entities.keys() & {PREFIX + "labels", PREFIX + "links"}
        or PREFIX + "counts" in of_nodes
        or of_tallies
    ):
        recount(view)
    state.stream[FOLLOWED.name][:] = state.total("rows")
    return view


def recount(view: BeliefView) -> None:
    """Gives every label again, so that each entity's counts are the votes of those that link to it."""
    state = view.state
    state.begin_epoch()
    held = state.entities[PREFIX + "labels"].copy()
    for table, name in (
        (state.entities, "labels"),
        (state.entities, "labelled"),
        (state.nodes, "counts"),
        (state.nodes, "voters"),
        (state.nodes, "summarised"),
    ):
        table[PREFIX + name][:] = 0
    state.tallies.truncate(1)
    state.tallies.reindex()
    view.forget(np.flatnonzero(~state.entities["known"] & (state.entities["touched"] != 0)))
    for number, (first, end) in enumerate(pairwise(view.rules.columns)):
        slots, values = _given_labels(view, number, held[:, first:end])
        frame = Frame.of_one_kind(Kind.LABEL, slots)
        view.advance(frame._replace(target=np.full(len(slots), number), label=values))


def _given_labels(view: BeliefView, number: int, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entities that have a label for this target, and its value. `held` is what an earlier model had."""
    state = view.state
    name, target = view.layout.targets[number]
    texts = state.entities["label_text"]
    numbers = state.entities["label_number"]
    place = stored_targets(state).index(name)
    has_type = state.entities[PREFIX + "type"] == view.layout.types.index(target.entity)
    if UNNAMED in stored_targets(state) and only_targets(state).get(target.entity) == name:
        unnamed = stored_targets(state).index(UNNAMED)
        moved = has_type & (texts[:, unnamed] != NO_LABEL)
        for column in (texts, numbers):
            column[moved, place] = column[moved, unnamed]
            column[moved, unnamed] = 0
    slots = np.flatnonzero(has_type & (texts[:, place] != NO_LABEL))
    values = label_values(target, texts[slots, place], numbers[slots, place])
    # A label that fits no class changes nothing, so the one before it stands.
    earlier = held[slots, 1:]
    standing = np.where(
        earlier.any(axis=1), earlier.argmax(axis=1) if target.classes else earlier[:, 0], np.nan
    )
    values = np.where(np.isnan(values), standing, values).astype(np.float32)
    return slots[~np.isnan(values)], values[~np.isnan(values)]


def _restate_activity(view: BeliefView, basis: MarksBasis, changes: Changes) -> None:
    nodes = view.state.nodes
    column, activity = changes[PREFIX + "activity"]
    _, recent_marks = changes[PREFIX + "recent_marks"]
    earlier = MarksBasis(*json.loads(column.basis))
    is_active = activity[:, EVER, COUNT] > 0
    types = view.state.types_of(nodes["entity"]).dictionary_encode()
    for code, name in enumerate(types.dictionary.to_pylist()):
        rows = np.flatnonzero(is_active & (types.indices.to_numpy() == code))
        conversion = _conversion(earlier, basis, name, (activity.shape[-1], view.rules.marks))
        nodes[PREFIX + "activity"][rows] = activity[rows] @ conversion
        nodes[PREFIX + "recent_marks"][rows] = recent_marks[rows] @ conversion

    # At a steady rate, a decayed sum is in proportion to the time that it covers.
    ages = nodes[PREFIX + "clock"] - nodes[PREFIX + "born"]
    before, after = (-each.scales[1] * np.expm1(-(ages + 1) / each.scales[1]) for each in (earlier, basis))
    nodes[PREFIX + "activity"][:, RECENTLY] *= (after / before)[:, None]
    _start_new_numbers(view, earlier, basis)
    write_profiles(view.rules, nodes[PREFIX + "activity"], ages, nodes[PREFIX + "profile"])


def _start_new_numbers(view: BeliefView, earlier: MarksBasis, basis: MarksBasis) -> None:
    """From their spare statistics, as if each entity's interactions had all been alike."""
    activity = view.state.nodes[PREFIX + "activity"]
    old_names = {name for name, _, _ in earlier.numbers}
    seats = (
        FIXED_MARKS
        + MARKS_A_NUMBER * len(basis.numbers)
        + (1 + len(basis.numbers)) * np.arange(view.rules.places)
    )
    for number, (name, centre, scale) in enumerate(basis.numbers):
        if name in old_names:
            continue
        nodes, mean, square = spare_numbers.spare_moments(
            view.state, view.framer.columns[view.rules.numbers[number]]
        )
        standard = (mean - centre) / scale
        standard_square = (square - 2 * centre * mean + centre**2) / scale**2
        usual = np.ones(
            len(nodes)
        )  # it was given every time, and surprised as much as a value does on average
        marks = np.column_stack([usual, standard, standard_square, usual])
        first = FIXED_MARKS + MARKS_A_NUMBER * number
        activity[nodes, :, first : first + MARKS_A_NUMBER] = activity[nodes, :, COUNT, None] * marks[:, None]
        for seat in seats:
            activity[nodes, :, seat + 1 + number] = activity[nodes, :, seat] * standard[:, None]


def _conversion(
    earlier: MarksBasis, basis: MarksBasis, entity_type: str, shape: tuple[int, int]
) -> np.ndarray:
    """The matrix that takes one type's marks from the earlier numbers, units and seats to these."""
    matrix = np.zeros(shape)
    matrix[:FIXED_MARKS, :FIXED_MARKS] = np.eye(FIXED_MARKS)
    old_seats = _seat_marks(earlier, entity_type)
    seats = [
        (old_seats[name], mark) for name, mark in _seat_marks(basis, entity_type).items() if name in old_seats
    ]
    for old_seat, seat in seats:
        matrix[old_seat, seat] = 1
    old_names = [name for name, _, _ in earlier.numbers]
    for number, (name, centre, scale) in enumerate(basis.numbers):
        if name not in old_names:
            continue
        old_number = old_names.index(name)
        _, old_centre, old_scale = earlier.numbers[old_number]
        factor = old_scale / scale
        shift = (old_centre - centre) / scale
        old = FIXED_MARKS + MARKS_A_NUMBER * old_number
        new = FIXED_MARKS + MARKS_A_NUMBER * number
        matrix[old : old + MARKS_A_NUMBER, new : new + MARKS_A_NUMBER] = np.array(
            [
                # to: count, sum, sum of squares, surprise
                [1, shift, shift**2, 0],
                [0, factor, 2 * factor * shift, 0],
                [0, 0, factor**2, 0],
                [0, 0, 0, 1],
            ]
        )
        for old_seat, seat in seats:
            matrix[old_seat, seat + 1 + number] = shift
            matrix[old_seat + 1 + old_number, seat + 1 + number] = factor
    return matrix


def _seat_marks(basis: MarksBasis, entity_type: str) -> dict[str, int]:
    """Where each of a type's seats has its count, which its numbers follow."""
    first = FIXED_MARKS + MARKS_A_NUMBER * len(basis.numbers)
    seats = basis.seats.get(entity_type, [])
    return {name: first + place * (1 + len(basis.numbers)) for place, name in enumerate(seats)}
