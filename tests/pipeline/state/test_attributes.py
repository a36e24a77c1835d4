import numpy as np
import pytest

from graphtide.features.attributes import Encoding
from graphtide_schemas.codec import to_batch
from graphtide_schemas.records import Interaction

SEEN = [
    {"size": 2.0, "ok": True, "tag": "a", "place": [0.0, 10.0]},
    {"size": 6.0, "ok": False, "tag": "b", "place": [2.0, 30.0]},
]


def column(rows):
    return to_batch([Interaction.between("a", "b", attributes=row) for row in rows])["attributes"]


def test_every_sort_of_attribute_decodes_to_what_was_encoded():
    encoding = Encoding.fit(column(SEEN))
    encoded = encoding.encode(column([{}, *SEEN]).slice(1))
    assert [
        {field.name: field.decode(row[span]) for field, span in encoding.spans()} for row in encoded.values
    ] == SEEN
    assert encoded.present.all() and not encoded.spare.any()


@pytest.mark.parametrize(
    "new", [{"colour": "red"}, {"tag": "z"}, {"size": "large"}, {"place": [1.0]}, {"n": 1e38}]
)
def test_what_training_never_saw_is_hashed(new):
    encoded = Encoding.fit(column(SEEN)).encode(column([new, {}]))
    assert encoded.spare[0].any() and np.isfinite(encoded.spare).all()
    assert encoded.carries.tolist() == [True, False]
