"""Memory follows a file's real rows, whatever pads them."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphtide.files import FileError, json_rows, limits, read_events, text
from graphtide.files.formats import open_table

CSV = b"source,target,time\na,b,1\n"
OBJECT = b'{"source":"a","target":"b","time":1}'
WIDE = b"source,target,time" + b"".join(b",c%d" % each for each in range(1500)) + b"\na,b,1" + b",1" * 1500
READ_ALL = """
import sys
from graphtide.files import FileError, read_events
for path in sys.argv[1:]:
    try:
        print(len(read_events(path)), "rows")
    except FileError as error:
        print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def padded(head, padding, mebibytes=320, tail=b"", compress=gzip.compress):
    piece = compress(padding * ((1 << 20) // len(padding)))
    return compress(head) + piece * mebibytes + compress(tail)


def test_small_files_that_unpack_to_gigabytes_take_little_memory(saved, tmp_path):
    keys = "".join(f'{{"source":"a","target":"b","time":1,"k{each}":1}}\n' for each in range(40_000))
    text_column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 60_000])
    pyarrow.parquet.write_table(pa.table({"t": text_column}), tmp_path / "text.parquet", store_schema=False)
    pyarrow.parquet.write_table(pa.table({"t": pa.nulls(1 << 24, pa.int8())}), tmp_path / "nulls.parquet")
    expected = {
        saved(padded(CSV, b"\n"), "blank.csv.gz"): "blank rows",
        saved(padded(CSV, b"\n", compress=bz2.compress), "blank.csv.bz2"): "blank rows",
        saved(padded(CSV, b",,\r\n", compress=lzma.compress), "commas.csv.xz"): "blank rows",
        saved(padded(CSV, b"# x\n"), "comments.csv.gz"): "blank rows and comments",
        saved(padded(WIDE, b"\n"), "wide.csv.gz"): "blank rows",
        saved(padded(CSV, b" "), "spaces.csv.gz"): "line 3: a row is longer",
        saved(padded(CSV + b'"', b"\n"), "quote.csv.gz"): "line 3: a quote opens",
        saved(padded(CSV, b"a,b" + b"|" * 999_999 + b",1\n", 60), "bars.csv.gz"): "61 rows",
        saved(padded(OBJECT, b"\n"), "blank.jsonl.gz"): "blank rows",
        saved(padded(OBJECT, b"\n{}"), "empty.jsonl.gz"): "blank rows",
        saved(padded(b"[" + OBJECT, b"\n", tail=b"]"), "blank.json.gz"): "200 times its size",
        saved(padded(b'{"a":[', b"0,"), "long.json.gz"): "a row is longer",
        saved(keys, "keys.jsonl"): "more than 2,000 columns",
        tmp_path / "text.parquet": "200 times its size",
        tmp_path / "nulls.parquet": "blank rows",
    }
    done = subprocess.run([sys.executable, "-c", READ_ALL, *expected], capture_output=True, text=True)
    *results, peak = done.stdout.splitlines()
    for result, wanted in zip(results, expected.values(), strict=True):
        assert wanted in result
    assert int(peak) < 1_000_000  # kilobytes


def test_a_spreadsheets_million_empty_rows_are_read(saved):
    assert len(read_events(saved(CSV + b",,\r\n" * (limits.FREE_EMPTY_ROWS - 2)))) == 1


def test_rows_that_share_no_keys_are_refused(saved):
    rows = "".join(f'{{"time":1,"k{each % 1900}":1}}\n' for each in range(20_000))
    with pytest.raises(FileError, match="share so few keys"):
        read_events(saved(rows, "sparse.jsonl"))


def test_workbooks_are_bounded(saved, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["source", "target", "time"])
    book.active["XFD3"] = "far"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(FileError, match="more than 2,000 columns"):
        read_events(tmp_path / "far.xlsx")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (1 << 25))
    with pytest.raises(FileError, match="200 times its size"):
        read_events(saved(packed.getvalue(), "padded.xlsx"))


CELLS = st.text('ab ,"\né', min_size=1, max_size=5).filter(lambda cell: cell == cell.strip())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, st.integers(0, 2)), min_size=1, max_size=10), st.integers(44, 60))
def test_cells_and_line_numbers_do_not_depend_on_where_blocks_end(tmp_path_factory, rows, size):
    folder = tmp_path_factory.mktemp("blocks")
    csv = "source,target,time\r\n"
    lines = []
    for cell, blanks in rows:
        lines.append(csv.count("\n") + 1)
        csv += pl.DataFrame([[cell], ["b"], [1]]).write_csv(include_header=False) + "\r\n" * blanks
    objects = [json.dumps({"source": cell}, ensure_ascii=False) for cell, _ in rows]
    files = {"a.csv": csv, "a.jsonl": "\n".join(objects), "a.json": "[" + ",\n".join(objects) + "]"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", size)
        patch.setattr(json_rows, "BLOCK_BYTES", size)
        for name, content in files.items():
            (folder / name).write_bytes(content.encode())
            table = open_table(folder / name, known=["source", "target"])
            assert table.frame["source"].to_list() == [cell for cell, _ in rows]
            assert table.lines.tolist() == (lines if name == "a.csv" else list(range(1, len(rows) + 1)))
