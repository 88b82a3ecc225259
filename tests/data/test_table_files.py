"""Files as people save them read as the clean file does, or are refused with the cause."""

import csv
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from tabular import HEADER, as_text, assert_same_records, visits

from fedpriv.data import Csv, Frame, textfile
from fedpriv.data.tables import layout
from fedpriv.errors import UserError

ROWS = visits()
CLEAN = as_text([HEADER, *ROWS])
FIRST, _, BODY = CLEAN.partition("\n")
FRAME = pd.DataFrame(ROWS, columns=HEADER)


@pytest.fixture
def load(tmp_path):
    def load(content, **keys):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return Csv(path=str(tmp_path / "t.csv"), **{"label": "ill", "user": "patient"} | keys).load()

    return load


def rewritten(column, write, **dialect):
    at = HEADER.index(column)
    return as_text([HEADER, *([*row[:at], write(row[at]), *row[at + 1 :]] for row in ROWS)], **dialect)


def german(value, group="."):
    return f"{value:,.2f}".translate(str.maketrans(",.", f"{group},"))


def workbook(path, sheets):
    """The least that makes an xlsx file."""

    def cell(value):
        is_number = isinstance(value, int | float)
        return f"<c><v>{value}</v></c>" if is_number else f'<c t="inlineStr"><is><t>{value}</t></is></c>'

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        names = "".join(f'<sheet name="{name}" sheetId="1" r:id="{name}"/>' for name in sheets)
        links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
        root = f'<Relationship Id="book" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return path.read_bytes()


