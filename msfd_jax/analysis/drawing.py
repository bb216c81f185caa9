"""Matplotlib figures in which users' text is legible, in any script that an installed font has."""

import contextlib
import logging
import warnings
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure

log = logging.getLogger(__name__)


def font_families(text: str) -> list[str]:
    """Matplotlib's own font, then installed ones that have the characters it lacks, such as Chinese."""
    families, missing = _cover(text)
    if missing:  # Matplotlib lists the system's fonts once, and misses those installed since.
        listed = {entry.fname for entry in font_manager.fontManager.ttflist}
        for path in set(font_manager.findSystemFonts()) - listed:
            with contextlib.suppress(OSError, RuntimeError):  # not a font that it can draw
                font_manager.fontManager.addfont(path)
        families, missing = _cover(text)
    if missing:
        log.warning(
            "No installed font has %s, so figures show boxes. Install one, such as Noto Sans CJK.",
            "".join(map(chr, sorted(missing)[:10])),
        )
    return families


def _cover(text: str) -> tuple[list[str], set[int]]:
    """The families that draw `text`, and the characters that none has."""
    families, missing = [], {ord(character) for character in text if character.isprintable()}
    for entry in sorted(
        font_manager.fontManager.ttflist,
        key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.weight != 400, font.name),
    ):
        if missing and "Last Resort" not in entry.name and Path(entry.fname).exists():
            found = set(filter(font_manager.get_font(entry.fname).get_char_index, missing))
            families += [entry.name] * bool(found)
            missing -= found
    return families, missing


def save_figure(figure: Figure, path: Path, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `font_families` has said so
        figure.savefig(path, bbox_inches="tight", pad_inches=0.2, **options)
