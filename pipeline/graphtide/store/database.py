"""Transactions on SQLite or PostgreSQL, with the tables brought up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DBAPIError

from graphtide_schemas.errors import GraphtideError

_ADVISORY_LOCK = 0x67726170
_SQLITE_PATIENCE_SECONDS = 20


class StoreUnavailable(GraphtideError):
    """The database failed or could not be reached. Nothing was changed, and a later try may work."""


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

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgresql: str) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(on_sqlite if self._is_sqlite else on_postgresql)
                yield connection
        except DBAPIError as error:
            place = self._engine.url.set(query={}).render_as_string(hide_password=True)
            cause = " ".join(str(error.orig).split())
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
    try:
        return sql.create_engine(
            url.set(drivername="postgresql+psycopg"),
            max_overflow=-1,
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10},
        )
    except ImportError:
        raise GraphtideError("PostgreSQL needs its driver: pip install 'graphtide[postgres]'") from None


# With a write-ahead log, a snapshot that is being written does not hold readers up.
_SQLITE_SETUP = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
