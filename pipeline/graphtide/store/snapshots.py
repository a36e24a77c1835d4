"""One owner's snapshots: fenced by an epoch, checksummed, and each written in one transaction."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import sqlalchemy as sql

from graphtide.store.chunks import Arrays, checksum, from_chunks, layout_of, to_chunks
from graphtide.store.database import Database
from graphtide.store.tables import epochs, snapshot_chunks, snapshots
from graphtide_schemas.errors import GraphtideError

FORMAT = 1
KEPT = 3

log = logging.getLogger(__name__)


class Fenced(GraphtideError):
    """Another process has since claimed this work."""


class Snapshot(NamedTuple):
    model_version: str
    notes: dict[str, Any]  # small, and JSON: offsets and the like
    arrays: Arrays


class Snapshots:
    def __init__(self, database: Database, pipeline: str, generation: int, owner: str) -> None:
        self._database = database
        self._owner = owner
        self._key = {"pipeline": pipeline, "generation": generation, "owner": owner}

    def claim(self) -> int:
        """A new epoch. Saves under any earlier one are refused from now on."""
        with self._database.alone() as connection:
            raised = epochs.update().filter_by(**self._key).values(epoch=epochs.c.epoch + 1)
            if not connection.execute(raised).rowcount:
                connection.execute(epochs.insert().values(**self._key, epoch=1))
            return connection.execute(sql.select(epochs.c.epoch).filter_by(**self._key)).scalar_one()

    def epoch(self) -> int | None:
        """That of the latest claim."""
        with self._database.reading() as connection:
            return connection.scalar(sql.select(epochs.c.epoch).filter_by(**self._key))

    def save(self, snapshot: Snapshot, epoch: int) -> None:
        """Only the newest few are kept, and none that has missed an erasure which another has obeyed."""
        chunks = list(to_chunks(snapshot.arrays))
        manifest = _manifest(snapshot, chunks)
        row = snapshots.insert().values(
            **self._key,
            epoch=epoch,
            model_version=snapshot.model_version,
            erased=snapshot.notes.get("erased", 0),
            created=time.time(),
            manifest=manifest,
            checksum=hashlib.sha256(manifest).hexdigest(),
        )
        with self._database.writing() as connection:
            saved = cast(tuple, connection.execute(row).inserted_primary_key)[0]
            for number, chunk in enumerate(chunks):
                connection.execute(
                    snapshot_chunks.insert(), {"snapshot": saved, "number": number, "content": chunk}
                )
            # Checked last, and with a lock, so that a claim waits only for the commit.
            held = sql.select(epochs.c.epoch).filter_by(**self._key).with_for_update()
            if connection.scalar(held) != epoch:
                raise Fenced(f"Another worker has taken over {self._owner}.")
            missed = snapshots.c.erased < self._erased(connection)
            connection.execute(snapshots.delete().filter_by(**self._key).where(missed))
            outdated = [row.id for row in connection.execute(self._newest_first())][KEPT:]
            connection.execute(snapshots.delete().where(snapshots.c.id.in_(outdated)))

    def latest(self) -> Snapshot | None:
        """The newest one that is intact."""
        with self._database.reading() as connection:
            for identity, manifest in self._manifests(connection):
                chunks = _chunks(connection, identity, len(manifest["checksums"]))
                try:
                    arrays = from_chunks(manifest["layout"], chunks, manifest["checksums"])
                except ValueError as error:
                    self._warn(identity, str(error))
                else:
                    return Snapshot(manifest["model_version"], manifest["notes"], arrays)
        return None

    def saved_at(self) -> float | None:
        """When the newest was written, in seconds since 1970."""
        with self._database.reading() as connection:
            return connection.scalar(sql.select(sql.func.max(snapshots.c.created)).filter_by(**self._key))

    def latest_notes(self) -> dict[str, Any] | None:
        with self._database.reading() as connection:
            return next((manifest["notes"] for _, manifest in self._manifests(connection)), None)

    def erased(self) -> int:
        """The number of the latest erasure that they have all obeyed, or 0."""
        with self._database.reading() as connection:
            return self._erased(connection)

    def _erased(self, connection: sql.Connection) -> int:
        return connection.scalar(sql.select(sql.func.max(snapshots.c.erased)).filter_by(**self._key)) or 0

    def _manifests(self, connection: sql.Connection) -> Iterator[tuple[int, dict[str, Any]]]:
        query = self._newest_first().add_columns(snapshots.c.manifest, snapshots.c.checksum)
        for identity, text, expected in connection.execute(query).all():
            if hashlib.sha256(text).hexdigest() != expected:
                self._warn(identity, "its manifest fails its checksum")
                continue
            manifest = json.loads(text)
            if manifest["format"] > FORMAT:
                raise GraphtideError(
                    f"A later graphtide wrote the snapshot of {self._owner}. Upgrade this one."
                )
            yield identity, manifest

    def _newest_first(self) -> sql.Select:
        return sql.select(snapshots.c.id).filter_by(**self._key).order_by(snapshots.c.id.desc())

    def _warn(self, identity: int, cause: str) -> None:
        log.warning("Snapshot %d of %s is corrupt (%s). Trying the one before.", identity, self._owner, cause)


def _manifest(snapshot: Snapshot, chunks: list[bytes]) -> bytes:
    return json.dumps(
        {
            "format": FORMAT,
            "model_version": snapshot.model_version,
            "notes": snapshot.notes,
            "layout": layout_of(snapshot.arrays),
            "checksums": list(map(checksum, chunks)),
        }
    ).encode()


def _chunks(connection: sql.Connection, snapshot: int, count: int) -> Iterator[bytes]:
    for number in range(count):
        query = sql.select(snapshot_chunks.c.content).filter_by(snapshot=snapshot, number=number)
        if (chunk := connection.scalar(query)) is None:
            raise ValueError("a chunk is missing")
        yield chunk
