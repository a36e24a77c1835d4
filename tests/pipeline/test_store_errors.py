"""Only an outage is waited out, and none is waited on for long."""

import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sql

from graphtide.config.settings import Settings
from graphtide.store import Store
from graphtide.store.database import Database, StoreError, StoreUnavailable
from graphtide.store.snapshots import Snapshot
from tests.support.relay import Relay

SNAPSHOT = Snapshot("model", {"offset": 1}, {"numbers": np.random.default_rng(0).random(50_000)})
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's socket options")


def run(database, *statements):
    with database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.mark.parametrize(
    "statements",
    [
        ["SELECT * FROM no_such_table"],
        ["NOT SQL"],
        ["PRAGMA query_only = ON", "DELETE FROM graphtide_epochs"],
        ["PRAGMA max_page_count = 1", "CREATE TABLE more AS SELECT zeroblob(100000)"],
    ],
    ids=["missing table", "syntax", "read-only", "full"],
)
def test_a_lasting_error_of_sqlite_is_no_outage(tmp_path, statements):
    with closing(Database(f"sqlite:///{tmp_path}/store.db")) as database, pytest.raises(StoreError):
        run(database, *statements)


def test_a_file_that_is_no_database_or_cannot_be_made_is_no_outage(tmp_path):
    (tmp_path / "text").write_text("not a database\n" * 100)
    for name in ("text", "no/such/folder.db"):
        with pytest.raises(StoreError, match=name):
            Database(f"sqlite:///{tmp_path}/{name}")


def test_a_locked_sqlite_is_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr("graphtide.store.database._SQLITE_PATIENCE_SECONDS", 0.01)
    with closing(Database(f"sqlite:///{tmp_path}/store.db")) as database:
        with database.writing(), pytest.raises(StoreUnavailable, match="locked"):
            run(database)
        run(database, "DELETE FROM graphtide_epochs")


def test_nothing_needs_sqlite_3_35(tmp_path, monkeypatch):
    """Debian 11 and RHEL 9 have 3.34."""
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 34, 1))
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    sql.event.listen(sql.Engine, "before_cursor_execute", note)
    try:
        snapshots = Store(Settings(database_url=f"sqlite:///{tmp_path}/store.db")).snapshots(1, "shard-0")
        snapshots.save(SNAPSHOT, snapshots.claim())
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", note)
    assert snapshots.latest().notes == SNAPSHOT.notes
    assert statements and not [each for each in statements if "RETURNING" in each or "DROP COLUMN" in each]


def test_postgresql_outages_and_lasting_errors(postgres):
    url = sql.make_url(postgres.new_database())
    with closing(Database(str(url))) as database:
        for statements in (
            ["SELECT pg_terminate_backend(pg_backend_pid())"],
            ["SET TRANSACTION READ ONLY", "DELETE FROM graphtide_epochs"],
        ):
            with pytest.raises(StoreUnavailable):
                run(database, *statements)
        for statements in (
            ["SELECT * FROM no_such_table"],
            ["SET LOCAL ROLE pg_monitor", "DELETE FROM graphtide_epochs"],
            ["SET LOCAL statement_timeout = 1", "SELECT pg_sleep(5)"],
        ):
            with pytest.raises(StoreError):
                run(database, *statements)
    for wrong in (url.set(username="stranger"), url.set(database="missing")):
        with pytest.raises(StoreError, match="does not exist"):
            Database(str(wrong))


@linux_only
def test_postgresql_connections_have_time_outs(postgres):
    with closing(Database(postgres.new_database())) as database, database.reading() as connection:
        descriptor = connection.connection.driver_connection.fileno()
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as link:
            assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 5
            assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 15_000


@linux_only
def test_a_save_to_a_server_that_vanished_fails_and_the_next_one_works(postgres):
    with ThreadPoolExecutor(1) as pool, closing(Relay(postgres.port)) as relay:
        url = sql.make_url(postgres.new_database()).set(port=relay.port, query={"tcp_user_timeout": "1000"})
        store = Store(Settings(database_url=str(url)))
        snapshots = store.snapshots(1, "shard-0")
        epoch = snapshots.claim()

        def vanish(*_):
            relay.vanish()

        sql.event.listen(store.database._engine, "before_cursor_execute", vanish, once=True)
        with pytest.raises(StoreUnavailable):
            pool.submit(snapshots.save, SNAPSHOT, epoch).result(60)
        snapshots.save(SNAPSHOT, epoch)
        assert snapshots.latest().notes == SNAPSHOT.notes
        store.database.close()
