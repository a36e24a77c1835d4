"""Times as people give them, and as records hold them: microseconds since 1970, UTC."""

from datetime import UTC, datetime, timedelta

from graphtide_schemas.formats import BadRecord
from graphtide_schemas.kinds import MICROSECONDS

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

Time = datetime | float  # a datetime with a zone, or seconds since 1970


def to_microseconds(time: Time) -> int:
    if not isinstance(time, datetime):
        return round(time.__float__() * MICROSECONDS)  # numpy's narrow types would overflow
    if time.tzinfo is None:
        raise BadRecord(f"the time {time} has no zone; give it one, such as tzinfo=UTC")
    return (time - EPOCH) // MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND
