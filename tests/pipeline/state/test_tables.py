import random
from zlib import crc32

import numpy as np
import pyarrow as pa
import pytest

from graphtide.tables.columns import Column, Table
from graphtide.tables.names import ABSENT, Vocabulary, digests


@pytest.mark.parametrize("seed", range(3))
def test_a_vocabulary_numbers_names_as_a_list_would(seed):
    draw, plain, vocabulary = random.Random(seed), [], Vocabulary()
    for _ in range(60):
        names = ["".join(draw.choices("aé\x1f0", k=draw.randrange(7))) for _ in range(draw.randrange(1, 40))]
        assert digests(names).tolist() == [crc32(name.encode()) for name in names]
        assert vocabulary.find(names).tolist() == [plain.index(n) if n in plain else ABSENT for n in names]
        plain += [name for name in dict.fromkeys(names) if name not in plain]
        assert vocabulary.intern(pa.array(["skipped", *names])[1:]).tolist() == list(map(plain.index, names))
        if draw.random() < 0.2:
            plain = plain[: draw.randrange(len(plain))]
            vocabulary.truncate(len(plain))
        elif draw.random() < 0.1:
            vocabulary.keep(np.arange(len(plain)) % 3 > 0)
            plain = [name for slot, name in enumerate(plain) if slot % 3]
        assert vocabulary.names.tolist() == plain


def test_a_column_carries_its_values_by_name_and_into_new_units():
    table = Table([Column("mean", "float32", (("age", "size"),), units=((40, 10), (0, 1)))], size=2)
    table["mean"][0] = [1, 5]
    table.declare([Column("mean", "float32", (("new", "age"),), units=((0, 1), (30, 5)))])
    assert table["mean"].tolist() == [[0, 4], [0, 0]]


def test_a_learned_column_starts_again_in_another_lineage_and_an_undeclared_one_stays():
    table = Table([Column("learned", "float32", lineage="a"), Column("fact", "int32")], size=1)
    table["learned"][:] = table["fact"][:] = 7
    table.declare([Column("learned", "float32", lineage="b")])
    assert (table["learned"][0], table["fact"][0]) == (0, 7)
