"""Writing files so that an interruption or a spreadsheet does no harm."""

import contextlib
import csv
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import platformdirs

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def cache_folder() -> Path:
    """Where decoded images, downloads and compiled steps are kept. Anything in it can be deleted."""
    return Path(os.environ.get("MSFD_CACHE") or platformdirs.user_cache_dir("msfd-jax"))


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a place to write a file or folder, which moves to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rename(scratch / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def escape_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    """Undoes `escape_cell`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def write_rows(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes CSV whose strings stay text in a spreadsheet."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_cell, header))
    writer.writerows([escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a UTF-8 CSV file, with the byte-order mark that Excel needs if any text is not ASCII."""
    with staged(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as stream:
            write_rows(stream, header, rows)
        if not (content := draft.read_bytes()).isascii():
            draft.write_text(content.decode(), encoding="utf-8-sig", newline="")
