"""Deployments, models and snapshots."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "graphtide_deployments",
        Column("pipeline", String, primary_key=True),
        Column("description", JSON, nullable=False),
    )
    op.create_table(
        "graphtide_models",
        Column("pipeline", String, primary_key=True),
        Column("version", String, primary_key=True),
        Column("state_format", String, nullable=False),
        Column("origin", String, nullable=False),
        Column("created", Double, nullable=False),
        Column("retired", Double),
        Column("replaced", String),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "graphtide_live_models",
        Column("pipeline", String, primary_key=True),
        Column("version", String, nullable=False),
        Column("held", Boolean, nullable=False),
    )
    op.create_table(
        "graphtide_epochs",
        Column("pipeline", String, primary_key=True),
        Column("generation", Integer, primary_key=True),
        Column("owner", String, primary_key=True),
        Column("epoch", Integer, nullable=False),
    )
    op.create_table(
        "graphtide_snapshots",
        Column("id", Integer, primary_key=True),
        Column("pipeline", String, nullable=False),
        Column("generation", Integer, nullable=False),
        Column("owner", String, nullable=False),
        Column("epoch", Integer, nullable=False),
        Column("model_version", String, nullable=False),
        Column("created", Double, nullable=False),
        Column("manifest", LargeBinary, nullable=False),
        Column("checksum", String, nullable=False),
    )
    op.create_table(
        "graphtide_snapshot_chunks",
        Column(
            "snapshot", Integer, ForeignKey("graphtide_snapshots.id", ondelete="CASCADE"), primary_key=True
        ),
        Column("number", Integer, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
