"""Names for the columns of a reading, as `readings` and `activity` lay them out."""

from collections.abc import Iterator

from graphtide.beliefs.model import BeliefModel
from graphtide.beliefs.patterns import PATTERN_FEATURES
from graphtide.beliefs.readings import first_tally_column

_FIXED_MARKS = (
    *("log_events", "novelty", "log_parties", "log_gap"),
    *("day.sine", "day.cosine", "half_day.sine", "half_day.cosine"),
)
_NUMBER_MARKS = ("present", "mean", "log_deviation", "surprise")
_CHANNELS = ("short", "medium", "long", "by_contacts", "by_counterparts")


def reading_names(model: BeliefModel, entity_type: str) -> list[str | None]:
    """None for a column that says nothing of this type, or repeats its event's own attributes."""
    layout = model.layout
    attributes = model.framer.column_names
    is_lasting = not layout.ontology.is_transient(entity_type)
    own = [*attributes, *(f"{name}.present" for name in attributes), *_profile(model)]
    names = [name if is_lasting else None for name in own]
    patterns = PATTERN_FEATURES[: model.rules.patterns]
    names += [*_shares(model), *[None] * len(model.rules.numbers)]
    names += [name if is_lasting else None for name in patterns]
    block = [*_profile(model), *_shares(model), *(f"{name}.deviation" for name in _numbers(model)), *patterns]
    names += [f"{other.name}.{name}" for other in layout.blocks(entity_type) for name in block]
    assert len(block) == model.rules.block, "a reading's layout has changed"
    names += [None] * (first_tally_column(model.rules) - len(names))
    tallies = [*(f"pair_{number}" for number in range(layout.reads.pairs)), *layout.reads.categories]
    return names + [None if is_lasting else f"{tally}.{name}" for tally in tallies for name in _shares(model)]


def _numbers(model: BeliefModel) -> list[str]:
    framer = model.framer
    return [framer.columns[column] or framer.column_names[column] for column in framer.numbers]


def _profile(model: BeliefModel) -> Iterator[str]:
    numbers = _numbers(model)
    for span in ("recently", "ever"):
        yield from (f"{span}.{mark}" for mark in _FIXED_MARKS)
        yield from (f"{span}.{number}.{mark}" for number in numbers for mark in _NUMBER_MARKS)
        for place in range(model.rules.places):
            yield f"{span}.in_role_{place}.share"
            yield from (f"{span}.in_role_{place}.{number}.mean" for number in numbers)
    yield from ("log_counterparts", "log_age")


def _shares(model: BeliefModel) -> Iterator[str]:
    for channel in _CHANNELS:
        for name, target in model.layout.targets:
            yield f"{name}.{channel}.log_labels"
            yield from (f"{name}.{channel}.share_of_{each}" for each in target.classes)
            if not target.classes:
                yield f"{name}.{channel}.mean"
