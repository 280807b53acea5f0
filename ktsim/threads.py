"""Independent blocks of work, a thread each. Torch, NumPy and the kernels release the lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> list[Result]:
    threads = threads or torch.get_num_threads()
    if len(items) < 2 or _is_alone(threads):
        return [work(item) for item in items]
    return list(_in_order(work, items, threads, ahead=len(items)))


def streamed(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """As `in_threads`, but only a few results ahead of the reader, so that memory is bounded."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or _is_alone(threads):
        yield from map(work, chain(first, rest))
    else:
        yield from _in_order(work, chain(first, rest), threads, ahead=threads)


def _is_alone(threads: int) -> bool:
    """A worker that waited for workers could wait for ever."""
    return threads == 1 or hasattr(_this_thread, "is_worker")


def _in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(threads).submit(work, item))
            if len(pending) > ahead:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:  # after an error, nothing may go on writing to the caller's arrays
        wait([future for future in pending if not future.cancel()])


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than many a step. They keep torch to themselves,
    which beats sharing out each small operation."""
    usual, all_there = torch.get_num_threads(), threading.Barrier(threads)

    def enlist(_: int) -> None:
        _this_thread.is_worker = True
        torch.get_num_threads()  # a thread takes the process's setting when it first uses torch
        torch.set_num_threads(1)
        all_there.wait()

    pool = ThreadPoolExecutor(threads)
    list(pool.map(enlist, range(threads)))
    torch.set_num_threads(usual)  # or the caller's next new thread would have one too
    return pool


def _after_fork() -> None:
    """A child inherits the records of threads, OpenMP's too, but not the threads, and would wait
    for them for ever. On one thread torch calls on none."""
    _pool.cache_clear()
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
