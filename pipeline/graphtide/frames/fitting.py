"""Trains a model on a frame, in one call."""

from typing import Any

from graphtide.config.ontology import Ontology
from graphtide.config.options import Preset
from graphtide.config.spans import Span
from graphtide.files.formats import Source
from graphtide.frames.conversion import is_one_for_each_row, names_column, noted_events, with_column
from graphtide.frames.threads import one_thread
from graphtide.model import Model
from graphtide.training import TrainingSettings, train
from graphtide_schemas.errors import GraphtideError


def fit(
    frame: Source,
    labels: Any = None,
    *,
    label_delay: Span | None = None,
    effort: float = 1.0,
    seed: int = 0,
    preset: Preset = "full",
    device: str = "cpu",
    ontology: Ontology | None = None,
    **columns: Any,
) -> Model:
    """A model of the events in a pandas or polars frame, or a file.

    `labels` is the name of a column, a series with a label for each row, or a frame or file of entities and
    their labels. `label_delay`, such as "7d", is how long after its event a label becomes known. `columns`
    are as for `read_events`, such as `time="paid_at"` or `roles=["card", "shop"]`. What they leave open is
    guessed, and `model.ontology` shows how.
    """
    if not effort > 0:
        raise GraphtideError(f"The effort must be above 0, not {effort}.")
    if is_one_for_each_row(labels):
        name = str(getattr(labels, "name", None) or "label")
        frame = with_column(frame, name, labels)
        labels = name
    if names_column(labels, frame):
        columns["label_column"] = labels
        labels = None
    events = noted_events(frame, ontology, labels, label_delay=label_delay, guess=True, **columns)
    with one_thread():
        return train(events, events.ontology, TrainingSettings(preset, seed, device, effort))
