"""Reads labelled texts from a CSV file, as spreadsheets and people save those."""

import csv
import io
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from common.texts import read_text

DELIMITERS = ",;\t|"
HEADER_LINES = 20  # The header is looked for this far down, since a title may stand above it.


def read_labelled(
    path: Path, text_column: str, label_column: str, encoding: str | None = None
) -> list[tuple[str, str]]:
    """Returns each row's text and label, or ends the program with what is wrong in the file.

    Rows that lack either, and repeats of a row, are left out. Labels that differ only in case
    get the first one's spelling. A note on stderr says when any of this happens.
    """
    if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers"):
        sys.exit(f"error: {path} is a workbook. Save its sheet as CSV.")
    columns = [_key(text_column), _key(label_column)]
    if columns[0] == columns[1]:
        sys.exit("error: --text_column and --label_column must name different columns.")
    lines = io.StringIO(unicodedata.normalize("NFC", read_text(path, encoding))).readlines()
    rows, incomplete, spellings, respelled = [], [], {}, {}
    for line, text, label in _cells(path, lines, columns):
        if not (text and label):
            incomplete.append(line)
            continue
        spelling = spellings.setdefault(_key(label), label)
        if spelling != label:
            respelled[label] = spelling
        rows.append((text, spelling))
    unique = list(dict.fromkeys(rows))  # A repeat could be both trained on and held out.
    if incomplete:
        _note(
            f"rows without a text or label left out: {len(incomplete)}, from line {incomplete[0]}"
        )
    if len(unique) < len(rows):
        _note(f"repeated rows left out: {len(rows) - len(unique)}")
    for label, spelling in respelled.items():
        _note(f"the label {label!r} counts as {spelling!r}")
    return unique


def _cells(path: Path, lines: list[str], columns: list[str]) -> Iterator[tuple[int, str, str]]:
    """The line, text and label of each row below the header that is not blank."""
    csv.field_size_limit(2**31 - 1)
    start, delimiter, header = _header(path, lines, columns)
    for name in columns:
        if header.count(name) > 1:
            sys.exit(f"error: {path} has several columns called {name!r}. Rename all but one.")
    text, label = map(header.index, columns)
    for line, row in _rows(path, lines, start, delimiter):
        if not any(row):
            continue
        if any(row[len(header) :]) or len(row) <= max(text, label):
            sys.exit(
                f"error: the header of {path} has {len(header)} cells, but line {line} has "
                f"{len(row)}. Put double quotes around a text that has {delimiter!r} or a line "
                "break in it, and remove lines that are not data."
            )
        if [_key(row[text]), _key(row[label])] != columns:  # Joined files repeat the header.
            yield line, row[text], row[label]


def _header(path: Path, lines: list[str], columns: list[str]) -> tuple[int, str, list[str]]:
    """The number of the first line that names both columns, its delimiter, and its cells."""
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if set(columns) <= set(header := list(map(_key, cells))):
                return number, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    sys.exit(
        f"error: {path} needs a header with the columns {columns[0]!r} and {columns[1]!r}, but "
        f"starts with {first[:200]!r}. Name other columns with --text_column and --label_column."
    )


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows after line `start`, each with the line on which it begins."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], start + 1
    try:
        for row in reader:
            rows.append((line, row))
            line = start + reader.line_num + 1
    except csv.Error as error:
        if delimiter != "\t":
            sys.exit(
                f"error: the quotes in the row at line {line} of {path} do not pair up ({error}). "
                'Inside a quoted text, write each " as "".'
            )
        # Many programs write tabs between cells, and give quotes no meaning.
        rows = [(n, each.split("\t")) for n, each in enumerate(lines[start:], start + 1)]
    return [(line, [cell.strip() for cell in row]) for line, row in rows]


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).lstrip("\ufeff").casefold().split())


def _note(message: str) -> None:
    print(f"note: {message}.", file=sys.stderr)
