"""Reading labelled texts from CSV files."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.tables import read_labelled

ROWS = [("Très bon, vraiment", "pos"), ('A "bad"\nday; sad', "neg")]
CLEAN = 'text,label\n"Très bon, vraiment",pos\n"A ""bad""\nday; sad",neg\n'
SAME = {
    "clean": CLEAN.encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "Excel's Unicode text": (
        'text\tlabel\r\nTrès bon, vraiment\tpos\r\n"A ""bad""\nday; sad"\tneg\r\n'.encode("utf-16")
    ),
    "semicolons": 'sep=;\ntext;label\nTrès bon, vraiment;pos\n"A ""bad""\nday; sad";neg'.encode(),
    "title and blank lines": ("Reviews, May\n\n" + CLEAN.replace("pos\n", "pos\n\n,\n")).encode(),
    "case and spaces": CLEAN.replace("text,label", 'TEXT , "Label"').encode(),
    "more columns": (
        ',label,text,\n0,pos,"Très bon, vraiment",\n1, neg ,"A ""bad""\nday; sad",\n'.encode()
    ),
    "decomposed accents": CLEAN.replace("è", "e\u0300").encode(),
    "joined files": CLEAN.encode("utf-8-sig") * 2,
}


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("text", "label"), encoding=None, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(tmp_path / name, *columns, encoding)

    return read


@pytest.mark.parametrize("form", SAME)
def test_each_way_to_save_a_table_gives_the_same_rows(read, form):
    assert read(SAME[form]) == ROWS


def test_other_columns_and_encodings_can_be_named(read):
    content = CLEAN.replace("text,label", "Review Text,Mood").encode("cp1252")
    assert read(content, ("review text", "MOOD"), "cp1252") == ROWS


def test_a_text_may_be_long(read):
    assert read(f"text,label\n{'a' * 200_000},pos") == [("a" * 200_000, "pos")]


def test_quotes_may_mean_nothing_between_tabs(read):
    assert read('label\ttext\na\t"Fine" it is\nb\t"No\n') == [('"Fine" it is', "a"), ('"No', "b")]


def test_what_is_left_out_or_merged_is_noted(read, capsys):
    assert read("text,label\na,Pos\nb,\nc,pos\na,Pos\n,neg") == [("a", "Pos"), ("c", "Pos")]
    assert capsys.readouterr().err.splitlines() == [
        "note: rows without a text or label left out: 2, from line 3.",
        "note: repeated rows left out: 1.",
        "note: the label 'pos' counts as 'Pos'.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review,mood\na,b", "starts with 'review,mood'.*--text_column"),
        ("text,label,Text\na,b,c", "several columns called 'text'"),
        (CLEAN + "good, or not,pos", "has 2 cells, but line 5 has 3"),
        (CLEAN + "one\ntwo,pos", "has 2 cells, but line 5 has 1"),
        (CLEAN + '"open,pos\nnext,neg', "quotes in the row at line 5"),
        (CLEAN.encode("cp1252"), "--encoding=cp1252"),
        ("", "at least two characters"),
    ],
)
def test_a_file_that_cannot_be_understood_gets_the_cause(read, content, message):
    with pytest.raises(SystemExit, match=message):
        read(content)


def test_a_workbook_is_named_as_one(read):
    with pytest.raises(SystemExit, match="Save its sheet as CSV"):
        read(b"PK\3\4", name="data.xlsx")


CELLS = st.text("ab é中,;\t|\"'\n\u2028", min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(CELLS, CELLS.map(lambda cell: " ".join(cell.split()))), unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_it_reads_what_python_writes(tmp_path_factory, rows, delimiter, quoting, encoding):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *rows])
    assert read_labelled(path, "text", "label") == rows
