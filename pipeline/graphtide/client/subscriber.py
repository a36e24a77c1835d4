"""Receives predictions."""

from collections.abc import Iterator
from typing import Self

import pyarrow as pa
from confluent_kafka import Message

from graphtide.client.connection import as_settings, require_topics
from graphtide.client.reading import Reader, place_of
from graphtide.client.registry import framing_for
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode_predictions
from graphtide_schemas.event_columns import with_kind_names
from graphtide_schemas.fields import read_prediction
from graphtide_schemas.formats import BadRecord
from graphtide_schemas.records import Prediction


class Subscriber:
    """Iterates over committed predictions, from the first that Kafka has kept or, if `latest`, from now.

    Subscribers with the same `group` share the work and resume where they stopped; one that crashes sees its
    last few seconds again. With `idle`, iteration ends when nothing new has come for that many seconds.
    """

    def __init__(
        self,
        settings: Settings | str | None = None,
        *,
        group: str | None = None,
        latest: bool = False,
        idle: float | None = None,
    ) -> None:
        settings = as_settings(settings)
        require_topics(settings, settings.topics.predictions)
        self._framing = framing_for(settings)
        self._reader = Reader(settings, settings.topics.predictions, group, latest)
        self._idle = idle
        self._fetched: list[Message] = []  # and not decoded yet
        self._rows: Iterator[tuple[dict, Message]] = iter(())  # decoded, and not handed out yet
        self._handed_out: list[Message] = []
        self._revocations = 0  # the reader's count when those were fetched

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._handed_out = []  # the caller failed on them, so the group must see them again
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Prediction:
        self._move_on()
        while (row := next(self._rows, None)) is None:
            predictions, messages = self._next_batch()
            self._rows = zip(with_kind_names(predictions).to_pylist(), messages, strict=True)
        fields, message = row
        self._handed_out = [message]
        return read_prediction(fields)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The same predictions as batches of `graphtide_schemas.columns.PREDICTIONS`, many times faster."""
        while True:
            self._move_on()
            try:
                predictions, self._handed_out = self._next_batch()
            except StopIteration:
                return
            yield predictions

    def put_back(self, count: int) -> None:
        """Before closing, leave the last rows of the latest batch for the group to see again."""
        del self._handed_out[len(self._handed_out) - count :]

    def close(self) -> None:
        self._settle()
        self._reader.close()

    def _move_on(self) -> None:
        self._settle()
        self._reader.keep_up()
        if self._revocations != self._reader.revocations:
            self._fetched = []
            self._rows = iter(())

    def _settle(self) -> None:
        for message in {each.partition(): each for each in self._handed_out}.values():
            self._reader.done_with(message)
        self._handed_out = []

    def _next_batch(self) -> tuple[pa.RecordBatch, list[Message]]:
        """An unreadable record raises once, in its turn, and the next call goes on after it."""
        while True:
            messages = self._fetched = self._fetched or next(self._reader.batches(self._idle))
            self._revocations = self._reader.revocations
            predictions, positions, refused = decode_predictions([m.value() for m in messages], self._framing)
            end, reason = refused[0] if refused else (len(messages), "")
            if count := int(positions.searchsorted(end)):
                self._fetched = messages[end:]
                return predictions.slice(0, count), [messages[each] for each in positions[:count].tolist()]
            self._fetched = messages[end + 1 :]
            if refused:
                self._reader.done_with(messages[end])
                raise BadRecord(f"Cannot read the record at {place_of(messages[end])}: {reason}")
