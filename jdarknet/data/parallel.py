"""Threads for work that releases the GIL: decoding images and running compiled programs."""

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from jdarknet.kernels.host import cores

T = TypeVar("T")
U = TypeVar("U")


def workers() -> int:
    return min(cores(), 16)


def ordered_map(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map` on threads that stay a few items ahead. A result is never held up by an item that is yet to arrive."""
    pool = concurrent.futures.ThreadPoolExecutor(workers())
    pending: queue.SimpleQueue[concurrent.futures.Future | Exception | None] = queue.SimpleQueue()
    room = threading.Semaphore(2 * workers())

    def feed() -> None:
        try:
            for item in items:
                pending.put(pool.submit(function, item))  # raises once the pool is shut down
                room.acquire()
            pending.put(None)
        except Exception as error:
            pending.put(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while (result := pending.get()) is not None:
            if isinstance(result, Exception):
                raise result
            yield result.result()
            room.release()
    finally:
        pool.shutdown(cancel_futures=True)
        room.release()
