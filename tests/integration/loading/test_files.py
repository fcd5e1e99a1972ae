"""Files as people save them, and files that are damaged."""

import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pytest

from bridge.imports import files
from domain.records import SIZE_LIMIT
from runtime.errors import Failure
from tests.support import builders as b
from tests.support import stored

ITEMS = [b.tenant(Name='ООО "Образец" ]}, \\ \u2028'), b.user()["Payload"], b.user_blocked(2)]
A, B, C = LINES = [json.dumps(each, ensure_ascii=False) for each in ITEMS]
INDENTED = [json.dumps(each, ensure_ascii=False, indent=2) for each in ITEMS]
HUGE = json.dumps({"Name": 'x"]' * SIZE_LIMIT})


def split(text):
    return list(files.records(io.BytesIO(text.encode()), "export"))


def sound(records):
    """Return the positions of the sample's items, and None in the place of anything else."""
    texts = [each.value.decode() for each in records]
    return [
        each.position if text in LINES + INDENTED else None
        for each, text in zip(records, texts, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\n".join(LINES), id="no last newline"),
        pytest.param("\ufeff" + "\r\n".join(LINES) + "\r\n", id="BOM and CRLF"),
        pytest.param("\n\n  " + "\n \n\t".join(LINES) + "\n\n", id="blank lines"),
        pytest.param("\r\n".join(INDENTED), id="indented objects"),
        pytest.param(json.dumps(ITEMS), id="array on one line"),
        pytest.param("\ufeff" + json.dumps(ITEMS, indent=4), id="indented array"),
        pytest.param(f"\ufeff[{A}]\n\ufeff[{B},{C}]", id="two files joined"),
    ],
)
def test_a_file_reads_like_a_clean_one(text):
    assert [json.loads(each.value) for each in split(text)] == ITEMS


@pytest.mark.parametrize(
    "bad",
    [B[:50], '{"Payload":', "oops", "42", '{"a":' * 5000, HUGE],
    ids=["cut", "open", "text", "number", "deep", "huge"],
)
def test_a_broken_line_loses_only_itself(bad):
    assert sound(split(f"{bad}\n{A}\n{bad}\n{C}")) == [None, "line 2", None, "line 4"]


def test_a_broken_indented_object_loses_only_itself():
    broken = INDENTED[1].replace('"Status":', '"Status"')
    assert sound(split(f"{broken}\n{INDENTED[2]}")) == [None, "line 14"]


@pytest.mark.parametrize(
    "bad",
    ['{"Id": oops, "a": "],"}', "null", "[1, 2]", HUGE],
    ids=["broken", "null", "list", "huge"],
)
def test_a_bad_element_of_an_array_loses_only_itself(bad):
    positions = sound(split(f"[{A},{bad},\n{C},{bad}]"))
    assert positions == ["item 1 (line 1)", None, "item 3 (line 2)", None]


@pytest.mark.parametrize("end", ["", ",", "," + B[:40]])
def test_a_cut_short_array_gives_what_came_before_and_then_fails(end):
    records = files.records(io.BytesIO(f"[{A}{end}".encode()), "export")
    assert json.loads(next(records).value) == ITEMS[0]
    with pytest.raises(Failure, match="export is cut short"):
        next(records)


@pytest.mark.parametrize("separator", [",", ",\n"])
@pytest.mark.parametrize("bad", ['{"a": "one\ntwo"}', '{"a": "5" long"}', '{"a": {"b": 1}'])
def test_an_element_whose_end_is_lost_says_that_the_rest_was_not_read(bad, separator):
    items = [*[B] * 16, bad, *[B] * 20, bad, *[B] * 22]
    records = files.records(io.BytesIO(f"[{separator.join(items)}]".encode()), "export")
    assert [next(records).value for _ in range(16)] == [B.encode()] * 16
    with pytest.raises(Failure, match=r"item 17 .* The rest of the file was not read"):
        next(records)


def test_each_item_may_be_inside_a_json_string(cli, export):
    quoted = [json.dumps(each) for each in LINES]
    plain = cli("validate", export(*LINES))
    assert (plain.code, cli("validate", export(*quoted))) == (0, plain)
    assert "tenants 1, users 1, status events 1" in cli("validate", export(json.dumps(LINES))).out
    with_a_cut_line = cli("validate", export(quoted[0][:40], *quoted))
    assert "status events 1, ignored 0, bad 1" in with_a_cut_line.out


@pytest.mark.parametrize("form", ["{}\n", "[{}]"], ids=["lines", "array on one line"])
def test_memory_stays_flat_for_many_items_and_for_one_enormous_item(form):
    items = [B] * 30_000 + [json.dumps({"Name": "x" * 20_000_000}), B]
    stream = io.BytesIO(form.format(("," if "[" in form else "\n").join(items)).encode())
    tracemalloc.start()
    try:
        whole = sum(each.value == B.encode() for each in files.records(stream, "export"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert whole == 30_001
    assert peak < 8_000_000


@pytest.mark.parametrize("command", [["validate"], ["import"], ["verify", "--repair"]], ids=str)
@pytest.mark.parametrize(
    ("content", "code", "problem"),
    [
        (None, 2, "No such file"),
        (b"\xef\xbb\xbf \r\n", 1, "is empty"),
        (A.replace("\u2028", "").encode("cp1251"), 1, "is not UTF-8"),
        (b"Id,Name\n" + b"1,Sample\n" * 500, 1, "is not JSON"),
        (b'{"$id": "1", "$values": []}', 1, "$values wrapper"),
        (gzip.compress(A.encode(), mtime=0), 1, "zcat FILE | talent-sync import -"),
        (b"PK\3\4\x14\0\6\0\x08\0\xdf\xa4", 1, "an object on each line or one array"),
    ],
    ids=["missing", "empty", "cp1251", "csv", "wrapper", "gzip", "workbook"],
)
def test_a_wrong_file_gets_one_line_and_leaves_nothing(
    cli, database, command, content, code, problem
):
    if content is not None:
        Path("export").write_bytes(content)
    ran = cli(*command, "export")
    assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1)
    assert problem in ran.err
    assert (stored.open_entries(database), stored.audit(database)) == ([], [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_file_in_another_unicode_encoding_reads_as_utf8_does(cli, encoding):
    text = json.dumps(b.user(), ensure_ascii=False) + "\r\n"
    ran = cli("validate", "--values", "-", stdin=text.encode(encoding))
    assert (ran.code, ran) == (0, cli("validate", "--values", "-", stdin=text.encode()))
