"""Stored models, and which of them is live."""

import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sql

from graphtide.store.database import Database
from graphtide.store.tables import live_models, models, snapshots
from graphtide_schemas.errors import GraphtideError

if TYPE_CHECKING:
    from graphtide.model import Model

TRAINER = "trainer"
_ALWAYS_KEPT = 20


class StoredModel(NamedTuple):
    version: str
    origin: str
    created: float
    replaced: str | None


class Live(NamedTuple):
    version: str
    held: bool  # after a rollback: only a person may change the live model


class Models:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline
        self.load = lru_cache(maxsize=4)(self._load)

    def all(self) -> list[StoredModel]:
        """The newest first."""
        with self._database.reading() as connection:
            return [StoredModel(*row) for row in connection.execute(self._listing())]

    def live(self) -> Live | None:
        with self._database.reading() as connection:
            return self._live(connection)

    def content(self, version: str) -> bytes:
        with self._database.reading() as connection:
            self._find(connection, version)
            return connection.execute(sql.select(models.c.content).where(self._is(version))).scalar_one()

    def add(self, model: "Model", origin: str) -> bool:
        """False if it was there already."""
        with self._database.alone() as connection:
            return self._add(connection, model, origin)

    def promote(self, version: str, *, new_state: bool = False) -> None:
        """Make it live. With `new_state` there is no rollback from it, as the ontology may have changed."""
        with self._database.alone() as connection:
            self._find(connection, version)
            live = self._live(connection)
            if live is None or live.version != version:
                self._update(connection, version, replaced=None if new_state or not live else live.version)
                self._set_live(connection, Live(version, bool(live and live.held)))

    def succeed(self, parent: str, model: "Model") -> bool:
        """Store and promote the trainer's model, unless the one that it beat is held or no longer live."""
        with self._database.alone() as connection:
            if self._live(connection) != Live(parent, held=False):
                return False
            if not self._add(connection, model, TRAINER):
                return False
            self._update(connection, model.version, replaced=parent)
            self._set_live(connection, Live(model.version, held=False))
            return True

    def roll_back(self) -> str:
        """Return to the model that the live one replaced, and hold it."""
        with self._database.alone() as connection:
            live = self._live(connection)
            earlier = live and self._find(connection, live.version).replaced
            if not earlier:
                raise GraphtideError("There is no earlier model to roll back to.")
            self._set_live(connection, Live(self._find(connection, earlier).version, held=True))
            return earlier

    def lift_hold(self) -> None:
        with self._database.alone() as connection:
            connection.execute(live_models.update().filter_by(pipeline=self._pipeline).values(held=False))

    def prune(self, retired_before: float) -> None:
        """Delete the trainer's old models, except the newest and those that a snapshot names."""
        newest = self._listing().with_only_columns(models.c.version).limit(_ALWAYS_KEPT)
        named = sql.select(snapshots.c.model_version).filter_by(pipeline=self._pipeline)
        old = models.delete().filter_by(pipeline=self._pipeline, origin=TRAINER)
        with self._database.alone() as connection:
            needed = [*connection.scalars(newest), *connection.scalars(named)]
            connection.execute(old.where(models.c.retired < retired_before, models.c.version.not_in(needed)))

    def _load(self, version: str) -> "Model":
        from graphtide.model import Model

        return Model.from_bytes(self.content(version))

    def _add(self, connection: sql.Connection, model: "Model", origin: str) -> bool:
        if not model.is_finite():
            raise GraphtideError(f"Model {model.version} has diverged: some of its weights are not finite.")
        if connection.scalar(sql.select(models.c.version).where(self._is(model.version))):
            return False
        identity = {"pipeline": self._pipeline, "version": model.version}
        connection.execute(
            models.insert().values(**identity, origin=origin, created=time.time(), content=model.to_bytes())
        )
        return True

    def _set_live(self, connection: sql.Connection, live: Live) -> None:
        if before := self._live(connection):
            self._update(connection, before.version, retired=time.time())
        self._update(connection, live.version, retired=None)
        connection.execute(live_models.delete().filter_by(pipeline=self._pipeline))
        connection.execute(live_models.insert().values(pipeline=self._pipeline, **live._asdict()))

    def _live(self, connection: sql.Connection) -> Live | None:
        query = sql.select(live_models.c.version, live_models.c.held).filter_by(pipeline=self._pipeline)
        row = connection.execute(query).first()
        return None if row is None else Live(*row)

    def _find(self, connection: sql.Connection, version: str) -> StoredModel:
        row = connection.execute(self._listing().filter_by(version=version)).first()
        if row is None:
            raise GraphtideError(f"There is no stored model {version}. `graphtide models list` shows them.")
        return StoredModel(*row)

    def _update(self, connection: sql.Connection, version: str, **values: Any) -> None:
        connection.execute(models.update().where(self._is(version)).values(**values))

    def _listing(self) -> sql.Select:
        query = sql.select(*(models.c[name] for name in StoredModel._fields))
        return query.filter_by(pipeline=self._pipeline).order_by(models.c.created.desc())

    def _is(self, version: str) -> sql.ColumnElement[bool]:
        return sql.and_(models.c.pipeline == self._pipeline, models.c.version == version)
