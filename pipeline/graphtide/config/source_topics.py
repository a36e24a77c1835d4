"""The settings of a topic that belongs to someone else, and that the routers only read."""

from typing import Any, Literal

import tomli_w
from pydantic import Field

from graphtide.config.ontology import Columns
from graphtide.config.section import Section

SourceFormat = Literal["json", "avro"]


class SourceSettings(Section):
    topic: str = Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    format: SourceFormat = "json"  # avro: the producer's own schema, through the registry
    labels: bool = False  # each record is a label, not an event
    columns: Columns = Columns()  # what is not given here comes from the ontology's

    def given_columns(self) -> dict[str, Any]:
        return self.columns.model_dump(exclude_unset=True)

    def to_toml(self) -> str:
        """To append to a file of settings."""
        own = self.model_dump(include={"topic", "format", "labels"} if self.labels else {"topic", "format"})
        columns = tomli_w.dumps({"sources": {"columns": self.given_columns()}})
        return f"\n[[sources]]\n{tomli_w.dumps(own)}\n{columns}"
