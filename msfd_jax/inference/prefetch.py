"""Working ahead of a reader on several threads, in bounded memory."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetched[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """`work` of every item, in order. Threads work a few items ahead of the reader."""
    workers = min(os.cpu_count() or 1, 16)
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
