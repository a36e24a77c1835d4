"""Spans of time as people write them."""

from datetime import timedelta

from graphtide_schemas.errors import GraphtideError

Span = str | float | timedelta
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(span: Span) -> float:
    """Text such as "90", "15m" or "7d", a timedelta, or seconds."""
    if isinstance(span, timedelta):
        span = span.total_seconds()
    text = span if isinstance(span, str) else f"{span:f}"
    number = text.rstrip("smhdw")
    unit = text[len(number) :]
    if unit not in _UNITS or not number.replace(".", "", 1).isdecimal():
        raise GraphtideError(f"{span!r} is not a span of time. Write it like 90s, 15m, 12h, 7d or 2w.")
    return float(number) * _UNITS[unit]
