"""What `data.source` holds: images with their labels, and any splits and groups that come with them."""

import contextlib
import dataclasses
import logging
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msfd_jax.data.images import SUFFIXES, is_hidden, is_image
from msfd_jax.data.storage import Archive, Folder, open_archive
from msfd_jax.data.tables import SPLIT_NAMES, HeaderError, clean_path, list_names, read_table
from msfd_jax.errors import InputError

MAX_CLASSES = 1000
_LABELS_FILE = "labels.csv"
_KINDS = "a folder of class folders, a zip of one, a CSV of path,label, or tfds:NAME"
_FROM_GIS = "With scenes and GIS labels, run msfd chips first."

log = logging.getLogger(__name__)


class Item(NamedTuple):
    """One labelled image."""

    path: str  # as users see it: without wrapper folders
    label: str
    file: str  # in the source's storage
    split: str = ""
    group: str = ""


@dataclasses.dataclass
class Source:
    """Labelled images, sorted by path, and what was noticed while listing them."""

    name: str
    storage: Folder | Archive
    items: list[Item] = dataclasses.field(default_factory=list)
    notes: list[tuple[str, str]] = dataclasses.field(default_factory=list)

    def note(self, heading: str, text: str, level: int = logging.WARNING) -> None:
        """Says now, and keeps for the report, something that the user may want to mend."""
        log.log(level, "%s: %s", heading, text)
        self.notes.append((heading, text))

    def read(self, item: Item) -> bytes:
        return self.storage.read(item.file)

    def locate(self, item: Item) -> str:
        """Where to find an image, for messages."""
        return str(self.storage.location / item.file)


@contextlib.contextmanager
def open_source(name: str) -> Iterator[Source]:
    """Lists a source without opening any of its images."""
    location = _find(name)
    with contextlib.ExitStack() as stack:
        if location.is_dir():
            _list_storage(source := Source(name, Folder(location)))
        elif location.suffix.lower() == ".zip":
            _list_storage(source := Source(name, stack.enter_context(open_archive(location))))
        elif location.suffix.lower() in (".csv", ".tsv", ".txt"):
            _list_table(source := Source(name, Folder(location.parent)), location)
        else:
            raise InputError(f"{name} is not a kind of source that can be read. Give {_KINDS}. {_FROM_GIS}")
        _check_names(source)
        source.items.sort()
        yield source


def _find(name: str) -> Path:
    if name == "demo":
        from msfd_jax.data.synthetic import demo_folder

        return demo_folder()
    if name.startswith("tfds:"):
        from msfd_jax.data.named import fetch

        return fetch(name.removeprefix("tfds:"))
    if not name or not (location := Path(name).expanduser()).exists():
        raise InputError(f"The source {name!r} does not exist. Give {_KINDS}.")
    return location


def _read_labels(content: bytes, name: str) -> dict[int, Item]:
    rows = read_table(content, name, ("path", "label"), ("split", "group"))
    return {line: Item(file=row["path"], **row) for line, row in rows.items()}


def _list_table(source: Source, table: Path) -> None:
    missing, folder = [], table.parent.absolute().as_posix() + "/"
    for line, item in _read_labels(table.read_bytes(), str(table)).items():
        spellings = (item.file, unicodedata.normalize("NFD", item.file))  # as macOS names files
        if file := next(filter(source.storage.stamp, spellings), None):
            source.items.append(item._replace(path=item.path.removeprefix(folder), file=file))
        else:
            missing.append(f"{item.path} (line {line})")
    if missing:
        raise InputError(
            f"{table} lists files that do not exist: {list_names(missing)}. "
            "Give paths that are absolute, or relative to the CSV file."
        )


def _list_storage(source: Source) -> None:
    paths = sorted(source.storage.paths())
    images = list(filter(is_image, paths))
    if not images:
        raise InputError(f"{source.name} holds no images ({' '.join(SUFFIXES)}). Give {_KINDS}.")
    roots = _wrappers(images)
    tables = [root + _LABELS_FILE for root in roots if root + _LABELS_FILE in paths]
    if not (tables and _list_labelled(source, tables[0], images)):
        _list_class_folders(source, roots[-1], images, paths)
    if ignored := [path for path in paths if not (is_image(path) or path.endswith("/") or path in tables)]:
        source.note("Ignored files", f"{len(ignored):,}: {list_names(ignored)}", logging.INFO)


