"""Reads refused records, and sends them again."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphtide.client.connection import require_topics
from graphtide.client.reading import Reader, place_of
from graphtide.client.registry import framing_for
from graphtide.client.sending import Sender
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode, decode_events, decode_query, encode_events
from graphtide_schemas.event_ids import Fetched
from graphtide_schemas.formats import BadRecord, Framing
from graphtide_schemas.records import DeadLetter

_REPLAY = "graphtide-replay-"


class Replay(NamedTuple):
    sent: int
    still_refused: list[tuple[str, str]]  # the place and the reason


def read_dead_letters(settings: Settings) -> Iterator[DeadLetter]:
    """All that the topic holds, oldest first."""
    require_topics(settings, settings.topics.dead_letters)
    framing = framing_for(settings)
    with Reader(settings, settings.topics.dead_letters) as reader:
        for messages in reader.batches(idle=0):
            for message in messages:
                try:
                    letter = decode(message.value(), framing)
                    if not isinstance(letter, DeadLetter):
                        raise BadRecord("it is not a dead letter")
                except BadRecord as error:
                    raise BadRecord(f"Cannot read the record at {place_of(message)}: {error}") from None
                yield letter


def replay_dead_letters(settings: Settings, letters: Iterable[DeadLetter]) -> Replay:
    """Send again those that can be read and are valid by now, as after a registry was configured.

    Replaying the same letter twice applies its event once.
    """
    framing = framing_for(settings)
    sent = 0
    still_refused = []
    with Sender(settings) as sender:
        for letter in letters:
            try:
                key, value = _resendable(letter, settings, framing)
                sender.send(letter.topic, key, [value])
                sent += 1
            except BadRecord as error:
                still_refused.append((letter.place, str(error)))
        sender.flush()
    return Replay(sent, still_refused)


def _resendable(
    letter: DeadLetter, settings: Settings, framing: Framing
) -> tuple[bytes | None, bytes | None]:
    """The key and the value."""
    if letter.omitted_bytes:
        raise BadRecord("the dead letter holds only a part of the record")
    if letter.topic not in settings.topics.inputs:
        raise BadRecord("it did not come from one of the input topics")
    if letter.topic == settings.topics.queries:
        decode_query(letter.value, framing)
        return letter.key, letter.value
    fetched = Fetched(letter.topic, letter.partition, [letter.offset])
    events, _, refused = decode_events([letter.value], fetched, framing)
    if refused:
        raise BadRecord(refused[0][1])
    stream = _replay_stream(letter, events["stream"][0].as_py(), events["sequence"][0].as_py())
    events = events.drop_columns(["stream", "sequence"])
    events = events.append_column("stream", [stream]).append_column("sequence", [0])
    return stream.encode(), encode_events(events, framing)[0]


def _replay_stream(letter: DeadLetter, stream: str | None, sequence: int | None) -> str:
    """A stream of one record, by which a second replay is known even long after the first."""
    if stream is not None and stream.startswith(_REPLAY):
        return stream
    origin = letter.place if stream is None else f"{stream}:{sequence}"
    return _REPLAY + hashlib.sha256(origin.encode()).hexdigest()[:32]
