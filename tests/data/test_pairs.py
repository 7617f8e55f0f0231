import csv
import gzip
import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlitune.data import limits
from nlitune.data.corpora.pairs import read_pairs
from nlitune.data.files import HEAD, InputFile
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.specs.datasets import Columns
from tests.data.forms import (
    NAMES,
    PAIRS,
    WRAPPERS,
    json_columns,
    json_lines,
    parquet,
    records,
    save,
    table,
    workbook,
    xml,
    zipped,
)

HEADER = "premise,hypothesis,label\n"
TABS = HEADER.replace(",", "\t")

FORMS = {
    "csv": table,
    "semicolons": lambda rows: table(rows, delimiter=";"),
    "bars": lambda rows: table(rows, delimiter="|"),
    "tsv": lambda rows: table(rows, delimiter="\t"),
    "tsv, all quoted": lambda rows: table(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "byte-order mark": lambda rows: table(rows, encoding="utf-8-sig"),
    "utf-16": lambda rows: table(rows, encoding="utf-16", delimiter="\t"),
    "jsonl": json_lines,
    "json": lambda rows: json.dumps(records(rows), indent=1).encode(),
    "json under a key": lambda rows: json.dumps({"version": 1, "data": records(rows)}).encode(),
    "json by column": json_columns,
    "json by column and index": lambda rows: json_columns(rows, lambda c: dict(enumerate(c))),
    "json by index": lambda rows: json.dumps(dict(enumerate(records(rows)))).encode(),
    "json split": lambda rows: json.dumps({"columns": NAMES, "data": rows}).encode(),
    "json, pretty-printed records": lambda rows: "\n".join(
        json.dumps(record, indent=1) for record in records(rows)
    ).encode(),
    "assin": xml,
    "parquet": parquet,
}
MORE_FORMS = {
    "xlsx": lambda rows: workbook(notes=[["About"]], pairs=[["Title"], [], NAMES, *rows]),
    "rte": lambda rows: xml(rows, "value", '<!DOCTYPE corpus SYSTEM "rte.dtd">\n'),
    "latin-1 xml": lambda rows: xml(rows, encoding="iso-8859-1"),
    "utf-16 xml": lambda rows: xml(rows, encoding="utf-16"),
    "windows-1252": lambda rows: table(rows, encoding="cp1252", delimiter=";"),
    "old mac line ends": lambda rows: table(rows, lineterminator="\r"),
    "raw tsv": lambda rows: "\n".join(map("\t".join, [NAMES, *rows])).encode(),
    "title and blank rows": lambda rows: b"sep=,\n[Draft]\n,,\n" + table(rows) + b",,\n\n",
    "two files joined": lambda rows: table(rows[:2]) + table(rows[2:], encoding="utf-8-sig"),
    "decomposed": lambda rows: unicodedata.normalize("NFD", table(rows).decode()).encode(),
    "label spellings": lambda rows: table([(p, h, f" {y.upper()}. ") for p, h, y in rows]),
}


def read(content, **options):
    return [pair[:3] for pair in read_pairs(save(content), **options).pairs]


@pytest.mark.parametrize("form", FORMS | MORE_FORMS)
def test_every_form_gives_the_same_pairs(form):
    assert read((FORMS | MORE_FORMS)[form](PAIRS)) == PAIRS


@pytest.mark.parametrize("form", ["csv", "jsonl", "assin", "parquet", "xlsx", "utf-16"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_are_known_by_content(form, wrapper):
    assert read(WRAPPERS[wrapper]((FORMS | MORE_FORMS)[form](PAIRS))) == PAIRS


SENTENCES = st.text("ab \"',;|\t\n<&{[\\çé日\u2028\x85", min_size=1, max_size=12).map(str.strip)
ROWS = st.lists(
    st.tuples(SENTENCES.filter(bool), SENTENCES.filter(bool), st.sampled_from(["yes", "no"])),
    min_size=1,
    max_size=6,
)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=40)
@given(rows=ROWS)
def test_any_text_survives_a_round_trip(form, rows):
    assert read(FORMS[form](rows)) == rows


@pytest.mark.parametrize("form", ["csv", "jsonl", "json", "assin", "parquet", "xlsx", "utf-16"])
@settings(max_examples=40)
@given(data=st.data())
def test_damage_is_read_or_refused_and_never_crashes(form, data):
    content = bytearray((FORMS | MORE_FORMS)[form](PAIRS))
    at = int(data.draw(st.floats(0, 1)) * len(content))
    content[at : at + data.draw(st.sampled_from([1, 10**6]))] = data.draw(st.binary(max_size=2))
    try:
        outcome = f"input: {len(read(bytes(content)))}"
    except NlituneError as error:
        outcome = str(error)
    assert "input" in outcome


@pytest.mark.parametrize(
    "names",
    [
        ("sentence1", "sentence2", "gold_label"),
        ("sentence_A", "sentence_B", "entailment_judgment"),
        ("Sentence 1", "SENTENCE 2", "Label"),
        ("text", "hypothesis", "label"),
        ("text1", "text2", "label"),
        ("question", "sentence", "label"),
    ],
)
def test_usual_column_names_are_recognised_in_any_order(names):
    assert read(table([row[::-1] for row in PAIRS], header=names[::-1])) == PAIRS
    assert read(json_lines(PAIRS, names)) == PAIRS


def test_other_columns_are_given_by_name_or_number():
    named = Columns(premise="b", hypothesis="A", label="y")
    assert read("a,b,y,label\none,two,yes,x\n", columns=named) == [("two", "one", "yes")]
    numbered = Columns(premise=1, hypothesis=2, label=3)
    assert read(table(PAIRS, header=None, delimiter=";"), columns=numbered) == PAIRS
    with pytest.raises(NlituneError, match=r'no column "frist".*Did you mean "first"'):
        read("first,second,label\na,b,c\n", columns=Columns(premise="frist", hypothesis="second"))


@pytest.mark.parametrize(
    "premises",
    [
        ['"Stop, he said.', "A cook.", 'It is 6" wide.'],
        ['"Stop, he said.', "A cook.", 'Its width is 6"'],
        ['"Stop" it says.', "A cook.", "A dog."],
        ['"Stop."', "A cook.", "A dog."],
    ],
)
def test_stray_quotes_in_a_tsv_are_text(premises):
    rows = [(premise, "Something.", "yes") for premise in premises]
    assert read(TABS + "".join("\t".join(row) + "\n" for row in rows)) == rows


def test_a_csv_cell_of_several_lines_is_told_from_swallowed_rows():
    assert read(HEADER + '"Yes, well, no\nokay",b,no\n') == [("Yes, well, no\nokay", "b", "no")]
    assert read(HEADER + '"Stop,a,yes\n6",b,no\n') == [('"Stop', "a", "yes"), ('6"', "b", "no")]


def test_a_cell_that_may_have_swallowed_rows_is_reported():
    content = HEADER + '"a, b",c,yes\n"Stop,a,yes\n6",b,no\n'
    assert "line 3: a quoted cell runs over" in read_pairs(save(content)).reading.warnings[0]


def test_every_row_may_end_in_a_delimiter():
    content = "premise,hypothesis,label,note\na,b,yes,x,\nc,d,no,y,\n"
    assert read(content) == [("a", "b", "yes"), ("c", "d", "no")]


def test_rows_may_lack_columns_that_are_not_needed():
    content = "premise\thypothesis\tgold_label\tlabel1\na\tb\tyes\tno\nc\td\tno\n"
    assert read(content) == [("a", "b", "yes"), ("c", "d", "no")]


def test_without_labels_every_row_is_kept_in_order():
    content = 'id,premise,hypothesis\n1,"a\nb",c\n2,,d\n\n3,e,f\n3,e,f\n'
    pairs = read_pairs(save(content), needs_labels=False).pairs
    assert [pair[:4] for pair in pairs] == [
        ("a\nb", "c", "", 2),
        ("", "d", "", 4),
        ("e", "f", "", 6),
        ("e", "f", "", 7),
    ]


def test_a_first_record_with_no_label_is_only_unlabelled():
    content = json_lines([("a", "b")], NAMES[:2]) + json_lines([("c", ["d", "e"], 1.0)])
    assert read(content) == [("a", "b", ""), ("c", "d e", "1")]


def test_a_member_or_a_sheet_is_chosen_by_name():
    archive = save(zipped({"x/a.csv": table(PAIRS[:1]), "x/b.csv": table(PAIRS)}))
    book = save(workbook(a=[NAMES, PAIRS[0]], b=[NAMES, *PAIRS]), "book")
    for path, member in ((archive, "b.csv"), (book, "b")):
        assert len(read_pairs(InputFile(path, member)).pairs) == len(PAIRS)
        with pytest.raises(NlituneError, match="Name one with --member"):
            read_pairs(path)


@pytest.mark.parametrize(
    ("sentence", "encoding"),
    [
        ("Собака бежит по улице", "cp1251"),
        ("一只狗在街上跑", "gbk"),
        ("犬が通りを走っている", "shift_jis"),
        ("Mały chłopiec biegnie", "cp1250"),
        ("O cão está no jardim", "mac_roman"),
    ],
)
def test_other_code_pages_are_refused_or_quoted_until_named(sentence, encoding):
    content = table([(sentence, "b", "c")], encoding=encoding)
    try:
        (message,) = read_pairs(save(content)).reading.warnings
        assert content.decode("cp1252").splitlines()[1] in message
    except NlituneError as error:
        message = str(error)
    assert "not UTF-8" in message
    assert "encoding" in message
    assert read(content, encoding=encoding) == [(sentence, "b", "c")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32"])
def test_any_choice_but_utf8_is_announced_even_after_a_long_plain_start(encoding):
    rows = [("0.61,1e-05", "7;8", "1")] * 5000 + [("O cão", "£5 – ok", "1")]
    file = read_pairs(save(table(rows, encoding=encoding)))
    assert [pair[:3] for pair in file.pairs] == rows
    assert f'read as {encoding}. Check that "O cão,£5 – ok,1"' in file.reading.warnings[0]
    assert read_pairs(save(table(rows))).reading.warnings == []


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [PAIRS, PAIRS[1:3]])
def test_utf16_with_no_mark_is_refused_until_named(encoding, rows):
    content = table(rows, encoding=encoding)
    with pytest.raises(NlituneError, match=r"line \d: .*UTF-.* set encoding"):
        read(content)
    assert read(content, encoding=encoding) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("shift", range(3))
def test_one_accent_far_into_a_file_is_read_even_across_two_blocks(encoding, shift):
    filler = "a" * (HEAD - len(HEADER) - shift)
    rows = [(f"{filler}é{filler[:9]}", filler, "c"), (filler, filler, "c")]
    assert read(table(rows, encoding=encoding, lineterminator="\n")) == rows


def test_an_xml_declaration_names_its_own_encoding():
    rows = [("Собака бежит", "b", "c")]
    assert read(xml(rows, encoding="windows-1251")) == rows


def test_a_byte_order_mark_wins_over_the_encoding_named_for_other_files():
    assert read(table(PAIRS, encoding="utf-8-sig"), encoding="cp1252") == PAIRS


def test_nested_fields_go_by_dotted_names():
    nested = [{"y": y, "pair": {"text": {"p": p, "h": h}}, "n": {}} for p, h, y in PAIRS]
    columns = Columns(premise="pair.text.p", hypothesis="pair.text.h", label="y")
    assert read("\n".join(map(json.dumps, nested)), columns=columns) == PAIRS
    assert read(json.dumps(nested), columns=columns) == PAIRS


ENTITIES = '<!DOCTYPE corpus [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]>\n'
REFUSALS = {
    "line 3: 4 cells .* shifted": HEADER + "a,b,yes\nA tall, thin man,b,no\n",
    "line 3: 5 cells .* shifted": "premise,hypothesis,label,note\na,b,yes,\nc, d,e,no,\nf,g,no,\n",
    "line 2: a quote does not close": HEADER + '"a, b,c,yes\nd,e,no\n',
    "line 3: 2 of the 3 cells .* truncated": HEADER + "a,b,yes\nc,d",
    'line 1: two columns are named "label"': "premise,hypothesis,label,label\na,b,c,d\n",
    "line 1: no column is recognised as the premise": "a,b,y\nc,d,entailment\n",
    "a header and no pairs": HEADER,
    "line 3: this is not UTF-8": (HEADER + "é,b,c\n").encode() + b"caf\xe9,b,c\n",
    "line 2: this is not UTF-8": HEADER.encode() + b"caf\xe9,b,c\n" + "é,b,c\n".encode(),
    "line 2: a zero byte": HEADER + "a\0,b,c\n",
    "line 4: not valid JSON .* truncated": json_lines(PAIRS)[:-10],
    "line 1: not valid JSON": b"// made today\n" + json_lines(PAIRS),
    "nested too deeply": "[" * 1_000_000,
    'line 5: the hypothesis, "hypothesis", is missing': json_lines(PAIRS) + b'{"premise": "a"}',
    "line 1: expected text": json_lines([("a", "b", {"c": 1})]),
    "not valid XML .* truncated": xml(PAIRS)[:-20],
    "line 2: .* never expanded": xml([("X", "b", "c")], prolog=ENTITIES).replace(b"X", b"&b;"),
    "no <pair> elements": "<?xml version='1.0'?><rows/>",
    "is empty": " \n",
    "HTML page": "\n<!DOCTYPE html><html><body>404</body></html>",
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "pickle": b"\x80\x04\x95\x05",
    "is truncated: it ends early": gzip.compress(table(PAIRS))[:-12],
    "truncated or damaged": zipped({"a": table(PAIRS)})[:-30],
    "line 2: 100,001 characters": HEADER + "a" * 100_001 + ",b,c\n",
    "line 2: over the limit": HEADER + "a" * (limits.LINE_LENGTH + 1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_fault_is_named_with_the_file_and_line(message):
    with pytest.raises(NlituneError, match=f"input.*{message}"):
        read(REFUSALS[message])


@pytest.mark.parametrize("form", ["gzip", "zip", "mark", "xlsx", "parquet"])
def test_a_file_that_expands_past_the_limit_is_refused(form, monkeypatch):
    rows = [("a" * 20_000, "b", "c")] * 20
    content = {
        "gzip": lambda: gzip.compress(table(rows)),
        "zip": lambda: zipped({"a": table(rows)}),
        "mark": lambda: gzip.compress(table(rows, encoding="utf-16")),
        "xlsx": lambda: workbook(a=[NAMES, *rows]),
        "parquet": lambda: parquet(rows),
    }[form]()
    assert read(content) == rows
    monkeypatch.setattr(limits, "EXPANSION", 2)
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1000)
    with pytest.raises(NlituneError, match="the limit for a file of its size"):
        read(content)


def test_an_absent_file_and_a_folder_are_told_apart():
    with pytest.raises(InputUnavailableError, match="does not exist"):
        read_pairs("absent.csv")
    with pytest.raises(NlituneError, match="is a folder"):
        read_pairs(Path.cwd())
