"""Work done once for each image, kept on disk as one file of fixed-size records.

The file is a stamp of the source files, the records, and a checksum. It is checked in full whenever it is
opened, and made again if the images have changed or it is damaged.
"""

import collections
import contextlib
import errno
import hashlib
import logging
import os
import shutil
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np
from tqdm import tqdm

from msfd_jax.data.images import LimitError
from msfd_jax.data.sources import Item, Source
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError
from msfd_jax.files import cache_folder, staged

_FORMAT = 1  # raise it when decoding or resizing changes
_STAMP_BYTES = 32
_CHUNK_BYTES = 2**20
_UNUSED_DAYS = 30
_MOST_NAMED = 100

type Fill = Callable[[Item, np.ndarray], None]

log = logging.getLogger(__name__)


class Records:
    """A checked cache file. `facts` holds every field of its records but the pixels, which stay on disk."""

    def __init__(self, file: BinaryIO, layout: np.dtype, facts: np.ndarray):
        self._file, self._layout, self.facts = file, layout, facts
        weakref.finalize(self, file.close)  # kept open, so that clearing the cache does not end a run

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        # A mapping that lasted would count every page ever read as this process's memory.
        records = np.memmap(self._file, self._layout, "r", _STAMP_BYTES, len(self.facts))
        return np.asarray(records["pixels"][rows])


def cached_records(
    source: Source, items: Sequence[Item], layout: np.dtype, settings: str, fill: Fill, task: str
) -> Records:
    """One record for each item, from the cache or else from `fill(item, record)`."""
    key = _digest([_FORMAT, source.storage.location.resolve(), layout, settings], (i.file for i in items))
    stamp = _digest([key], (source.storage.stamp(item.file) for item in items))
    path = cache_folder() / "decoded" / f"{key.hex()[:32]}.bin"
    size = len(items) * layout.itemsize
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if not (records := _open(path, stamp, layout, len(items))):
                path.unlink(missing_ok=True)
                _remove_unused(path.parent)
                if shutil.disk_usage(path.parent).free < size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                _write(path, stamp, _compute(source, items, layout, fill, task))
                if not (records := _open(path, stamp, layout, len(items))):
                    raise OSError(errno.EIO, "It does not read back as written")
    except OSError as error:
        raise InputError(
            f"The cache {path.parent} cannot take {size / 1e6:,.0f} MB of decoded images: "
            f"{error.strerror}. Free some space, or set MSFD_CACHE to another folder."
        ) from error
    return records


def _digest(*parts: Iterable[object]) -> bytes:
    digest = hashlib.sha256()
    for values in parts:
        for value in values:
            digest.update(ascii(value).encode())
    return digest.digest()


def _open(path: Path, stamp: bytes, layout: np.dtype, count: int) -> Records | None:
    if not path.exists():
        return None
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(path.open("rb"))
        if file.read(_STAMP_BYTES) != stamp:
            return None
        if (facts := _read_facts(file, layout, count)) is None:
            log.warning("%s is damaged, so the images are decoded again.", path)
            return None
        with contextlib.suppress(PermissionError):  # another user's, in a shared cache
            path.touch()
        cleanup.pop_all()
    return Records(file, layout, facts)


def _read_facts(file: BinaryIO, layout: np.dtype, count: int) -> np.ndarray | None:
    fields = [name for name in layout.names or () if name != "pixels"]
    facts, checksum = np.empty(count, [(name, layout[name]) for name in fields]), 0
    step = _CHUNK_BYTES // layout.itemsize + 1
    for start in range(0, count, step):
        size = min(step, count - start) * layout.itemsize
        if len(chunk := file.read(size)) < size:
            return None
        checksum = zlib.crc32(chunk, checksum)
        facts[start : start + step] = np.frombuffer(chunk, layout)[fields]
    return facts if file.read(5) == checksum.to_bytes(4) else None


def _write(path: Path, stamp: bytes, chunks: Iterable[np.ndarray]) -> None:
    # Plain writes, since a full disk kills a process that writes through a mapping. The draft's name is
    # fixed, so that the next attempt replaces what a killed one left.
    draft, checksum = path.with_suffix(".partial"), 0
    try:
        with draft.open("wb") as file:
            file.write(stamp)
            for chunk in chunks:
                file.write(chunk.data)
                checksum = zlib.crc32(chunk.data, checksum)
            file.write(checksum.to_bytes(4))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_unused(folder: Path) -> None:
    for path in [*folder.glob("*.bin"), *folder.glob("*.partial")]:
        with contextlib.suppress(OSError):  # another process got there first
            if time.time() - path.stat().st_mtime > _UNUSED_DAYS * 86400:
                path.unlink()


def _compute(
    source: Source, items: Sequence[Item], layout: np.dtype, fill: Fill, task: str
) -> Iterator[np.ndarray]:
    """The records' bytes, in order, from several threads. Goes on past bad files, to name them all."""
    faults: dict[str, list[str]] = collections.defaultdict(list)

    def work(chunk: Sequence[Item]) -> np.ndarray:
        records = np.zeros(len(chunk), layout)
        for item, record in zip(chunk, records, strict=True):
            try:
                fill(item, record)
            except LimitError:
                raise
            except InputError as error:
                faults[str(error).removeprefix(source.locate(item))].append(item.file)
            except OSError as error:
                faults[f" cannot be read: {error.strerror}. Check its permissions."].append(item.file)
        return records.view(np.uint8)

    threads, step = min(os.cpu_count() or 1, 16), min(_CHUNK_BYTES // layout.itemsize + 1, 32)
    pending: collections.deque[Future[np.ndarray]] = collections.deque()
    bar = tqdm(desc=task, total=len(items), unit="image", leave=False, disable=None, delay=1)
    with bar, ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), step):
            pending.append(pool.submit(work, items[start : start + step]))
            while len(pending) > (threads if start + step < len(items) else 0):
                yield (chunk := pending.popleft().result())
                bar.update(len(chunk) // layout.itemsize)
    if faults:
        raise InputError(_describe_faults(source, {c: sorted(faults[c]) for c in sorted(faults)}))


def _describe_faults(source: Source, faults: dict[str, list[str]]) -> str:
    count = sum(map(len, faults.values()))
    text = f"{count:,} image{'s' * (count > 1)} in {source.name} cannot be used."
    for cause, files in faults.items():
        text += f" {'Each of ' * (len(files) > 1)}{list_names(files, _MOST_NAMED)}{cause}"
    if count > _MOST_NAMED:
        with staged(listing := cache_folder() / "unusable-images.txt") as draft:
            draft.write_text("".join(f"{f}{c}\n" for c, files in faults.items() for f in files), "utf-8")
        text += f" The whole list is in {listing}."
    return text
