"""What every section of the settings shares."""

from pydantic import BaseModel, ConfigDict, SecretStr

from graphtide_schemas.errors import GraphtideError


class SettingsError(GraphtideError):
    """Names the key and where it was set, never its value."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()
