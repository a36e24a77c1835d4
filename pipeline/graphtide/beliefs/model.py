"""The belief model's weights: four kinds of aggregator, keyed by type and never by entity."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from graphtide.beliefs.aggregators import Layered, LookBack, Markov, RolePool
from graphtide.beliefs.conformance import conforming_plugin
from graphtide.beliefs.context import INTENSITIES, context_width
from graphtide.beliefs.frames import Framer
from graphtide.beliefs.layout import NONE, BeliefLayout, places
from graphtide.beliefs.readings import evidence_columns
from graphtide.beliefs.rules import Rules
from graphtide.beliefs.trees import Trees
from graphtide.config.beliefs import BeliefError, Plugins
from graphtide.config.classes import harmless_class
from graphtide.config.ontology import Ontology, describe
from graphtide.features.attributes import Encoding

SETTING = 3  # the time of day and the number of participants, which every environment includes
_MAX_DEVIATIONS = 10.0


class Estimator(nn.Module):
    """One head: its readout, with what standardises the inputs and calibrates the output."""

    center: Tensor
    scale: Tensor
    gain: Tensor
    offset: Tensor
    blend: Tensor
    mixes: Tensor
    units: Tensor
    usual: Tensor
    trained: Tensor
    timely: Tensor
    evidence: Tensor
    shares: Tensor

    def __init__(
        self, readout: Any, states: int, readings: int, context: int, evidence: np.ndarray, trees: bool
    ) -> None:
        """A `context` of that width follows a reading. The readout reads its intensities, trees the rest."""
        super().__init__()
        self.context = context
        self.width = readings + context
        readings += len(INTENSITIES) * (context > 0)
        self.readings = readings
        outputs = len(evidence)
        self.readout = readout(states + readings, evidence.shape[1], outputs)
        self.trees = Trees(outputs) if trees else None
        self.register_buffer("timely", torch.tensor(False))  # has learned from events as they happened
        self.register_buffer("blend", torch.zeros(()))  # the trees' share of the output
        self.register_buffer("mixes", torch.tensor(False))  # it blends probabilities, not their logarithms
        self.register_buffer("evidence", torch.from_numpy(evidence), persistent=False)
        self.register_buffer("center", torch.zeros(states + readings))
        self.register_buffer("scale", torch.ones(states + readings))
        self.register_buffer("usual", torch.full(evidence.shape, 1 / outputs))  # each class's share
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("offset", torch.zeros(outputs))
        self.register_buffer("units", torch.tensor([0.0, 1.0]))  # a numeric target's mean and deviation
        self.register_buffer("trained", torch.zeros(()))  # the most labelled entities that it learned from
        self.register_buffer("shares", torch.zeros(outputs))  # each class's, among those, when first trained

    def _load_from_state_dict(self, stored: Any, prefix: str, *arguments: Any) -> None:
        for name in ("shares", "mixes"):
            stored.setdefault(prefix + name, torch.zeros_like(self.get_buffer(name)))
        super()._load_from_state_dict(stored, prefix, *arguments)

    @property
    def numeric(self) -> bool:
        return len(self.offset) == 1

    def inputs(self, states: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        features = (torch.cat([states, readings[:, : self.readings]], 1) - self.center) * self.scale
        evidence = readings[:, self.evidence]
        if self.numeric:
            evidence = ((evidence - self.units[0]) / self.units[1]).masked_fill(evidence == 0, 0)
        else:
            evidence = torch.log(0.5 + 0.5 * evidence / self.usual)
        return features.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), evidence

    def opinions(self, states: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        """The readout's output, and the trees', or the same again if there are none."""
        if readings.shape[1] < self.width:
            readings = nn.functional.pad(readings, (0, self.width - readings.shape[1]))
        output = self.readout(*self.inputs(states, readings))
        return output, self.trees(readings[:, : self.width]) if self.trees and self.blend else output

    def outputs(self, states: Tensor, readings: Tensor) -> Tensor:
        return self.blended(self.opinions(states, readings), self.blend) * self.gain + self.offset

    def blended(self, opinions: tuple[Tensor, Tensor], blend: Tensor) -> Tensor:
        """As a mean of probabilities, neither opinion can overrule the other by being sure of itself."""
        if not self.mixes or opinions[0] is opinions[1]:
            return torch.lerp(*opinions, blend)
        of_readout, of_trees = (each.T.log_softmax(0).T for each in opinions)
        return torch.logaddexp(of_readout + torch.log1p(-blend), of_trees + blend.log())

    def forward(self, states: Tensor, readings: Tensor) -> Tensor:
        """Calibrated probabilities, [n, classes], or numbers, [n, 1]."""
        output = self.outputs(states, readings)
        return output * self.units[1] + self.units[0] if self.numeric else output.T.softmax(0).T


class BeliefModel(nn.Module):
    def __init__(self, layout: BeliefLayout, seed: int = 0) -> None:
        super().__init__()
        self.layout = layout
        self.framer = Framer(layout)
        self.rules = Rules.of(layout, self.framer)
        seats = layout.seats
        self.seat_relation = np.array([*(layout.relations.index(seat.relation) for seat in seats), NONE])
        self.seat_lane = np.array([*(layout.lanes.index((seat.type, seat.relation)) for seat in seats), NONE])
        self.seat_role = places([seat.relation for seat in seats])
        self.learning_curve: list[dict[str, Any]] = []
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._build_aggregators()
            self._build_estimators()
        self.eval()

    def _part(self, name: str, built_in: type) -> Any:
        path = getattr(self.layout.plugins, name)
        return conforming_plugin(path, built_in.__bases__[0]) if path else built_in

    def _build_aggregators(self) -> None:
        layout = self.layout
        width = self.layout.width
        attributes = len(self.framer.columns)
        in_time = {"markov": Markov, "lookback": LookBack}[layout.time]
        paper = layout.preset == "paper"
        intrinsic = self._part("intrinsic", in_time)
        extrinsic = self._part("extrinsic", in_time)
        self.intrinsic = nn.ModuleList(intrinsic(max(2 * attributes, 1), width) for _ in layout.types)
        self.state_widths = intrinsic(1, width).state_width, extrinsic(width, width).state_width
        self.space = nn.ModuleDict()
        self.extrinsic = nn.ModuleDict()
        for hop in range(layout.hops):
            brought = self.rules.lanes if layout.concatenates else 1
            inputs = (1 + brought) * width if hop or paper else width
            labels = int(self.rules.columns[-1]) * paper
            for relation in range(len(layout.relations)):
                roles = int(np.count_nonzero(self.seat_relation == relation))
                space = self._part("space", RolePool)(inputs, labels, roles, attributes + SETTING, width)
                self.space[f"{hop}/{relation}"] = space
            self.extrinsic.update(
                {f"{hop}/{lane}": extrinsic(width, width) for lane in range(len(layout.lanes))}
            )

    def _build_estimators(self) -> None:
        layout = self.layout
        rules = self.rules
        full = self.layout.preset == "full"
        states = layout.width * (1 + rules.lanes * (layout.hops > 0))
        readings = {"full": rules.features, "paper": 0, "intrinsic": 2 * len(self.framer.columns)}[
            layout.preset
        ]
        readout = self._part("readout", Layered)
        self.estimators = []
        for head in layout.heads:
            evidence = evidence_columns(rules, head.target)[:, : None if full else 0].copy()
            trees = readings > 0 and readout is Layered
            context = context_width(layout.reads) * layout.ontology.is_transient(layout.types[head.type])
            self.estimators.append(Estimator(readout, states, readings, context, evidence, trees))
        self.heads = nn.ModuleList(self.estimators)

    def stored_states(self, intrinsic: np.ndarray, extrinsic: np.ndarray) -> Tensor:
        """Eq. 13, from rows of the stored arrays."""
        width = self.layout.width
        last_hop = torch.from_numpy(extrinsic[:, -1:, :, :width])
        return torch.cat([torch.from_numpy(intrinsic[:, :width]), last_hop.flatten(1)], 1)

    def risk_class(self, target: int) -> int | None:
        """Of two classes: the declared one, else the one not named as harmless, the rarer, or the second."""
        declared = self.layout.targets[target][1]
        classes = declared.classes
        if len(classes) != 2:
            return None
        if declared.risk is not None:
            return classes.index(declared.risk)
        if (harmless := harmless_class(classes)) is not None:
            return 1 - classes.index(harmless)
        shares = self.estimators[[head.target for head in self.layout.heads].index(target)].shares
        return int(shares[1] <= shares[0])

    def spec(self) -> dict[str, Any]:
        """Everything but the weights, as JSON."""
        return self.layout.model_dump(mode="json")

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        try:
            return cls(BeliefLayout.model_validate(spec))
        except ValidationError as error:
            raise BeliefError(f"this release cannot read the model's beliefs: {describe(error)}") from None

    def clone(self) -> Self:
        model = type(self)(self.layout)
        model.load_state_dict(self.state_dict())
        return model


def keeper_of_facts(ontology: Ontology, encoding: Encoding) -> BeliefModel | None:
    """With transient entities and no target yet, this keeps what a first target's labels will need."""
    if ontology.targets or not any(map(ontology.is_transient, ontology.entities)):
        return None
    layout = BeliefLayout.declared(ontology, "intrinsic")
    return BeliefModel(
        layout.model_copy(update={"encoding": encoding, "plugins": Plugins(), "width": 1, "time": "markov"})
    )


def untrained(ontology: Ontology) -> BeliefModel | None:
    """A model that takes an entity to be like the labelled ones around it. None without targets."""
    return BeliefModel(BeliefLayout.declared(ontology)) if ontology.targets else None
