"""Transactions on SQLite or PostgreSQL, with the tables brought up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DBAPIError

from graphtide.store.outages import is_outage
from graphtide_schemas.errors import GraphtideError

_ADVISORY_LOCK = 0x67726170
_SQLITE_PATIENCE_SECONDS = 20

# Each gives way to the same name in the URL's query. Without them, a server that vanishes in a failover, and
# so closes no connection, is waited on for as long as the kernel's TCP waits: from 15 minutes to 2 hours.
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "10",
    "tcp_user_timeout": "15000",  # milliseconds for which sent data may go unacknowledged
    "keepalives_idle": "5",  # while an answer is awaited, nothing else is sent
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "target_session_attrs": "read-write",  # never a standby
}


class StoreUnavailable(GraphtideError):
    """The database is down, busy or out of reach. A later try may work."""


class StoreError(GraphtideError):
    """The database refuses, is full or is damaged. Trying again would not help."""


class Database:
    def __init__(self, url: str) -> None:
        self._engine = _create_engine(url)
        self._is_sqlite = self._engine.name == "sqlite"
        self._migrate()

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        """Every statement sees the same data."""
        with self._transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        # A frozen process must not keep its locks.
        patience = "SET LOCAL idle_in_transaction_session_timeout = '20s'"
        with self._transaction("BEGIN IMMEDIATE", patience) as connection:
            yield connection

    @contextmanager
    def alone(self) -> Iterator[sql.Connection]:
        """For changes that read first: these transactions run one at a time."""
        with self.writing() as connection:
            if not self._is_sqlite:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection

    def vacuum(self, *tables: sql.Table) -> None:
        """Write the tables' files anew, as deleted rows stay in their free pages. Others wait meanwhile."""
        with self._explained(), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if not self._is_sqlite:
                connection.exec_driver_sql(f"VACUUM FULL {', '.join(table.name for table in tables)}")
                return
            connection.exec_driver_sql("VACUUM")
            is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if is_busy:
            raise StoreUnavailable("A reader keeps the database's write-ahead log from being emptied.")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgresql: str) -> Iterator[sql.Connection]:
        with self._explained(), self._engine.begin() as connection:
            connection.exec_driver_sql(on_sqlite if self._is_sqlite else on_postgresql)
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            place = self._engine.url.set(query={}).render_as_string(hide_password=True)
            cause = " ".join(str(error.orig).split())
            if not is_outage(error):
                raise StoreError(f"The database {place} failed, and waiting will not help: {cause}") from None
            self._engine.dispose()  # after a failover, the idle connections lead to the old server too
            raise StoreUnavailable(f"The database {place} failed: {cause}") from None

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
        )
        with self.alone() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise GraphtideError(f"The database was made by a later graphtide: {error}") from None


def _create_engine(text: str) -> sql.Engine:
    try:
        url = sql.make_url(text)
    except (ArgumentError, ValueError):
        raise GraphtideError("database_url is not a URL such as sqlite:///graphtide.db") from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        engine = sql.create_engine(url, max_overflow=-1, connect_args={"timeout": _SQLITE_PATIENCE_SECONDS})
        sql.event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_SETUP))
        return engine
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise GraphtideError("database_url must name a SQLite file or a PostgreSQL database")
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    try:
        return sql.create_engine(url, max_overflow=-1, pool_pre_ping=True)
    except ImportError:
        raise GraphtideError("PostgreSQL needs its driver: pip install 'graphtide[postgres]'") from None


# With a write-ahead log, a snapshot that is being written does not hold readers up.
_SQLITE_SETUP = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
