"""Where settings come from: a TOML file, `GRAPHTIDE_*` variables and options. An unknown key is an error."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import pydantic_settings
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource

from graphtide.config.section import SettingsError

DEFAULT_FILE = Path("graphtide.toml")
VARIABLE_PREFIX = "GRAPHTIDE_"
FILE_VARIABLE = "GRAPHTIDE_CONFIG"

# NAME=VALUE as Kubernetes describes each Service of a namespace to every pod in it.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_(HOST|PORT(_\w+)?)=|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|PORT=(tcp|udp|sctp)://)"
)

Model = TypeVar("Model", bound=BaseModel)


def load(model: type[Model], path: str | Path | None, options: Mapping[str, Any]) -> Model:
    """`options` has dotted keys. They beat the variables, which beat the file."""
    path = path or os.environ.get(FILE_VARIABLE) or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    variables = _variables()
    places = {_key_of(name): name for name in variables} | dict.fromkeys(options, "an option")
    problems = [
        f"{key} (from {name}): {_unknown(model, key, name)}"
        for name in variables
        if _is_passed_over(model, key := _key_of(name))
    ]
    try:
        merged = _merging(model, _read_file(Path(path)) if path else {}, variables, options)()
    except ValidationError as error:
        problems += [_describe(model, problem, places, path) for problem in error.errors()]
    except pydantic_settings.SettingsError as error:
        problems.append(f"a {VARIABLE_PREFIX} variable for a whole section or list must be JSON: {error}")
    if problems:
        raise SettingsError("Bad configuration:\n  " + "\n  ".join(problems))
    return model.model_construct(merged.model_fields_set, **dict(merged))


def keys_of(model: type[BaseModel]) -> list[str]:
    known = []
    for name, value in model().model_dump().items():
        known += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) else [name]
    return known


def _merging(
    model: type[BaseModel], file: dict[str, Any], variables: dict[str, str], options: Mapping[str, Any]
) -> type[BaseSettings]:
    """A subclass reads the sources, so that `model(...)` itself stays just what its caller gives."""

    class Merged(BaseSettings, model):  # type: ignore[misc, valid-type]
        @classmethod
        def settings_customise_sources(cls, *_: Any, **__: Any) -> Any:
            environment = EnvSettingsSource(cls, env_prefix=VARIABLE_PREFIX, env_nested_delimiter="__")
            environment.env_vars = {name.lower(): value for name, value in variables.items()}
            given = [InitSettingsSource(cls, _nested(key, value)) for key, value in options.items()]
            return *given, environment, InitSettingsSource(cls, file)

    return Merged


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read the configuration {path}: {error}") from None


def _variables() -> dict[str, str]:
    """An empty one counts as unset."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(VARIABLE_PREFIX) and name != FILE_VARIABLE
        if value and not _SERVICE_LINK.match(f"{name}={value}")
    }


def _key_of(variable: str) -> str:
    return variable.removeprefix(VARIABLE_PREFIX).lower().replace("__", ".")


def _is_passed_over(model: type[BaseModel], key: str) -> bool:
    """pydantic-settings says nothing of a variable that fits no section, or that goes into a plain value."""
    first, _, rest = key.partition(".")
    if first not in model.model_fields:
        return True
    default = model.model_fields[first].default
    return bool(rest) and not (isinstance(default, BaseModel) or is_dataclass(default))


def _nested(key: str, value: Any) -> dict[str, Any]:
    section, _, rest = key.partition(".")
    return {section: _nested(rest, value) if rest else value}


def _describe(
    model: type[BaseModel], problem: Mapping[str, Any], places: dict[str, str], path: str | Path | None
) -> str:
    key = ".".join(map(str, problem["loc"]))
    place = ", ".join(each for name, each in places.items() if f"{name}.".startswith(f"{key}.")) or str(path)
    is_unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    message = _unknown(model, key, place) if is_unknown else problem["msg"].removeprefix("Value error, ")
    return f"{key} (from {place}): {message}"


def _unknown(model: type[BaseModel], key: str, place: str) -> str:
    close = get_close_matches(key, keys_of(model), n=1)
    if close and place.startswith(VARIABLE_PREFIX):
        close = [VARIABLE_PREFIX + close[0].upper().replace(".", "__")]
    return f"no such setting; did you mean {close[0]}?" if close else "no such setting"
