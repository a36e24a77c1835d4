"""The same checks on SQLite and on PostgreSQL."""

import time
from itertools import pairwise

import numpy as np
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from graphtide.config.settings import Settings
from graphtide.model import Model
from graphtide.store import Store, tables
from graphtide.store.chunks import CHUNK_BYTES
from graphtide.store.database import Database, StoreUnavailable
from graphtide.store.snapshots import KEPT, Fenced, Snapshot
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.runtime.children import free_port
from tests.support.workers import nudged


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    url = (
        f"sqlite:///{tmp_path}/store.db" if is_sqlite else request.getfixturevalue("postgres").new_database()
    )
    opened = Store(Settings(database_url=url))
    yield opened
    opened.database.close()


def numbered(number):
    return Snapshot("model", {"offset": number}, {"numbers": np.arange(number, number + 100)})


def count(store, table):
    with store.database.reading() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_the_migrations_make_the_declared_tables(store):
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "graphtide_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_arrays_of_any_shape_and_size_come_back(store):
    arrays = {
        "large": np.random.default_rng(0).random(CHUNK_BYTES // 3),
        "strided": np.arange(24, dtype=np.int16).reshape(2, 3, 4).T[::2],
        "empty": np.zeros((0, 5), np.float32),
        "scalar": np.array(True),
    }
    snapshots = store.snapshots(1, "shard-0")
    snapshots.save(Snapshot("model", {"offset": 7}, arrays), snapshots.claim())
    restored = snapshots.latest()
    assert restored[:2] == ("model", {"offset": 7})
    for name, array in arrays.items():
        np.testing.assert_array_equal(restored.arrays[name], array, strict=True)
    assert count(store, tables.snapshot_chunks) == 5
    assert store.snapshots(1, "shard-1").latest() is store.snapshots(2, "shard-0").latest() is None


def test_a_zombie_saves_nothing_and_old_snapshots_go(store):
    snapshots = store.snapshots(1, "shard-0")
    zombie, owner = snapshots.claim(), snapshots.claim()
    for number in range(5):
        snapshots.save(numbered(number), owner)
    with pytest.raises(Fenced):
        snapshots.save(numbered(9), zombie)
    assert snapshots.latest().notes == {"offset": 4}
    assert count(store, tables.snapshots) == count(store, tables.snapshot_chunks) == KEPT


@pytest.mark.parametrize(
    "damage",
    [
        tables.snapshot_chunks.update().filter_by(snapshot=2).values(content=b"other"),
        tables.snapshot_chunks.delete().filter_by(snapshot=2),
        tables.snapshots.update().filter_by(id=2).values(manifest=b"{}"),
    ],
    ids=["changed chunk", "missing chunk", "changed manifest"],
)
def test_a_corrupt_snapshot_falls_back_to_the_one_before(store, damage):
    snapshots = store.snapshots(1, "shard-0")
    epoch = snapshots.claim()
    snapshots.save(numbered(1), epoch)
    snapshots.save(numbered(2), epoch)
    with store.database.writing() as connection:
        connection.execute(damage)
    assert snapshots.latest().arrays["numbers"][0] == 1


def test_a_rollback_holds_until_it_is_lifted(store):
    models = store.models
    first, second, third, fourth = (nudged(Model.untrained(), seed) for seed in range(4))
    models.add(first, "import")
    models.promote(first.version)
    assert models.succeed(first.version, second)
    assert not models.succeed(first.version, third), "it beat a model that is no longer live"
    assert models.succeed(second.version, third)
    assert [models.roll_back(), models.roll_back()] == [second.version, first.version]
    with pytest.raises(GraphtideError, match="no earlier model"):
        models.roll_back()
    assert not models.succeed(first.version, fourth)
    models.lift_hold()
    assert models.succeed(first.version, fourth)
    assert models.load(models.live().version).to_bytes() == fourth.to_bytes()


def test_a_diverged_model_is_never_stored(store):
    first, diverged = Model.untrained(), nudged(Model.untrained(), 0)
    next(diverged.network.parameters()).fill_(float("nan"))
    store.models.add(first, "import")
    store.models.promote(first.version)
    with pytest.raises(GraphtideError, match="diverged"):
        store.models.succeed(first.version, diverged)
    assert [model.version for model in store.models.all()] == [store.models.live().version] == [first.version]


def test_pruning_keeps_what_a_replay_may_need(store, monkeypatch):
    monkeypatch.setattr("graphtide.store.models._ALWAYS_KEPT", 1)
    chain = [nudged(Model.untrained(), seed) for seed in range(5)]
    imported, in_snapshot, _old, recent, live = (model.version for model in chain)
    store.models.add(chain[0], "import")
    store.models.promote(imported)
    for parent, model in pairwise(chain[:4]):
        store.models.succeed(parent.version, model)
    cutoff = time.time()
    store.models.succeed(recent, chain[4])
    snapshots = store.snapshots(1, "shard-0")
    snapshots.save(Snapshot(in_snapshot, {}, {}), snapshots.claim())
    store.models.prune(retired_before=cutoff)
    assert {model.version for model in store.models.all()} == {imported, in_snapshot, recent, live}


def test_an_outage_is_reported_without_the_password():
    with pytest.raises(StoreUnavailable, match=r"127\.0\.0\.1") as caught:
        Database(f"postgresql://graphtide:hunter2@127.0.0.1:{free_port()}/graphtide")
    assert "hunter2" not in str(caught.value)
