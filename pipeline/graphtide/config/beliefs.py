"""The `[beliefs]` section of the configuration, and the plug-ins that it allows."""

from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from graphtide_schemas.errors import GraphtideError


class BeliefError(GraphtideError):
    """Labels, a plug-in or stored state do not fit the belief model."""


class Plugins(BaseModel):
    """Import paths, as `package.module:Class`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    intrinsic: str | None = None
    space: str | None = None
    extrinsic: str | None = None
    readout: str | None = None
    encoders: dict[str, str] = {}  # by attribute name

    def paths(self) -> set[str]:
        named = (self.intrinsic, self.space, self.extrinsic, self.readout, *self.encoders.values())
        return {path for path in named if path}


class BeliefOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time: Literal["markov", "lookback"] = "markov"
    schedule: Literal["batch", "event"] = "batch"
    laundering: bool = True  # follow its patterns, where entities of one type send each other amounts
    plugins: Plugins = Plugins()


_configured = BeliefOptions()


def configure(options: BeliefOptions) -> None:
    """Sets how this process trains beliefs, and which plug-ins it may import."""
    global _configured
    _configured = options


def configured() -> BeliefOptions:
    return _configured


def load_plugin(path: str) -> Any:
    """Imports `path` only if the configuration names it, so that a model file cannot choose code to run."""
    if path not in _configured.plugins.paths():
        raise BeliefError(
            f"the model was trained with the plug-in {path!r}, which the configuration does not name; "
            "if you trust it, add it under [beliefs.plugins]"
        )
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise BeliefError(f"beliefs.plugins: cannot import {path!r}: {error}") from error
