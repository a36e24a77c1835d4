"""Files in the shapes that people really have: each is read rightly, or refused with a remedy that works."""

import bz2
import gzip
import io
import json
import lzma
import re
import shlex
import sys
import uuid
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from graphtide.config.ontology import Ontology
from graphtide.files import FileError, read_events
from tests.support.files import attributes, entities, keywords

START = datetime(2024, 3, 1, 8, tzinfo=UTC)
T = int(START.timestamp())
ROWS = 40
random = np.random.default_rng(0)
PAIRS = [(1, 2), *(random.choice(np.arange(1, 13), 2, replace=False).tolist() for _ in range(ROWS - 1))]


def lines(header, row):
    """`row` is a format with the parties a and b, the row's number n, and its time as t and at."""
    made = [
        row.format(a=a, b=b, n=n, t=T + 60 * n, at=START + timedelta(minutes=n), w=n * 5 % 9 + 1)
        for n, (a, b) in enumerate(PAIRS)
    ]
    return "\n".join([header, *made] if header else made) + "\n"


PLAIN = lines("source,target,time", "n{a},n{b},{t}")
OBJECTS = lines("", '{{"source": "n{a}", "target": "n{b}", "time": {t}}}')
LISTED = "[" + ",\n".join(OBJECTS.split("\n")[:-1]) + "]"
NODES = ["node:n1", "node:n2"]
ZEEK = "#separator \\x09\n#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tduration\n"
OKTA = lines(
    "",
    '{{"actor": {{"id": "user{a}"}}, "published": "{at:%FT%TZ}", "request": {{"ipChain": [{{"ip": "x"}}]}}, '
    '"target": [{{"id": "app{b}", "type": "App"}}], "uuid": "e{n}"}}',
)


