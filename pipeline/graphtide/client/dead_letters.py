"""Reads refused records, and sends them again."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from graphtide.client.connection import require_topics
from graphtide.client.reading import Reader, place_of
from graphtide.client.registry import framing_for
from graphtide.client.sending import Sender
from graphtide.config.settings import Settings
from graphtide_schemas.codec import decode, decode_events, decode_query, encode_events
from graphtide_schemas.event_columns import carriers
from graphtide_schemas.event_ids import Fetched, with_event_ids
from graphtide_schemas.formats import BadRecord, Framing
from graphtide_schemas.records import DeadLetter
from graphtide_schemas.validation import Sifted

_REPLAY = "graphtide-replay-"

MapSource = Callable[[DeadLetter], Sifted]  # reads a record of a source by today's mapping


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


def replay_dead_letters(
    settings: Settings, letters: Iterable[DeadLetter], map_source: MapSource | None = None
) -> Replay:
    """Send again those that can be read and are valid by now, as after a registry was configured.

    Replaying the same letter twice applies its event once. A source's record goes to graphtide's own topics.
    """
    framing = framing_for(settings)
    sent = 0
    still_refused = []
    with Sender(settings) as sender:
        for letter in letters:
            try:
                topic, key, value = _resendable(letter, settings, framing, map_source)
                sender.send(topic, key, [value])
                sent += 1
            except BadRecord as error:
                still_refused.append((letter.place, str(error)))
        sender.flush()
    return Replay(sent, still_refused)


def _resendable(
    letter: DeadLetter, settings: Settings, framing: Framing, map_source: MapSource | None
) -> tuple[str, bytes | None, bytes | None]:
    """The topic, the key and the value."""
    if letter.omitted_bytes:
        raise BadRecord("the dead letter holds only a part of the record")
    if letter.topic == settings.topics.queries:
        decode_query(letter.value, framing)
        return letter.topic, letter.key, letter.value
    fetched = Fetched(letter.topic, letter.partition, [letter.offset])
    if letter.topic in settings.topics.inputs:
        events, _, refused = decode_events([letter.value], fetched, framing)
        topic = letter.topic
    elif map_source and any(each.topic == letter.topic for each in settings.sources):
        events, _, refused = map_source(letter)
        events = events if refused else with_event_ids(events, fetched)
        topic = settings.topics.inputs[int(carriers(events).max(initial=0))]
    else:
        raise BadRecord("it did not come from one of the input topics")
    if refused:
        raise BadRecord(refused[0][1])
    stream = _replay_stream(letter, events["stream"][0].as_py(), events["sequence"][0].as_py())
    events = events.drop_columns(["stream", "sequence"])
    events = events.append_column("stream", [stream]).append_column("sequence", [0])
    return topic, stream.encode(), encode_events(events, framing)[0]


def _replay_stream(letter: DeadLetter, stream: str | None, sequence: int | None) -> str:
    """A stream of one record, by which a second replay is known even long after the first."""
    if stream is not None and stream.startswith(_REPLAY):
        return stream
    origin = letter.place if stream is None else f"{stream}:{sequence}"
    return _REPLAY + hashlib.sha256(origin.encode()).hexdigest()[:32]
