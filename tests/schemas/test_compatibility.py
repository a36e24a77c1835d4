"""The .avsc files against every schema that was released. avro/released.jsonl only ever gains lines."""

import json

import pytest

from graphtide_schemas import codec
from graphtide_schemas.formats import FORMATS, INTERACTION, RELEASED, Format, reader_for
from graphtide_schemas.kinds import Entity, Kind
from graphtide_schemas.queries import Question
from graphtide_schemas.records import Interaction
from tests.support.records import NOON

FIRST_FINGERPRINTS = [
    "352b501bc635622f",
    "c4a8e951adb51915",
    "6e62de5e2b5e02b4",
    "7a3af4cddcd19f33",
    "fcbd1c9cba156db8",
    "192dd3d79efef69e",
    "063d76497b400ceb",
]


def expanded(node, named):
    """The schema with each reference to a named type replaced by that type."""
    if isinstance(node, str):
        return named.get(node.removeprefix("graphtide."), node)
    if isinstance(node, list):
        return [expanded(each, named) for each in node]
    if node["type"] == "array":
        return node | {"items": expanded(node["items"], named)}
    if "name" not in node:
        return node["type"]
    name = node["name"].removeprefix("graphtide.")
    fields = [field | {"type": expanded(field["type"], named)} for field in node.get("fields", ())]
    named[name] = node | {"name": name, "fields": fields}
    return named[name]


def breaks(old, new):
    """Stricter than Avro asks, so that old readers go on too: only fields with defaults may be added."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in breaks(*pair)]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{old} became {new}"]
    if (old["type"], old.get("name")) != (new["type"], new.get("name")):
        return [f"{old.get('name')} was renamed"]
    if old["type"] == "array":
        return breaks(old["items"], new["items"])
    found = [f"{name} is gone" for name in old.get("symbols", ()) if name not in new["symbols"]]
    before, after = ({field["name"]: field for field in each["fields"]} for each in (old, new))
    found += [f"{name} is gone" for name in before.keys() - after.keys()]
    found += [
        f"{name} has no default" for name in after.keys() - before.keys() if "default" not in after[name]
    ]
    return found + [
        each for name in before.keys() & after for each in breaks(before[name]["type"], after[name]["type"])
    ]


def breaks_between(old_text, new_text):
    return breaks(expanded(json.loads(old_text), {}), expanded(json.loads(new_text), {}))


@pytest.mark.parametrize("released", RELEASED, ids=lambda each: each.name)
def test_todays_schema_is_compatible_with_each_released_one(released):
    assert breaks_between(released.text, reader_for(released).text) == []


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ('"name": "sequence"', '"name": "number"', ["sequence is gone"]),
        ('"name": "role"', '"name": "part"', ["role is gone", "part has no default"]),
        ('"items": "float"', '"items": "double"', ["float became double"]),
    ],
)
def test_a_breaking_change_is_noticed(before, after, found):
    assert breaks_between(INTERACTION.canonical, INTERACTION.text.replace(before, after)) == found


def test_todays_schemas_are_on_the_released_list():
    released = {each.canonical for each in RELEASED}
    assert [each.canonical for each in FORMATS.values() if each.canonical not in released] == []


def test_the_first_release_is_still_on_the_list():
    assert [each.header[2:].hex() for each in RELEASED[:7]] == FIRST_FINGERPRINTS


def test_bytes_of_the_first_release_keep_their_meaning():
    value = bytes.fromhex(
        "c301c4a8e951adb519150670617980c087a08ab0a806040c736f75726365086e6f646502610c7461"
        "726765740873686f70026200020c616d6f756e74020000000000000440000000000202650000"
    )
    expected = Interaction.between("a", Entity("shop", "b"), "pay", {"amount": 2.5}, time=NOON, event_id="e")
    assert codec.decode(value) == expected
    assert codec.decode_events([value]).events == codec.to_batch([expected])


def test_every_field_is_documented():
    def check(node):
        assert node.get("doc") or "name" not in node, node["name"]
        return node

    for each in FORMATS.values():
        json.loads(each.text, object_hook=check)


def test_the_enums_list_what_the_code_knows():
    def symbols(schema: Format, field):
        fields = {each["name"]: each["type"] for each in json.loads(schema.text)["fields"]}
        return fields[field]["symbols"]

    kinds = [kind.name.lower() for kind in Kind]
    assert symbols(FORMATS["graphtide.GraphEvent"], "kind") == kinds[:6]
    assert symbols(FORMATS["graphtide.Prediction"], "kind") == kinds[:7]
    assert symbols(FORMATS["graphtide.Query"], "question") == list(Question)
    assert symbols(FORMATS["graphtide.Answer"], "question") == list(Question)
