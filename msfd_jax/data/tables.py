"""Reading the CSV files that list images, as spreadsheets save them."""

import csv
import io
import posixpath
import unicodedata
from collections.abc import Iterable, Sequence

from msfd_jax.errors import InputError
from msfd_jax.files import unescape_cell

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYNONYMS = {"file": "path", "filename": "path", "filepath": "path", "class": "label"}
_TITLE_LINES = 20


class HeaderError(InputError):
    """A file is not the table that was expected."""


def clean_path(path: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path.strip()).replace("\\", "/"))


def list_names(names: Iterable[str], most: int = 8) -> str:
    """Names for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def read_table(
    content: bytes, name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[int, dict[str, str]]:
    """The rows of a table with a `path` column, by line number, each path once. All cells are text."""
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f'{name}, line {line}, is not UTF-8. Save the file as "CSV UTF-8".') from None
    start, delimiter, header = _find_header(lines, name, required)
    if twice := [column for column in (*required, *optional) if header.count(column) > 1]:
        raise InputError(f"{name}, line {start}, has two {twice[0]} columns. Remove one.")
    columns = {column: header.index(column) for column in (*required, *optional) if column in header}
    rows: dict[int, dict[str, str]] = {}
    first_lines: dict[str, int] = {}
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and _column_names(cells) != header:
                if any(map(str.strip, cells[len(header) :])):
                    raise ValueError(f"has more cells than the header. Quote text that holds {delimiter!r}")
                row = _read_row(cells, columns)
                if rows.setdefault(first := first_lines.setdefault(row["path"], line), row) != row:
                    raise ValueError(f"disagrees with line {first} about {row['path']}. Remove one of them")
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}, cannot be read: {error}. Check its quotation marks."
        ) from None
    except ValueError as error:
        raise InputError(f"{name}, line {line}, {error}.") from None
    if not rows:
        raise InputError(f"{name} has no rows below its header. List one image on each line.")
    return rows


def _column_names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    return [name if _SYNONYMS.get(name) in names else _SYNONYMS.get(name, name) for name in names]


def _find_header(lines: Sequence[str], name: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            if set(required) <= set(header := _column_names(cells)):
                return number, delimiter, header
    raise HeaderError(f"{name} has no header that names its columns. Make line 1 `{','.join(required)}`.")


def _read_row(cells: Sequence[str], columns: dict[str, int]) -> dict[str, str]:
    row = {}
    for column, index in columns.items():
        text = unescape_cell(cells[index].strip()) if index < len(cells) else ""
        if not text and column != "group":
            raise ValueError(f"has no {column}. Fill it in, or remove the row")
        if min(text, default=" ") < " ":
            raise ValueError(f"has a line break or control character in its {column}. Remove it")
        row[column] = unicodedata.normalize("NFC", text)
    if "split" in row:
        if row["split"].lower() not in SPLIT_NAMES:
            raise ValueError(f"has the split {row['split']!r}. Use train, val or test")
        row["split"] = SPLIT_NAMES[row["split"].lower()]
    return row | {"path": clean_path(row["path"])}
