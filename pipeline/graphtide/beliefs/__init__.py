"""The belief model: classes and numbers for typed entities, from their interactions and late labels.

Names load on first use, so that reading the configuration does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphtide.beliefs.engine import BeliefEngine
    from graphtide.beliefs.model import BeliefModel, untrained
    from graphtide.beliefs.training import train_beliefs
    from graphtide.config.beliefs import BeliefOptions, configure

__all__ = ["BeliefEngine", "BeliefModel", "BeliefOptions", "configure", "train_beliefs", "untrained"]

_HOMES = {
    "BeliefEngine": "graphtide.beliefs.engine",
    "BeliefModel": "graphtide.beliefs.model",
    "BeliefOptions": "graphtide.config.beliefs",
    "configure": "graphtide.config.beliefs",
    "train_beliefs": "graphtide.beliefs.training",
    "untrained": "graphtide.beliefs.model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name]), name)
