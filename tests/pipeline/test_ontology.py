import pytest

from graphtide.config.ontology import Ontology, OntologyError
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction, Participant

SHOP = """
[entities]
payment = { transient = true }
card = { attributes = { limit = "number" } }

[interactions.pay]
anchor = "card"
roles = { payment = { type = "payment" }, card = { type = "card" } }

[targets]
fraud = { entity = "payment", classes = ["no", "yes"] }
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "shop.toml").write_text(text)
        return Ontology.load(tmp_path / "shop.toml")

    return load


def test_round_trips(load):
    shop = load(SHOP)
    assert Ontology.model_validate_json(shop.model_dump_json()) == shop == load(shop.to_toml())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("transient", "transiant", "entities.payment.transiant"),
        ('anchor = "card"', 'anchor = "shop"', "'shop' is not one of its roles"),
        ('anchor = "card"', 'anchor = "payment"', "must be long-lived"),
        ('type = "card"', 'type = "cards"', "no entity type 'cards'"),
        ('"no", ', "", "two or more distinct classes"),
        ("[targets]", "[targets", "line 10"),
    ],
)
def test_mistakes_are_named(load, old, new, message):
    with pytest.raises(OntologyError, match=message):
        load(SHOP.replace(old, new))


def test_the_first_anchor_moves_to_the_front(load):
    roles = ["payment", "shop", "card", "card"]
    participants = [Participant(role, role, str(place)) for place, role in enumerate(roles)]
    batch = to_batch([Interaction(name, participants) for name in ("pay", "pay", "other")]).slice(1)
    moved = load(SHOP).anchor_first(batch)["participants"].to_pylist()
    assert ["".join(each["id"] for each in row) for row in moved] == ["2013", "0123"]


def test_only_additions_are_compatible(load):
    shop = load(SHOP)
    grown = load(SHOP.replace('"yes"', '"yes", "maybe"').replace("limit =", 'age = "number", limit ='))
    assert grown.conflicts_with(shop) == []
    assert "entities.card.attributes.age was removed" in shop.conflicts_with(grown)
    assert load(SHOP.replace('"number"', '"text"')).conflicts_with(shop) == [
        "entities.card.attributes.limit changed from 'number' to 'text'"
    ]
    assert shop.conflicts_with(load(SHOP.replace('"no", "yes"', "")))
