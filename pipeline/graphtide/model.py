"""A trained model as users keep it: one safetensors file, which can hold no code."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from graphtide.beliefs.model import BeliefModel, untrained
from graphtide.config.model_file import FORMAT, HEADER, ModelError, opened, read_model
from graphtide.config.ontology import Ontology
from graphtide.events.design import Design
from graphtide.events.inputs import feature_names
from graphtide.events.network import Network
from graphtide.features.layout import Layout
from graphtide.upgrades.models import upgraded_model


class Model:
    """Treated as immutable: training makes a new one."""

    def __init__(
        self,
        network: Network,
        ontology: Ontology,
        learning_curve: list[dict[str, Any]] | None = None,
        beliefs: BeliefModel | None = None,
    ) -> None:
        self.beliefs = beliefs
        self.network = network.eval().requires_grad_(False)
        self.ontology = ontology
        self.learning_curve = learning_curve or []
        self._earlier_version: str | None = None  # snapshots and logs still name an upgraded model by it

    @classmethod
    def untrained(cls, ontology: Ontology | None = None) -> "Model":
        """The same in every process, so that workers that start without a model agree."""
        ontology = ontology or Ontology()
        design = Design(layout=Layout.declared_by(ontology)).from_seed(0)
        return cls(Network.seeded(design, 0), ontology, beliefs=untrained(ontology))

    @property
    def design(self) -> Design:
        return self.network.design

    @cached_property
    def trained(self) -> bool:
        return bool(self.network.kind_counts.any())

    @cached_property
    def version(self) -> str:
        return self._earlier_version or _digest(self.to_bytes())

    def score(self, frame: Any, history: Any = None, labels: Any = None, **columns: Any) -> Any:
        """A row of predictions for each of the frame's: a frame of the same kind, order and index.

        `history` holds earlier events, which only build state. Its label column counts, and the frame's
        does not. `labels` may instead be a series for the history, the name of a column that counts in
        both, or a frame or file of entities and labels. `columns` are as for `read_events`.
        """
        from graphtide.frames.scoring import scores

        return scores(self, frame, history, labels, **columns)

    def features(self, frame: Any, history: Any = None, labels: Any = None, **columns: Any) -> Any:
        """What was known at each row, as named numbers for your own models. The arguments are `score`'s.

        The frame's own label column counts too, each label as late as in training.
        """
        from graphtide.frames.scoring import features

        return features(self, frame, history, labels, **columns)

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self._modules().state_dict().values())

    def _modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({"events": self.network, **({"beliefs": self.beliefs} if self.beliefs else {})})

    def to_bytes(self) -> bytes:
        header = {
            "format": FORMAT,
            "earlier_version": self._earlier_version,
            "design": self.design.model_dump(mode="json"),
            "features": feature_names(self.design),
            "ontology": self.ontology.model_dump(mode="json"),
            "learning_curve": self.learning_curve,
            "beliefs": self.beliefs.spec() if self.beliefs else None,
        }
        text = torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)
        tensors = {name: tensor.contiguous() for name, tensor in self._modules().state_dict().items()}
        return safetensors.torch.save({HEADER: text, **tensors})

    @classmethod
    def from_bytes(cls, data: bytes, origin: str = "the stored model") -> "Model":
        with opened(data, origin) as (header, tensors):
            header, tensors = upgraded_model(header, tensors, _digest(data))
            ontology = Ontology.model_validate(header["ontology"])
            network = Network.seeded(Design.model_validate(header["design"]), 0)
            beliefs = BeliefModel.from_spec(header["beliefs"]) if header["beliefs"] else None
            model = cls(network, ontology, header["learning_curve"], beliefs)
            model._earlier_version = header["earlier_version"]
            model._modules().load_state_dict({name: torch.tensor(each) for name, each in tensors.items()})
        return model

    def save(self, path: str | Path) -> None:
        """Replaces the file in one step, so that a crash leaves the old model whole."""
        partial = Path(f"{path}.partial")
        try:
            partial.write_bytes(self.to_bytes())
            partial.replace(path)
        except OSError as error:
            raise ModelError(f"cannot write the model to {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        return cls.from_bytes(read_model(path), str(path))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
