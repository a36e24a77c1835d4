import gzip
import json
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphtide import simulate
from graphtide.config.ontology import Ontology
from graphtide.files import FileError, limits, read_events, read_labels, read_truth
from graphtide_schemas.codec import decode_events, encode_events
from graphtide_schemas.columns import EVENTS
from graphtide_schemas.kinds import Kind
from graphtide_schemas.streams import file_stream
from tests.support.files import attributes, ids

SECOND = 1_000_000
ROWS = [("007", "NA", 1.5, 1700000000), ("NA", "#tag", -2.25, 1700000060), ("7", "007", 1234.5, 1700003600)]
NAMES = ["source", "target", "weight", "time"]
BODY = "007,NA,1.5,1700000000\nNA,#tag,-2.25,1700000060\n7,007,1234.5,1700003600\n"
CLEAN = "source,target,weight,time\n" + BODY


def with_times(*times):
    rows = zip(ROWS, times, strict=True)
    return "source,target,weight,time\n" + "".join(f'{a},{b},{w},"{time}"\n' for (a, b, w, _), time in rows)


def test_rows_become_interactions_with_text_ids(saved):
    events = read_events(saved(CLEAN))
    batch = events.slice()
    assert batch.schema == EVENTS
    assert ids(events) == [["007", "NA"], ["NA", "#tag"], ["7", "007"]]
    assert attributes(events) == [{"weight": 1.5}, {"weight": -2.25}, {"weight": 1234.5}]
    assert batch["time"].to_pylist() == [row[3] * SECOND for row in ROWS]
    assert batch["kind"].to_pylist() == [Kind.INTERACTION] * 3
    assert batch["event_id"].to_pylist()[:2] == ["6f7e20c58eecd0d0:0", "951e84bb863f8300:1"]


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\nNA", "\n\n  \n,,,\nNA") + "\n\n",
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and quotes": CLEAN.replace(",NA,", ', "NA" , '),
    "title": "Export of 2 May\nRows:,3\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "#" + CLEAN,
    "header case": "Source , TARGET,weight,Timestamp\n" + BODY,
    "pandas index": "".join(f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(CLEAN.split())),
    "snap": "# Directed graph\n# Nodes: 4 Edges:\n" + BODY.replace(",", " ") + "# the very end\n",
    "aligned": "% konect\n" + BODY.replace(",", "    "),
    "milliseconds": with_times(*(row[3] * 1000 for row in ROWS)),
    "nanoseconds": with_times(*(row[3] * 10**9 + 1 for row in ROWS)),
    "iso": with_times("2023-11-14 22:13:20", "2023-11-14T22:14:20.000", "2023-11-14T23:13:20"),
    "zones": with_times("2023-11-14T22:13:20Z", "2023-11-14T23:14:20+01:00", "2023-11-14 18:13:20 -0500"),
    "day first": with_times("14/11/2023 22:13:20", "14/11/2023 22:14:20", "14/11/2023 23:13:20"),
    "month first": with_times("11/14/2023 10:13:20 PM", "11/14/2023 22:14:20", "11/14/2023 23:13:20"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(saved, name):
    assert read_events(saved(SAME[name], "other.txt")).slice() == read_events(saved(CLEAN)).slice()


def test_an_unsorted_file_gives_the_same_events_with_ids_that_name_its_rows(saved):
    clean = read_events(saved(CLEAN))
    unsorted = read_events(saved("\n".join(CLEAN.split()[row] for row in (0, 3, 1, 2))))
    origin = ["event_id", "stream", "sequence"]
    assert unsorted.slice().drop_columns(origin) == clean.slice().drop_columns(origin)
    assert [each.partition(":")[2] for each in unsorted.slice()["event_id"].to_pylist()] == ["1", "2", "0"]
    assert file_stream(unsorted.stream).digest == file_stream(clean.stream).digest


def test_a_row_that_repeats_an_id_with_its_time_and_participants_is_left_out(saved):
    events = read_events(saved("event_id,source,target,time\nx,a,b,1\nx,a,b,1\nx,a,c,1\n,a,b,2\n,a,b,2\n"))
    assert events.file_rows.tolist() == [0, 2, 3, 4]
    assert ids(events) == [["a", "b"], ["a", "c"], ["a", "b"], ["a", "b"]]
    assert "1 resent row" in events.notes[0] and events.file_length == 5


def test_every_format_gives_the_same_events(saved, tmp_path):
    frame = pl.DataFrame(ROWS, schema=NAMES, orient="row")
    frame.write_parquet(tmp_path / "events.parquet")
    dated = pd.DataFrame(ROWS, columns=NAMES).assign(time=lambda rows: pd.to_datetime(rows.time, unit="s"))
    lines = "\n\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS)
    sources = [
        saved(gzip.compress(CLEAN.encode()), "events.CSV.GZ"),
        saved(lines, "events.jsonl"),
        tmp_path / "events.parquet",
        frame,
        frame.lazy(),
        dated,
        dated.set_index("time"),
    ]
    for source in sources:
        assert read_events(source).slice() == read_events(saved(CLEAN)).slice()


REFUSED = [
    (CLEAN.replace("1700000060", "soon"), "line 3: 'soon' in column 'time'"),
    ("# a\n\n" + CLEAN.replace("\n7,", "\n\n# b\n,"), "line 8: the empty cell in column 'source'"),
    (CLEAN.replace("007,NA", '"0\n07",NA').replace("1234.5", "x1"), "line 5: 'x1' in column 'weight'"),
    (CLEAN.replace("-2.25", "inf"), "line 3: 'inf'"),
    (CLEAN.replace("-2.25", "1e300"), "line 3: attribute 'weight'"),
    (CLEAN + "#tag,7\n", "line 5: .* has 2 cells where 4"),
    (CLEAN.replace("#tag", '"tag'), "line 3: a quote opens"),
    (CLEAN.replace("1700000060", "1700000060000"), "line 3: .* another unit"),
    (with_times("01/02/2024", "02/02/2024", "03/02/2024"), "line 2: .* day or month first"),
    (with_times("01/02/24", "02/02/24", "03/02/24"), "line 2: .* not a time"),
    (with_times(20240101, 20240102, 20240103), "may be a date"),
    (with_times(45000.5, 45001.25, 45002), "spreadsheet"),
    ("source;target;time;amount\na;b;1;1.234\n", "line 2: '1.234' .* reads two ways"),
    ("source,target,time,amount\na,b,1,$5\n", "number with a unit"),
    ("source,target,time,op\na,b,1,add_edge\na,b,2,read\n", "line 3: 'read' in column 'op'"),
    ("source,target,time,op\na,b,1,add_node\n", "should be empty for a node"),
    ("source,target,time,time\na,b,1,2\n", "two columns named 'time'"),
    ("1385982020 454 640\n1385982040 1 939\n", "--names time,source,target"),
    ("who,whom,time\na,b,1\n", "Its columns are: who, whom, time"),
    ("source,target,time\n", "no rows"),
    ("", "no rows"),
    (CLEAN.replace("#tag", "é").encode("cp1252"), "line 3: not UTF-8"),
    (CLEAN.replace("#tag", "x" * 5000), "line 3: .* 4,096 bytes"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[each[1] for each in REFUSED])
def test_bad_or_ambiguous_input_names_its_place_and_cause(saved, content, message):
    with pytest.raises(FileError, match=message):
        read_events(saved(content))


def test_broken_containers_are_refused(saved, monkeypatch):
    row = '{"source": "a", "target": "b", "time": 1}\n'
    for name, content, message in [
        ("a.jsonl", row + '{"source": "a",\n', "line 2: not valid JSON"),
        ("b.jsonl", row + '{"a":' + "[" * 100_000, "line 2: more than 2000"),
        ("c.csv.gz", gzip.compress(CLEAN.encode())[:-9], "c.csv.gz: Compressed file ended"),
        ("d.parquet", CLEAN, "d.parquet"),
    ]:
        with pytest.raises(FileError, match=message):
            read_events(saved(content, name))
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10_000)
    with pytest.raises(FileError, match="Split it"):
        read_events(saved(gzip.compress(CLEAN.encode() * 1000), "e.csv.gz"))


def test_options_settle_what_is_ambiguous(saved):
    dates = saved('source,target,time,amount\na,b,01/02/2024,"1,234"\n')
    events = read_events(dates, time_format="%d/%m/%Y", time_zone="Europe/Paris", decimal=",")
    assert events.times[0] == datetime(2024, 1, 31, 23, tzinfo=UTC).timestamp() * SECOND
    assert attributes(events) == [{"amount": 1.234}]
    days = read_events(saved("source,target,time\na,b,45292.5\n"), time_format="spreadsheet")
    assert days.times[0] == datetime(2024, 1, 1, 12, tzinfo=UTC).timestamp() * SECOND
    assert ids(read_events(saved("900 1 2\n"), names=["time", "source", "target"])) == [["1", "2"]]
    with pytest.raises(FileError, match=r"line 2: .* comes twice in Europe/Paris"):
        read_events(saved("source,target,time\na,b,2024-10-27 02:30\n"), time_zone="Europe/Paris")


def test_attributes_of_every_sort(saved):
    text = 'source,target,time,n,ok,zip,v,note\na,b,1,NA,true,00501,"[1, 2.5]",NA\na,b,2,3,FALSE,10001,,# x\n'
    assert attributes(read_events(saved(text))) == [
        {"note": "NA", "ok": True, "v": [1, 2.5], "zip": "00501"},
        {"n": 3, "note": "# x", "ok": False, "zip": "10001"},
    ]


def test_ops_and_the_start_graph_survive_the_wire(saved):
    text = "time,op,source,target\n1,add_node,1,\n1,add_edge,1,2.0\n1,delete_edge,1,2.0\n2,add_edge,2,1.0\n"
    events = read_events(saved(text))
    batch = events.slice()
    assert batch["kind"].to_pylist() == [Kind.ADD_NODE, Kind.ADD_EDGE, Kind.DELETE_EDGE, Kind.ADD_EDGE]
    assert batch["start"].to_pylist() == [True, True, False, False]
    assert ids(events) == [["1"], ["1", "2"], ["1", "2"], ["2", "1"]]
    assert decode_events(encode_events(batch))[0].to_pylist() == batch.to_pylist()


def test_the_stream_follows_content_and_mapping(saved):
    path = saved(CLEAN)
    streams = [
        read_events(path).stream,
        read_events(path, source="target", target="source").stream,
        read_events(path, ignore=["weight"]).stream,
        read_events(saved(CLEAN.replace("#tag", "#tab"))).stream,
    ]
    assert len(set(streams)) == 4
    # A later release must give the same id, or publishing a file again would repeat its events.
    assert streams[0] == "file-cccfe87d8a25~7ed1bbc080493e9accc3"


def payments():
    rows = range(60)
    return pl.DataFrame(
        {
            "booked": [f"2024-01-01 00:{row:02}:00" for row in rows],
            "payment": [1000 + row for row in rows],
            "customer": [row % 11 for row in rows],
            "terminal": [row % 13 for row in rows],
            "amount": [row * 3 for row in rows],
        }
    )


def test_a_drafted_ontology_reads_the_file_again(saved):
    drafted = read_events(payments(), guess=True)
    ontology = Ontology.load(saved(drafted.ontology.to_toml(), "ontology.toml"))
    payment = ontology.interactions["payment"]
    assert payment.anchor == "customer"
    assert payment.roles["payment"].attributes == ("amount",)
    assert [ontology.is_transient(each) for each in payment.roles] == [True, False, False]
    assert read_events(payments(), ontology).slice() == drafted.slice()
    by_flags = read_events(payments(), time="booked", roles=["payment", "customer", "terminal"])
    assert by_flags.slice() == drafted.slice()
    assert ids(drafted)[12] == ["1", "1012", "12"]


def test_lists_are_split_but_ids_with_a_bar_are_not(saved):
    mail = saved("time,sender,recipients\n1,1,2|3\n2,2,1\n3,3,1 | 2|4\n")
    for flags in ({"guess": True}, {"source": "sender", "target": "recipients"}):
        events = read_events(mail, **flags)
        assert ids(events) == [["1", "2", "3"], ["2", "1"], ["3", "1", "2", "4"]]
        assert set(events.slice()["participants"].flatten().field("type").to_pylist()) == {"node"}
    logins = saved("source,target,time\nsso|1,sso|2,1\nsso|2,sso|3,2\n")
    assert ids(read_events(logins)) == [["sso|1", "sso|2"], ["sso|2", "sso|3"]]


def test_labels_arrive_late_in_a_stream_of_their_own(saved):
    labels = saved("entity,label\n1002,fraud\n1000,genuine\n", "labels.csv")
    events = read_events(payments(), labels=labels, label_delay=120, guess=True)
    rows = events.slice(0, 7).to_pylist()
    assert events.file_rows[:7].tolist() == [0, 1, 2, -1, 3, 4, -1]
    told = [(rows[each]["participants"][0]["id"], rows[each]["attributes"][0]["text"]) for each in (3, 6)]
    assert told == [("1000", "genuine"), ("1002", "fraud")]
    assert rows[3]["time"] == rows[0]["time"] + 120 * SECOND
    assert events.ontology.targets["label"].entity == "payment"
    assert events.slice().filter(events.kinds != Kind.LABEL) == read_events(payments(), guess=True).slice()
    assert read_labels(labels)["label"].to_list() == ["fraud", "genuine"]
    assert events.label_positions.tolist() == [1, 0]


def test_a_list_of_one_class_implies_the_other(saved):
    events = read_events(payments(), labels=saved("entity,label\n1002,fraud\n", "labels.csv"), guess=True)
    assert events.ontology.targets["label"].classes == ("fraud", "not fraud")


def test_timed_labels_may_be_numbers_and_withdrawn(saved):
    labels = saved("entity,risk,time\n007,0.5,1700000001\n007,,1700000002\n", "labels.csv")
    events = read_events(saved(CLEAN), labels=labels)
    assert attributes(events)[1:3] == [{"value": 0.5}, {}]
    assert events.ontology.targets["risk"].classes == ()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("entity,label\nx,a\ny,b\n", "nor any other labelled entity"),
        ("entity,label\n1,a\n2,b\n", "customer and terminal alike"),
        ("entity,label\n1000,\n", "gives no entity a label"),
        ("1000,a\n1001,b\n", "no header"),
        ("ann,a\nbob,b\ncy,a\n", "no header"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(saved, labels, message):
    with pytest.raises(FileError, match=message):
        read_events(payments(), labels=saved(labels, "labels.csv"), guess=True)


def test_truth_aligns_with_an_unsorted_file(saved):
    events = read_events(saved("source,target,time\na,b,3\nc,d,1\ne,f,2\n"))
    truth = read_truth(saved("anomalous\n1\n0\n0\n", "truth.csv"))
    assert truth[events.file_rows].tolist() == [False, False, True]


def test_batches_of_events_load_from_parquet(tmp_path):
    world = simulate.cybersecurity(events=1500)
    pyarrow.parquet.write_table(pa.table(world.events), tmp_path / "events.parquet")
    read = read_events(tmp_path / "events.parquet", world.ontology).slice()
    assert read.drop_columns(["stream", "sequence"]) == world.events.drop_columns(["stream", "sequence"])


IDS = st.text("ab0 ,;\"'#\né\t", min_size=1, max_size=5).filter(lambda text: text == text.strip())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(IDS, IDS, st.integers(0, 5)), min_size=1, max_size=12), st.integers(1, 5))
def test_any_ids_come_back_in_stable_time_order(tmp_path_factory, rows, size):
    path = tmp_path_factory.mktemp("ids") / "events.csv"
    pl.DataFrame(rows, schema=["source", "target", "time"], orient="row").write_csv(path)
    events = read_events(path)
    assert ids(events) == [list(row[:2]) for row in sorted(rows, key=lambda row: row[2])]
    assert pa.concat_batches(events.batches(size)) == events.slice()
