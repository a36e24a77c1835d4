"""The tables as they are today. A change here needs a revision in migrations/versions."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

metadata = MetaData()

deployments = Table(
    "graphtide_deployments",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("description", JSON, nullable=False),
)

models = Table(
    "graphtide_models",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("version", String, primary_key=True),
    Column("origin", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("retired", Double),  # when it last stopped being live
    Column("replaced", String),  # the version that a rollback from this one returns to
    Column("content", LargeBinary, nullable=False),
)

live_models = Table(
    "graphtide_live_models",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("version", String, nullable=False),
    Column("held", Boolean, nullable=False),
)

epochs = Table(
    "graphtide_epochs",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("generation", Integer, primary_key=True),
    Column("owner", String, primary_key=True),
    Column("epoch", Integer, nullable=False),
)

snapshots = Table(
    "graphtide_snapshots",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("pipeline", String, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("owner", String, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("model_version", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("manifest", LargeBinary, nullable=False),
    Column("checksum", String, nullable=False),
    Column("erased", Integer, nullable=False, server_default="0"),  # the latest erasure that it has obeyed
)

erasures = Table(
    "graphtide_erasures",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("finished", Boolean, nullable=False),
    Column("description", JSON, nullable=False),
)

snapshot_chunks = Table(
    "graphtide_snapshot_chunks",
    metadata,
    Column("snapshot", Integer, ForeignKey("graphtide_snapshots.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