VARIANTS = {
    **{f"separator {mark!r}": as_text([HEADER, *ROWS], delimiter=mark) for mark in ";\t| "},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")},
    "all in quotes": as_text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,,,,\n"),
    "a separator ends each line": CLEAN.replace("\n", ",\n"),
    "a separator ends each row": FIRST + "\n" + BODY.replace("\n", ",\n"),
    "spaces": as_text([HEADER, *ROWS], delimiter=";").replace(";", " ;  "),
    "title": "Visits, by month\n\n" + CLEAN,
    "padded title": "Visits,,,,,,\nTarget:,ill,,,,,\n,,,,,,\n" + CLEAN,
    "title over semicolons": "Visits, 2024, final\n" + rewritten("income", german, delimiter=";"),
    "names of groups": "Who,,,Money,,,\n" + CLEAN,
    "units": FIRST + "\n,,years,EUR,,,\n" + BODY,
    "total and source": CLEAN + "Total,,9999,123456,,,\nSource: the clinic\n",
    "header in capitals": FIRST.upper() + "\n" + BODY,
    "decimal comma": rewritten("income", lambda value: str(value).replace(".", ","), delimiter=";"),
    "decimal comma in quotes": rewritten("income", german),
    "thousands spaces": rewritten("income", lambda value: german(value, "\xa0") + " €", delimiter="\t"),
    "accounts": rewritten("income", lambda value: f"${value:,}" if value > 0 else f"(${-value:,})"),
    "exponents": rewritten("income", "{:.8e}".format),
    "typographic minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "whole numbers with a point": rewritten("age", float),
    **{form: rewritten("joined", f"{{:{form}}}".format) for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y")},
    "spellings": CLEAN.replace("yes\n", "Yes.\n", 9).replace("ü", "u\u0308", 9).replace("basic", "BASIC", 9),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(load, name):
    """Split by record, so that each row's hash must be the same too."""
    assert_same_records(load(VARIANTS[name], split="record"), load(CLEAN, split="record"))


def test_a_file_with_no_header_goes_by_numbers_or_given_names(load):
    clean = load(CLEAN)
    assert_same_records(load("|a stray line\n" + BODY, label=6, user=0), clean)
    assert_same_records(load(BODY.replace("\n", ",\n"), label=-1, user="0"), clean)
    assert_same_records(load(CLEAN, label=6, user=0), clean)
    assert_same_records(load("0,1,2,3,4,5,6\n" + BODY, label=6, user=0), clean)
    assert load(BODY, names=tuple(HEADER)).space == clean.space
    with pytest.raises(UserError, match=r"no header.*0 to 6.*data\.names"):
        load(BODY)


def test_a_first_row_with_a_fault_is_not_taken_for_a_header(load):
    data = load("P001,Köln,-,none,2020-01-01,basic,no\n" + BODY, label=6, user=0)
    assert len(data.train) + len(data.test) == 201
    with pytest.raises(UserError, match="line 1: column 2"):
        load("P001,Köln,thirty,5,2020-01-01,basic,no\n" + BODY, label=6, user=0)


def test_a_number_names_a_column_before_it_counts_one(load):
    data = load(FRAME.set_axis(range(7), axis=1).to_csv(), label=6, user=0, drop="unnamed 0")
    assert_same_records(data, load(CLEAN))


def test_a_code_for_missing_matches_in_any_spelling(load):
    coded, blank = (with_line(f"P001,Köln,{age},5,2020-01-01,basic,no") for age in ("-999.0", ""))
    assert_same_records(load(coded, missing=("-999",)), load(blank))


def test_other_formats_read_as_the_clean_file(load, tmp_path):
    clean = load(CLEAN, split="record")
    FRAME.astype({"city": "category", "joined": "M8[s]"})[::-1].to_parquet(tmp_path / "t.parquet")
    book = workbook(tmp_path / "t.xlsx", {"about": [["Visits"]], "visits": [["A title"], HEADER, *ROWS]})
    for content in (book, (tmp_path / "t.parquet").read_bytes()):
        assert_same_records(load(content, split="record"), clean)
    for frame in (FRAME, FRAME.set_index("patient"), FRAME.convert_dtypes()):
        assert_same_records(Frame(rows=frame, label="ill", user="patient", split="record").load(), clean)
    with pytest.raises(UserError, match="Choose from: about, visits"):
        load(book, sheet="rows")
    with pytest.raises(UserError, match="store the numbers as numbers"):
        load(book, decimal="comma")


def test_a_frame_column_of_an_odd_type_is_read_or_named():
    sparse = FRAME.astype({"age": pd.SparseDtype(int)})
    assert_same_records(Frame(rows=sparse, label="ill").load(), Frame(rows=FRAME, label="ill").load())
    with pytest.raises(UserError, match=r"column scan cannot be read.*data\.drop"):
        Frame(rows=FRAME.assign(scan=b"\xff"), label="ill").load()
    assert Frame(rows=FRAME.assign(scan=b"\xff"), label="ill", drop="scan").load().space.classes == 2


def test_frames_compare_by_identity():
    assert Frame(rows=FRAME, label="ill") == Frame(rows=FRAME, label="ill")
    assert Frame(rows=FRAME, label="ill") not in (Frame(rows=FRAME.copy(), label="ill"), Frame(rows=FRAME, label="age"))


def test_a_test_file_is_matched_by_name_and_spelling(load, tmp_path):
    other = [[*row[:-1], f"{row[-1]}."][::-1] for row in ROWS[150:]]
    (tmp_path / "test.csv").write_text(
        as_text([[name.upper() for name in HEADER[::-1]], *other], delimiter=";"), "utf-8"
    )
    data = load(as_text([HEADER, *ROWS[:150]]), test=str(tmp_path / "test.csv"))
    assert_same_records(data, Frame(rows=FRAME[:150], test=FRAME[150:], label="ill", user="patient").load())
    assert (len(data.train), data.space.class_names) == (150, ("no", "yes"))
    with pytest.raises(UserError, match=r"data\.test.*lacks age"):
        Frame(rows=FRAME, test=FRAME.drop(columns="age"), label="ill").load()


def test_what_could_be_read_two_ways_needs_a_key(load):
    thousands = rewritten("income", lambda value: f"{round(value):,}".replace(",", "."), delimiter=";")
    with pytest.raises(UserError, match=r"line \d+: -?\d+\.\d{3} in column income.*data\.decimal"):
        load(thousands)
    assert_same_records(load(thousands, decimal="comma"), load(rewritten("income", round)))
    early = rewritten("joined", lambda day: day.replace(day=day.day % 12 + 1))
    unclear = rewritten("joined", lambda day: f"{day.month}/{day.day % 12 + 1}/{day.year}")
    with pytest.raises(UserError, match=r"column joined.*data\.dates"):
        load(unclear)
    assert_same_records(load(unclear, dates="month_first"), load(early))
    load(unclear, drop="joined")


def test_an_encoding_can_be_named(load):
    russian = rewritten("city", {"Zürich": "Тверь", "São Paulo": "Пермь", "Köln": "Омск"}.get)
    assert load(russian.encode("cp1251"), encoding="cp1251").space == load(russian).space


def with_line(line):
    return CLEAN.replace("\n", f"\n{line}\n", 1)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("", {}, "holds no rows"),
        (FIRST, {}, "no rows under line 1"),
        ("ill\nyes\nno\n", {}, "has one column"),
        (gzip.compress(CLEAN.encode()), {}, "Unpack it"),
        (b"PAR1 and no more", {}, "as Parquet"),
        (b"PK\x03\x04 and no more", {}, "as a workbook"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "as text"),
        (CLEAN, {"encoding": "klingon"}, r"data\.encoding"),
        (with_line("P1,Köln,30,1,2020-01-01,basic"), {}, r"line 2: 6 value\(s\), where most lines have 7"),
        (with_line("P1,Köln,30,1,5,2020-01-01,basic,no"), {}, "line 2: 8 value"),
        (with_line('P1,"Köln,30,1,2020-01-01,basic,no'), {}, "line 2: a quotation mark"),
        (with_line("P1,Köln,thirty,1,2020-01-01,basic,no"), {}, "line 2: column age.*'thirty'"),
        (with_line("P1,Köln,1e999,1,2020-01-01,basic,no"), {}, "line 2: column age.*'1e999'"),
        (with_line('P1,Köln,30,"1,5",2020-01-01,basic,no'), {}, "line 2: column income.*'1,5'"),
        (with_line("P1,Köln,30,1,2020-02-31,basic,no"), {}, "line 2: column joined"),
        (with_line(",Köln,30,1,2020-01-01,basic,no"), {}, "line 2: column patient names no user"),
        (with_line(FIRST), {}, "line 2: column age"),
        (CLEAN.replace("age", "city", 1), {}, "several columns are named city"),
        (CLEAN, {"label": None}, r"data\.label.*patient, city, age"),
        (CLEAN, {"label": "incom"}, "Did you mean income"),
        (CLEAN, {"drop": ("age", 9)}, r"data\.drop.*no column 9"),
        (CLEAN, {"drop": "ill"}, r"also in data\.drop"),
        (CLEAN, {"drop": (1, 2, 3, 4, 5)}, "no column left"),
        (CLEAN, {"task": "regression"}, "column ill holds numbers"),
        (CLEAN, {"label": "income", "task": "classification"}, "look like identifiers"),
        (CLEAN, {"classes": ("yes", "maybe")}, r"label no, which data\.classes lacks"),
        (CLEAN, {"columns": {"age": {"min": 5}}}, "min below a max"),
        (BODY, {"names": ("a", "b")}, "2 names for the 7 columns"),
        (rewritten("ill", lambda _: ""), {}, "no values"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_fault_is_named(load, content, keys, message):
    with pytest.raises(UserError, match=message):
        load(content, **keys)


def test_a_damaged_file_gives_no_other_error(load, tmp_path):
    rng, few = np.random.default_rng(0), [HEADER, *ROWS[:12]]
    FRAME[:12].to_parquet(tmp_path / "t.parquet")
    refused = 0
    for content in (as_text(few).encode(), workbook(tmp_path / "w", {"a": few}), (tmp_path / "t.parquet").read_bytes()):
        for at in rng.integers(len(content), size=25):
            for damaged in (content[:at], content[:at] + bytes([rng.choice(list(b',"\n;x\xff'))]) + content[at + 1 :]):
                try:
                    assert load(damaged).train.x.isfinite().all()
                except UserError:
                    refused += 1
    assert 50 < refused < 150


def test_paths_and_sizes_are_checked_first(load, tmp_path, monkeypatch):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(UserError, match=r"data\.path.*cannot be read"):
            Csv(path=str(path), label="ill").load()
    monkeypatch.setattr(layout, "CELL_LIMIT", 1000)
    with pytest.raises(UserError, match="more than 1,000 cells"):
        load(CLEAN)
    monkeypatch.setattr(textfile, "FILE_LIMIT", 1000)
    with pytest.raises(UserError, match="the limit is"):
        load(CLEAN)


def test_a_file_read_in_pieces_reads_the_same(load, monkeypatch):
    whole = load(CLEAN)
    monkeypatch.setattr(layout, "_CELLS_AT_ONCE", 1)
    assert_same_records(load(VARIANTS["total and source"]), whole)
