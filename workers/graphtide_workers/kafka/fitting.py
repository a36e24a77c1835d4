"""Encode what is published so that it fits its topic. What had to be cut says so."""

from dataclasses import replace

import pyarrow as pa

from graphtide_schemas.codec import encode, encode_predictions, prediction_keys
from graphtide_schemas.formats import Framing
from graphtide_schemas.queries import Answer
from graphtide_schemas.records import DeadLetter

TRUNCATED = "truncated"
_LONGEST_KEY_BYTES = 8192
_ERROR_CHARACTERS = 2000

# The lists that are halved, each until it is at its least, before the next is touched.
_PREDICTION_LISTS = {"embeddings": 0, "next_partners": 0, "beliefs": 1, "entities": 1, "reasons": 0}
_ANSWER_LISTS = ("ranked", "causes", "attributes", "embedding")


def fit_letter(letter: DeadLetter, framing: Framing, limit: int) -> bytes:
    spare = limit - len(encode(letter.cut_to(0), framing)) - 32  # for the lengths, which may grow
    return encode(letter.cut_to(spare), framing)


def fit_answer(answer: Answer, framing: Framing, limit: int) -> bytes:
    limit -= len(answer.query_id.encode())  # its key
    answer = replace(answer, error=answer.error and answer.error[:_ERROR_CHARACTERS])
    value = encode(answer, framing)
    for name in _ANSWER_LISTS:
        while len(value) > limit and (items := getattr(answer, name)):
            count = min(len(items) - 1, len(items) * limit // len(value))
            kept = dict(list(items.items())[:count]) if isinstance(items, dict) else items[:count]
            answer = replace(answer, **{name: kept, "flags": _flagged(answer.flags)})  # type: ignore[arg-type]
            value = encode(answer, framing)
    return value


def fit_predictions(predictions: pa.RecordBatch, framing: Framing, limit: int) -> list[bytes]:
    values = encode_predictions(predictions, framing)
    if max(map(len, values), default=0) + _LONGEST_KEY_BYTES > limit:
        for row, key in enumerate(prediction_keys(predictions)):
            if len(key) + len(values[row]) > limit:
                values[row] = _cut_prediction(predictions.slice(row, 1), framing, limit - len(key))
    return values


def _cut_prediction(prediction: pa.RecordBatch, framing: Framing, limit: int) -> bytes:
    (fields,) = prediction.to_pylist()
    fields["flags"] = _flagged(fields["flags"])
    for name, least in [*_PREDICTION_LISTS.items(), ("beliefs", 0)]:
        while len(fields[name]) > least:
            fields[name] = fields[name][: len(fields[name]) // 2]
            fields["about"] *= fields["about"] < len(fields["entities"])
            (value,) = encode_predictions(pa.RecordBatch.from_pylist([fields], prediction.schema), framing)
            if len(value) <= limit:
                return value
    raise AssertionError("even an event's own ids do not fit the topic")


def _flagged(flags: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*flags, TRUNCATED]))