def packed(text, name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
        archive.writestr(f"__MACOSX/._{name}", "")
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


SHEET = [["Export of March"], [], ["source", "target", "time"]] + [
    [f"n{a}", f"n{b}", START.replace(tzinfo=None) + timedelta(minutes=n)] for n, (a, b) in enumerate(PAIRS)
]
SAME_EVENTS = {
    "a.csv.bz2": bz2.compress(PLAIN.encode()),
    "a.csv.xz": lzma.compress(PLAIN.encode()),
    "a.csv.zst": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "a.jsonl.lz4": pa.compress(OBJECTS.encode(), "lz4", asbytes=True),
    "a.zip": packed(OBJECTS, "export/events.jsonl"),
    "a.xlsx": workbook(Notes=[["By Ann"], ["In UTC"]], Events=SHEET),
    "array.json": LISTED,
    "indented.json.gz": gzip.compress(json.dumps(json.loads(LISTED), indent=2).encode()),
    "wrapped.json": f'{{"count": 40, "page": {{"next": null}}, "results": {LISTED}, "tags": ["x"]}}',
    "joined.json": "".join(f'{{"Records": [{line}]}}\n' for line in OBJECTS.splitlines()),
    "json.log": OBJECTS,
    "colons.dat": lines("", "n{a}::n{b}::{t}"),
    "one_trailing_tab.data": lines("", "n{a}\tn{b}\t{t}").replace(f"{T + 120}", f"{T + 120}\t"),
    "all_trailing_commas.csv": lines("from,to,time", "n{a},n{b},{t},"),
    "gephi.csv": lines("Source,Target,timeset", "n{a},n{b},<[{at:%FT%TZ}]>"),
    "date_and_time.csv": lines("Date,Time,From,To", "{at:%F},{at:%T},n{a},n{b}"),
    "date_and_digits.csv": lines("Date,Time,From,To", "{at:%F},{at:%H%M},n{a},n{b}"),
    "datum_und_uhrzeit.csv": lines("Datum;Uhrzeit;From;To", "{at:%d.%m.%Y};{at:%H:%M};n{a};n{b}"),
    "day_and_hour.csv": lines("txn_date,txn_time,From,To", "{at:%Y%m%d},{at:%I:%M %p},n{a},n{b}"),
}


@pytest.mark.parametrize("name", SAME_EVENTS)
def test_other_forms_give_the_same_events(saved, name):
    expected = read_events(saved(PLAIN)).slice().select(["time", "participants", "attributes"])
    events = read_events(saved(SAME_EVENTS[name], name), guess=True)
    assert events.slice().select(expected.schema.names) == expected
    assert read_events(saved(SAME_EVENTS[name], name), events.ontology).slice() == events.slice()


def test_parts_and_standard_input(saved, tmp_path, monkeypatch):
    frame = pl.read_csv(saved(PLAIN))
    for day, part in enumerate(frame.iter_slices(25)):
        (tmp_path / f"parts/day={day}").mkdir(parents=True)
        part.write_parquet(tmp_path / f"parts/day={day}/part-0.snappy.parquet")
    saved("", "parts/_SUCCESS")
    parts = read_events(tmp_path / "parts")
    assert entities(parts) == entities(read_events(frame))
    assert attributes(parts)[-1] == {"day": 1}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert read_events("-").slice() == read_events(frame).slice()


def test_uuids_are_ids(tmp_path):
    first = uuid.UUID(int=1 << 127)
    second = uuid.UUID(int=255)
    expected = [[f"node:{first}", f"node:{second}"]]
    for kind in (pa.uuid(), pa.binary(16)):
        ends = {"source": pa.array([first.bytes], kind), "target": pa.array([second.bytes], kind)}
        pyarrow.parquet.write_table(pa.table({**ends, "time": [T]}), tmp_path / "ids.parquet")
        assert entities(read_events(tmp_path / "ids.parquet")) == expected
    assert (
        entities(read_events(pd.DataFrame({"source": [first], "target": [second], "time": [T]}))) == expected
    )


def test_pandas_own_types():
    frame = pd.DataFrame(
        {
            "source": [1, "a"],
            "target": pd.Categorical([2, 3]),
            "band": pd.cut([1, 3], [0, 2, 4]),
            "wait": pd.to_timedelta([90, 5], unit="s"),
            "*": [0.5, None],
        },
        index=pd.date_range(START, periods=2, freq="D"),
    )
    months = frame.assign(time=pd.period_range("2024-03", periods=2, freq="M")).set_index("time", drop=False)
    for source, first in ((frame, T), (months, T - 8 * 3600)):
        events = read_events(source)
        assert events.times[0] == first * 1e6
        assert entities(events) == [["node:1", "node:2"], ["node:a", "node:3"]]
        assert attributes(events)[0] == {"(*)": 0.5, "band": "(0, 2]", "wait": 90}


# The file, and its first event's entities and attributes.
GUESSED = {
    "ml.csv": (lines(",u,i,ts,label,idx", "{n},{a},{b},{t}.0,0.0,{n}"), ["node:1", "node:2"], {}),
    "tij.txt": (lines("t i j Ci", "{t} 15{a:02} 15{b:02} K1"), ["node:1501", "node:1502"], {"Ci": "K1"}),
    "birth.csv": (
        lines("customer_id,birth_date,shop_id,paid_at", "c{a},19{a:02}-01-02,s{b},{at:%FT%TZ}"),
        ["customer:c1", "shop:s2"],
        {"birth_date": "1901-01-02"},
    ),
    "conn.log": (
        lines(ZEEK + "#types\ttime", "{t}.0\tC{n}\t192.0.2.{a}\t50{n:03}\t198.51.100.{b}\t4{b}\t-")
        + "#close\t2024\n",
        ["node:192.0.2.1", "node:198.51.100.2"],
        {"id.orig_p": 50000, "id.resp_p": 42},
    ),
    "flows.csv": (
        lines("ts,srcIP,srcPort,dstIP,dstPort,src_pkts", "{t},10.0.0.{a},50{n:03},10.0.1.{b},4{b},{n}"),
        ["node:10.0.0.1", "node:10.0.1.2"],
        {"dstPort": 42, "src_pkts": 0, "srcPort": 50000},
    ),
    "cards.csv": (
        lines(
            "trans_date_trans_time,cc_num,merchant,zip,city_pop,branch,trans_num,unix_time,is_fraud",
            "{at:%F %T},99{a},shop_{b},100{a:02},{a}000,b{a},tx{n},{t},0",
        ),
        ["cc_num:991", "merchant:shop_2", "trans_num:tx0"],
        {"branch": "b1", "city_pop": 1000, "unix_time": T, "zip": 10001},
    ),
    "paysim.csv": (
        lines("time,nameOrig,nameDest,oldbalanceDest,isFraud", "{t},C{n},M{b},{n}.0,0"),
        ["node:C0", "node:M2"],
        {"oldbalanceDest": 0},
    ),
    "aml.csv": (
        lines(
            "Timestamp,From Bank,Account,To Bank,Account", "{at:%Y/%m/%d %H:%M},01{a},7A{a}E10,01{b},7A{b}E10"
        ),
        ["node:7A1E10", "node:7A2E10"],
        {"From Bank": "011", "To Bank": "012"},
    ),
    "auth.csv": (
        lines("time,source_user,dest_user,source_computer,dest_computer", "{t},U{a},U{a},C{a},C{b}"),
        ["user:U1", "user:U1", "computer:C1", "computer:C2"],
        {},
    ),
    "chain.csv": (
        lines(
            "hash,nonce,block_number,from_address,to_address,input,block_timestamp",
            "0xf{n},{n},9{n},0x{a},0x{b},0xa{n},{t}",
        ),
        ["node:0x1", "node:0x2"],
        {"block_number": 90, "input": "0xa0", "nonce": 0},
    ),
    "jodie.csv": (
        lines("user_id,item_id,timestamp,comma_separated_list_of_features", "{a},{b},{t}.0,0.5,-1,0.25"),
        ["user:1", "item:2"],
        {"comma_separated_list_of_features": [0.5, -1, 0.25]},
    ),
    "okta.jsonl": (OKTA, ["actor:user1", "target:app2"], {}),
    "trail.json": (
        '{"Records": ['
        + lines(
            "",
            '{{"userIdentity": {{"userName": "user{a}"}}, "eventTime": "{at:%FT%TZ}", '
            '"eventSource": "svc{b}", "eventID": "e{n}"}},',
        )[:-2]
        + "]}",
        ["userIdentity_userName:user1", "eventSource:svc2"],
        {},
    ),
    "unknown_words.csv": (
        lines("time,kunde,laden,farbe", "{t},k{a},l{b},{w}"),
        ["kunde:k1", "laden:l2"],
        {"farbe": 1},
    ),
}


@pytest.mark.parametrize("name", GUESSED)
def test_what_is_guessed(saved, name):
    content, first, first_attributes = GUESSED[name]
    events = read_events(saved(content, name), guess=True)
    assert len(events) == ROWS
    assert events.times[0] == T * 1e6
    assert entities(events)[0] == first
    assert attributes(events)[0] == first_attributes
    drafted = Ontology.load(saved(events.ontology.to_toml(), "drafted.toml"))
    assert read_events(saved(content, name), drafted).slice() == events.slice()


YEAR_1990 = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
HUGE = 2**256 - 1
# The file, the remedy that its refusal must name, and with that remedy the first event's time.
REFUSED = {
    "weight_last.txt": (lines("", "n{a} n{b} {t} {w}"), "--names source,target,time,weight", T),
    "time_first.txt": (lines("", "{n},n{a},n{b}"), "--names time,source,target", 0),
    "no_time.txt": (lines("% asym", "n{a} n{b} {w}"), "--names source,target,time", 1),
    "two_dates.csv": (lines("from,to,joined,paid", "n{a},n{b},2020-01-{a:02},{at:%F %T}"), "--time paid", T),
    "duration.csv": (
        lines("from,to,time,started at", "n{a},n{b},{w}.5,{at:%F %T}"),
        "--time 'started at'",
        T,
    ),
    "bare_clock.csv": (
        lines("Date,Time,From,To", "{at:%F},8{n:02},n{a},n{b}"),
        "--time Date --clock Time",
        T,
    ),
    "years.csv": (lines("time,from,to", "1990,n{a},n{b}"), "--time-format %Y", YEAR_1990),
    "short_year.csv": (lines("date;from;to", "{at:%d.%m.%y %H:%M};n{a};n{b}"), "--time-format %d.%m.%y", T),
    "day_first.csv": (lines("date,from,to", "{at:%d/%m/%Y %H:%M},n{a},n{b}"), "--time-format %d/%m/%Y", T),
    "windows.csv": (PLAIN.replace("n9", "é").encode("cp1252"), "--encoding cp1252", T),
    "unicode.txt": (PLAIN.replace(",", "\t").encode("utf-16"), "--encoding utf-16", T),
    "huge.csv": (lines("from,to,time,value", f"n{{a}},n{{b}},{{t}},{HUGE}"), "--ignore value", T),
    "huge.jsonl": (OBJECTS.replace("}", f', "value": {HUGE}}}'), "--ignore value", T),
    "node_link.json": (f'{{"nodes": [{{"id": "n1"}}], "links": {LISTED}}}', "--records links", T),
    "sheets.xlsx": (workbook(Draft=SHEET[:5], Events=SHEET), "--sheet Events", T),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_a_remedy_that_works(saved, name):
    content, remedy, first = REFUSED[name]
    with pytest.raises(FileError, match=re.escape(remedy)):
        read_events(saved(content, name), guess=True)
    events = read_events(saved(content, name), guess=True, **keywords(shlex.split(remedy)))
    assert events.times[0] == first * 1e6
    assert entities(events)[0] == NODES


def test_steps_need_their_unit(saved):
    path = saved(lines("step,from,to", "{w},n{a},n{b}"))
    with pytest.raises(FileError, match="--time-unit h"):
        read_events(path, time="step")
    assert read_events(path, time="step", time_unit="h").times[[0, -1]].tolist() == [3600e6, 9 * 3600e6]
    assert read_events(path, time="step", time_unit="d").times[0] == 86_400e6


def test_numbers_of_unknown_meaning_are_not_guessed_between(saved):
    path = saved(lines("time,kunde,menge,laden", "{t},{a},{w},10{b}"))
    with pytest.raises(FileError, match="which of kunde, menge, laden are participants"):
        read_events(path, guess=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ids.csv", lines("card,shop,time", "4.53202E+15,s{b},{t}"), "line 2: .* a spreadsheet rounded"),
        ("ids.csv", lines("from;to;time", "4,5320{a}E+15;s{b};{t}"), "rounded"),
        ("nx.txt", lines("", "n{a} n{b} {{'time': {t}}}"), "no header"),
        ("auth.txt", lines("", "{n},U{a},U{a},C{a},C{b}"), "no header. Name its 5 columns with --names"),
        ("words.txt", lines("", "n{a} {w} n{b}"), "no column looks like a time"),
        ("one.csv", lines("time,user,amount", "{t},u{a},{w}.5"), "as in --role user"),
        ("total.csv", lines("paid,from,to", "{at:%F %T},n{a},n{b}") + "Total,,", "line 42: 'Total'"),
        ("old.xls", "x", "Save it as .xlsx"),
        ("broken.xlsx", packed("x", "x.txt"), "not an Excel workbook"),
        ("broken.zip", "x", "not a zip file"),
        ("broken.csv.xz", "x", "broken.csv.xz"),
        ("cut.json", LISTED[:-20], "line 40: not valid JSON"),
        ("numbers.json", "[1, 2]", "one whole object"),
        ("lists.jsonl", '{"source": [[1]], "target": "b", "time": 1}', "should be an id"),
    ],
)
def test_what_cannot_be_read_says_why(saved, name, content, message):
    with pytest.raises(FileError, match=message):
        read_events(saved(content, name), guess=True)


def test_what_was_assumed_is_said(saved):
    ratings = read_events(saved(lines("", "{a}\t{b}\t4\t{t}"), "u.data"))
    assert "source, target, weight, time" in ratings.notes[0]
    assert "one type" in ratings.notes[0]
    shops = read_events(saved(GUESSED["jodie.csv"][0]), guess=True)
    assert shops.notes[0].endswith("--role user_id:user --role item_id:user")
    assert "request_ipChain" in read_events(saved(OKTA, "okta.jsonl"), guess=True).notes[0]


def test_numbered_columns_that_never_meet_themselves_are_one_population():
    pairs = np.array([random.choice(30, 2, replace=False) for _ in range(600)])
    frame = pl.DataFrame({"time": np.arange(600), "user": pairs[:, 0], "friend": pairs[:, 1]})
    assert len(read_events(frame, guess=True).ontology.entities) == 1
    assert (
        len(read_events(frame.with_columns(pl.col("friend").shuffle(0)), guess=True).ontology.entities) == 2
    )


def test_an_interaction_may_lack_its_target_but_an_edge_may_not(saved):
    events = read_events(saved("source,target,time\na,b,1\na,,2\n"))
    assert entities(events) == [["node:a", "node:b"], ["node:a"]]
    assert "1 row(s) with no target" in events.notes[0]
    with pytest.raises(FileError, match="line 2: the empty cell in column 'target'"):
        read_events(saved("source,target,time,op\na,,2,add_edge\n"))