def _wrappers(images: list[str]) -> list[str]:
    """The folders from the top down to the one where the images branch, such as "", "set/", "set/Images/"."""
    roots = [""]
    while True:
        inside = [path.removeprefix(roots[-1]) for path in images if path.startswith(roots[-1])]
        folders = {path.partition("/")[0] for path in inside if "/" in path}
        depths = Counter(min(path.count("/"), 2) for path in inside)
        if len(folders) != 1 or depths[1] >= depths[2]:
            return roots
        roots.append(f"{roots[-1]}{folders.pop()}/")


def _list_labelled(source: Source, table: str, images: list[str]) -> bool:
    """Takes labels from a labels.csv among the images, if it is about them."""
    try:
        listed = _read_labels(source.storage.read(table), str(source.storage.location / table)).values()
    except HeaderError:
        return False
    root = table.removesuffix(_LABELS_FILE)
    files = {clean_path(path.removeprefix(root)): path for path in images if path.startswith(root)}
    source.items = [item._replace(file=files[item.path]) for item in listed if item.path in files]
    if not source.items:
        source.note("Unused labels", f"the paths in {table} match no image, so folders give the classes")
        return False
    if gone := [item.path for item in listed if item.path not in files]:
        source.note("Missing images", f"{len(gone):,} in {table} do not exist: {list_names(gone)}")
    if extra := sorted(files.keys() - {item.path for item in listed}):
        source.note("Unlabelled images", f"{len(extra):,} not in {table} are left out: {list_names(extra)}")
    return True


def _list_class_folders(source: Source, root: str, images: list[str], paths: list[str]) -> None:
    def parts(path: str) -> list[str]:
        return unicodedata.normalize("NFC", path[len(root) :]).split("/") if path.startswith(root) else [""]

    # A lone `train` folder of images is a class, about railways.
    named = {(p[0].lower(), len(p) > 2) for p in map(parts, images) if p[0].lower() in SPLIT_NAMES}
    has_splits = any(nested for _, nested in named) and (len(named) > 1 or ("train", True) in named)

    def split_and_label(path: str) -> tuple[str, str]:
        *folders, _ = parts(path)
        if not has_splits:
            return "", folders[0] if folders else ""
        if len(folders) > 1 and folders[0].lower() in SPLIT_NAMES:
            return SPLIT_NAMES[folders[0].lower()], folders[1]
        return "", ""

    loose = []
    for file in images:
        split, label = split_and_label(file)
        if label:
            source.items.append(Item("/".join(parts(file)), label, file, split))
        else:
            loose.append(file)
    if not source.items:
        raise InputError(
            f"{source.name} has images but no class folders. Put each class in a folder of its own, "
            f"or give a CSV of path,label. {_FROM_GIS}"
        )
    if loose:
        source.note(
            "Unlabelled images", f"{len(loose):,} outside class folders are left out: {list_names(loose)}"
        )
    folders = {split_and_label(path)[1] for path in paths} - {item.label for item in source.items}
    if empty := sorted(name for name in folders if name and not is_hidden(name)):
        source.note("Empty classes", f"left out, since they hold no images: {list_names(empty, MAX_CLASSES)}")


def _check_names(source: Source) -> None:
    labels = sorted({item.label for item in source.items})
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"{source.name} has {len(labels):,} classes, past the limit of {MAX_CLASSES:,}: "
            f"{list_names(labels, 3)}. Check that its folders or labels are classes."
        )
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(f"{source.name} has both the classes {other!r} and {label!r}. Use one spelling.")
    if garbled := [ascii(item.file) for item in source.items if not _is_text(item.path)]:
        raise InputError(
            f"{source.name} has names that are not UTF-8: {list_names(garbled, 3)}. Rename them."
        )


def _is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def stem(path: str) -> str:
    """A path without its extension, so that a set and its copy in another format split alike."""
    return posixpath.splitext(path)[0] if path.lower().endswith(SUFFIXES) else path
