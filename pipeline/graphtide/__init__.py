"""Learning on live graphs. Each name here is imported when first used, so that a client never loads torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphtide.client.asking import Client as Client
    from graphtide.client.publisher import Publisher as Publisher
    from graphtide.client.subscriber import Subscriber as Subscriber
    from graphtide.config.settings import Settings as Settings
    from graphtide.config.settings import load_settings as load_settings
    from graphtide.engine import Engine as Engine
    from graphtide.frames.fitting import fit as fit
    from graphtide.model import Model as Model
    from graphtide_schemas.errors import GraphtideError as GraphtideError
    from graphtide_schemas.kinds import Entity as Entity
    from graphtide_schemas.kinds import Kind as Kind
    from graphtide_schemas.queries import Answer as Answer
    from graphtide_schemas.queries import Query as Query
    from graphtide_schemas.queries import Question as Question
    from graphtide_schemas.records import GraphEvent as GraphEvent
    from graphtide_schemas.records import Interaction as Interaction
    from graphtide_schemas.records import Label as Label
    from graphtide_schemas.records import Participant as Participant
    from graphtide_schemas.records import Prediction as Prediction

_EXPORTS = {
    "graphtide.client.asking": ["Client"],
    "graphtide.client.publisher": ["Publisher"],
    "graphtide.client.subscriber": ["Subscriber"],
    "graphtide.config.settings": ["Settings", "load_settings"],
    "graphtide.engine": ["Engine"],
    "graphtide.frames.fitting": ["fit"],
    "graphtide.model": ["Model"],
    "graphtide_schemas.errors": ["GraphtideError"],
    "graphtide_schemas.kinds": ["Entity", "Kind"],
    "graphtide_schemas.queries": ["Answer", "Query", "Question"],
    "graphtide_schemas.records": ["GraphEvent", "Interaction", "Label", "Participant", "Prediction"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
