"""The API's OpenAPI description, made from the shapes that it checks and the Avro schemas that it follows.

To renew the copy in the manual: python -m graphtide_workers.web.openapi > docs/openapi.json
"""

import json
from typing import Any

from pydantic.json_schema import models_json_schema

from graphtide.client.scoring import AVRO
from graphtide_schemas.formats import ANSWER, PREDICTION
from graphtide_workers.web.bodies import Event, Queries

_REFERENCE = "#/components/schemas/{model}"
_PLAIN_TYPES = {"int": "integer", "long": "integer", "float": "number", "double": "number"}
_ERRORS = {
    "400": "The body is not acceptable.",
    "401": "The token is missing or wrong.",
    "403": "The request is from another site, or is off loopback while no token is set.",
    "413": "The body is too large.",
    "429": "Too many calls are waiting.",
    "503": "No worker can answer now. Try again.",
}


def description() -> dict[str, Any]:
    _, shapes = models_json_schema([(Event, "validation"), (Queries, "validation")], ref_template=_REFERENCE)
    prediction = _from_avro(json.loads(PREDICTION.text), {})
    prediction["properties"]["time"] = {"type": "string", "format": "date-time"}
    answers = {"type": "array", "items": _named("Answer")}
    score = _call(
        "score",
        "The prediction that an event would get now. It changes no state.",
        {"anyOf": [_named("Event"), {"type": "object", "description": "With `source`, one of its records."}]},
        _named("Prediction"),
    )
    score["parameters"] = [
        {"name": "source", "in": "query", "description": "A source's topic.", "schema": {"type": "string"}}
    ]
    score["requestBody"]["content"][AVRO] = {}
    score["responses"]["200"]["content"][AVRO] = {}
    queries = _call(
        "ask",
        "An answer to each query, in their order.",
        _named("Queries"),
        {"type": "object", "properties": {"answers": answers}},
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "graphtide", "version": "1"},
        "security": [{"token": []}, {}],
        "paths": {"/v1/score": {"post": score}, "/v1/queries": {"post": queries}},
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {
                **shapes["$defs"],
                "Prediction": prediction,
                "Answer": _from_avro(json.loads(ANSWER.text), {}),
            },
        },
    }


def _named(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=name)}


def _call(name: str, summary: str, takes: Any, gives: Any) -> dict[str, Any]:
    errors = {
        status: {"description": text, "content": {"text/plain": {}}} for status, text in _ERRORS.items()
    }
    return {
        "operationId": name,
        "summary": summary,
        "requestBody": {"required": True, "content": {"application/json": {"schema": takes}}},
        "responses": {
            "200": {"description": "OK", "content": {"application/json": {"schema": gives}}},
            **errors,
        },
    }


def _from_avro(avro: Any, named: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of an Avro type. `named` gathers the types that later fields refer to."""
    match avro:
        case str():
            return named.get(avro.rpartition(".")[2]) or {"type": _PLAIN_TYPES.get(avro, avro)}
        case list():
            return {"anyOf": [_from_avro(each, named) for each in avro]}
        case {"type": "array"}:
            return {"type": "array", "items": _from_avro(avro["items"], named)}
        case {"type": "enum"}:
            named[avro["name"]] = {"enum": avro["symbols"]}
        case {"type": "record"}:
            fields = {each["name"]: _from_avro(each["type"], named) for each in avro["fields"]}
            named[avro["name"]] = {"type": "object", "properties": fields}
        case _:
            return _from_avro(avro["type"], named)
    return named[avro["name"]]


if __name__ == "__main__":
    print(json.dumps(description(), indent=1))
