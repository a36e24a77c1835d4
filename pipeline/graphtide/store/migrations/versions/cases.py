"""Cases, their alerts, and how far the alerts topic has been read."""

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    String,
)

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "graphtide_case_progress",
        Column("pipeline", String, primary_key=True),
        Column("description", JSON, nullable=False),
    )
    op.create_table(
        "graphtide_cases",
        Column("pipeline", String, primary_key=True),
        Column("case_id", String, primary_key=True),
        Column("entity", String, nullable=False),
        Column("is_open", Boolean, nullable=False),
        Column("day", Integer),
        Column("severity", Double, nullable=False),
        Column("last", BigInteger, nullable=False),
        Column("state", String, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("is_announced", Boolean, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
    for column in ("entity", "day", "revision"):
        op.create_index(f"graphtide_cases_by_{column}", "graphtide_cases", ["pipeline", column])
    op.create_table(
        "graphtide_case_alerts",
        Column("pipeline", String, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("case_id", String, nullable=False),
        Column("logged", BigInteger, nullable=False),
        Column("parties", String, nullable=False),
        Column("content", LargeBinary, nullable=False),
        _of_a_case(),
    )
    op.create_table(
        "graphtide_case_trails",
        Column("pipeline", String, primary_key=True),
        Column("party", String, primary_key=True),
        Column("case_id", String, nullable=False),
        Column("alert_count", BigInteger, nullable=False),
        Column("role", String, nullable=False),
        Column("is_reached", Boolean, nullable=False),
        _of_a_case(),
    )
    for table in ("graphtide_case_alerts", "graphtide_case_trails"):
        op.create_index(f"{table}_by_case", table, ["pipeline", "case_id"])


def _of_a_case() -> ForeignKeyConstraint:
    return ForeignKeyConstraint(
        ["pipeline", "case_id"], ["graphtide_cases.pipeline", "graphtide_cases.case_id"], ondelete="CASCADE"
    )
