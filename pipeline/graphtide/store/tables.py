"""The tables as they are today. A change here needs a revision in migrations/versions."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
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

case_progress = Table(
    "graphtide_case_progress",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("description", JSON, nullable=False),
)

cases = Table(
    "graphtide_cases",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("case_id", String, primary_key=True),
    Column("entity", String, nullable=False),  # a hash
    Column("is_open", Boolean, nullable=False),
    Column("day", Integer),  # on which it holds a place in the budget
    Column("severity", Double, nullable=False),
    Column("last", BigInteger, nullable=False),
    Column("state", String, nullable=False),
    Column("revision", BigInteger, nullable=False),  # of its latest change
    Column("is_announced", Boolean, nullable=False),
    Column("content", LargeBinary, nullable=False),  # the Case in Avro, without its alerts
    Index("graphtide_cases_by_entity", "pipeline", "entity"),
    Index("graphtide_cases_by_day", "pipeline", "day"),
    Index("graphtide_cases_by_revision", "pipeline", "revision"),
)

case_trails = Table(
    "graphtide_case_trails",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("party", String, primary_key=True),  # a hash. The rest is its Sighting
    Column("case_id", String, nullable=False),
    Column("alert_count", BigInteger, nullable=False),
    Column("role", String, nullable=False),
    Column("is_reached", Boolean, nullable=False),
    ForeignKeyConstraint(["pipeline", "case_id"], [cases.c.pipeline, cases.c.case_id], ondelete="CASCADE"),
    Index("graphtide_case_trails_by_case", "pipeline", "case_id"),
)

case_alerts = Table(
    "graphtide_case_alerts",
    metadata,
    Column("pipeline", String, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # among all the pipeline's alerts
    Column("case_id", String, nullable=False),
    Column("logged", BigInteger, nullable=False),  # when it was written to Kafka, in milliseconds
    Column("parties", String, nullable=False),  # their hashes
    Column("content", LargeBinary, nullable=False),  # the Alert in Avro
    ForeignKeyConstraint(["pipeline", "case_id"], [cases.c.pipeline, cases.c.case_id], ondelete="CASCADE"),
    Index("graphtide_case_alerts_by_case", "pipeline", "case_id"),
)
