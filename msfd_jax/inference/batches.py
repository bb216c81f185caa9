"""Decoding ahead of the model, in bounded memory."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def prefetched(
    load: Callable[[Item], Loaded], items: Iterable[Item], size: int
) -> Generator[list[Loaded], None, None]:
    """`load` of every item, in order, in lists of `size`. Threads work a few lists ahead of the reader."""
    workers = min(os.cpu_count() or 1, 16)
    items = iter(items)
    pending: collections.deque[Future[list[Loaded]]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        while batch := list(itertools.islice(items, size)):
            pending.append(pool.submit(lambda batch: [load(item) for item in batch], batch))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
