"""The record of erasures, and how many of them each snapshot has obeyed."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Integer, String

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "graphtide_erasures",
        Column("pipeline", String, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("finished", Boolean, nullable=False),
        Column("description", JSON, nullable=False),
    )
    op.add_column("graphtide_snapshots", Column("erased", Integer, nullable=False, server_default="0"))
