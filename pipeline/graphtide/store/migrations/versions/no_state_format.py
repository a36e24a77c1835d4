"""Any model can take over any state, so models no longer name a state format."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    with op.batch_alter_table("graphtide_models") as table:  # SQLite before 3.35 cannot drop a column
        table.drop_column("state_format")
