"""Training from first event to finished model."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from graphtide.beliefs.training import belief_loss, train_beliefs
from graphtide.config.ontology import Ontology
from graphtide.config.options import Preset, Report
from graphtide.engine import Engine
from graphtide.events.design import KINDS, Design
from graphtide.events.network import Network
from graphtide.model import Model
from graphtide.state.admission import without_labels
from graphtide.state.snapshots import borrowed
from graphtide.training.blending import blend_forecasts
from graphtide.training.calibrating import calibrate
from graphtide.training.descent import BATCH, Descent, mean_losses, planned_steps
from graphtide.training.designing import fit_layout, fit_time_scales
from graphtide.training.examples import collect, most_examples
from graphtide.training.priming import prime
from graphtide.training.screening import fit_screening
from graphtide_schemas.columns import EventSource
from graphtide_schemas.errors import GraphtideError

WINDOW = 250_000  # the latest rows, which are learned from; earlier ones only build state
_VALIDATION_SHARE = 0.15
_SLICE = 8192
_SAMPLED_SLICES = 16
_PRIMING_SAMPLE = 8192


class TrainingError(GraphtideError):
    """The events cannot give a model."""


@dataclass(frozen=True)
class TrainingSettings:
    preset: Preset = "full"
    seed: int = 0
    device: str = "cpu"
    effort: float = 1.0  # scales the number of steps


def train(
    events: EventSource,
    ontology: Ontology | None = None,
    settings: TrainingSettings = TrainingSettings(),
    *,
    validation_from: int | None = None,
    progress: Report | None = None,
    start: Engine | None = None,
) -> Model:
    """Fit a model to `events`, stopping early on the rows from `validation_from` on, or the last 15%.

    With `start`, which is left as it is, the events follow on from its state and training from its weights.
    The result then keeps what that state has learned.
    """
    ontology = ontology or (start.model.ontology if start else Ontology())
    report = progress or (lambda stage, done, total: None)
    device = _device(settings.device)
    random = np.random.default_rng(settings.seed)
    if validation_from is None:
        validation_from = len(events) - int(_VALIDATION_SHARE * min(len(events), WINDOW))
    # However long validation is, most of the window goes to training.
    end = min(len(events), validation_from + WINDOW // 4)
    first = max(end - WINDOW, 0)
    training = without_labels(events.slice(first, validation_from - first))
    window = pa.concat_batches(
        [training, without_labels(events.slice(validation_from, end - validation_from))]
    )
    if not len(training):
        raise TrainingError("there are no events to learn from")

    network = _starting_network(events, first, training, ontology, settings, start)
    # There is no use in collecting more examples than the steps will take.
    limit = min(most_examples(len(window)), planned_steps(len(window), settings.effort) * BATCH)
    model = Model(network, ontology)
    with start.lent_to(model) if start else nullcontext(Engine(model)) as engine:
        for offset in range(0, first, _SLICE):
            engine.replay(without_labels(events.slice(offset, min(_SLICE, first - offset))), alerts=False)
            report("Replaying earlier events", min(offset + _SLICE, first), first)
        report("Training", 0, 1)
        lesson = collect(network, engine.state, window, len(training), random, limit)
    if not len(lesson.training):
        raise TrainingError("there are no events to learn from: each is impossible or in the start graph")

    sample = lesson.training[:: 1 + len(lesson.training) // _PRIMING_SAMPLE]
    prime(
        network,
        lesson.examples.take(sample),
        lesson.examples.kinds[lesson.training].bincount(minlength=KINDS),
    )
    network.to(device).requires_grad_(True)
    generator = torch.Generator().manual_seed(settings.seed)
    descent = Descent(network, lesson._replace(inputs=lesson.inputs.to(device)), settings.effort, generator)
    curve = descent.run(lambda done, total: report("Training", done, total))
    calibrate(network.cpu(), lesson, random)
    blend_forecasts(network, lesson)
    fit_screening(network, lesson)
    network.eval().requires_grad_(False)
    beliefs = None
    if start is None or start.beliefs is not None:
        beliefs = train_beliefs(
            events,
            ontology,
            preset=settings.preset,
            seed=settings.seed,
            effort=settings.effort,
            progress=report,
            start=start.beliefs if start else None,
            network=network,
        )
    return Model(network, ontology, curve + (beliefs.learning_curve if beliefs else []), beliefs)


def held_out_loss(
    start: Engine, events: pa.RecordBatch, seed: int = 0, targets: Collection[str] | None = None
) -> float:
    """The mean loss of an engine's model on events that follow on from its state, which is left as it is.

    Under one seed, all models meet the same negative samples. With `targets`, only those labels count.
    """
    network = start.model.network
    with borrowed(start.state):
        lesson = collect(network, start.state, without_labels(events), 0, np.random.default_rng(seed))
    of_events = mean_losses(network, network.embedder(lesson.inputs), lesson, lesson.validation)
    of_labels = (
        belief_loss(start.beliefs.model, start.beliefs, events, targets, network) if start.beliefs else None
    )
    return sum(of_events.values()) + (of_labels or 0.0)


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise TrainingError(f"cannot train on the device {name!r}: {str(error).splitlines()[0]}") from None


def _starting_network(
    events: EventSource,
    first: int,
    training: pa.RecordBatch,
    ontology: Ontology,
    settings: TrainingSettings,
    start: Engine | None,
) -> Network:
    if start is None:
        offsets = range(0, first, max(first // _SAMPLED_SLICES, _SLICE))
        earlier = [without_labels(events.slice(offset, min(_SLICE, first - offset))) for offset in offsets]
        layout = fit_layout(pa.concat_batches([*earlier, training]), training, ontology)
        design = Design.of(settings.preset, layout).from_seed(settings.seed)
        return Network.seeded(fit_time_scales(design, training), settings.seed)
    live = start.model
    network = Network.seeded(
        live.design if live.trained else fit_time_scales(live.design, training), settings.seed
    )
    network.load_state_dict(live.network.state_dict())
    return network
