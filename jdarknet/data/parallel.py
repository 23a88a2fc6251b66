"""Threads for work that releases the GIL: decoding and augmenting images.

JAX's contexts, such as its default device, belong to a thread. So networks run on the caller's, and never here.
"""

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from jdarknet.kernels.host import cores

T = TypeVar("T")
U = TypeVar("U")


def workers() -> int:
    return min(cores(), 16)


def ordered_map(function: Callable[[T], U], items: Iterable[T], threads: int | None = None) -> Generator[U, None, None]:
    """`map` on threads that stay a few items ahead. A result is never held up by an item that is yet to arrive."""
    threads = threads or workers()
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    pending: queue.SimpleQueue[concurrent.futures.Future | Exception | None] = queue.SimpleQueue()
    room = threading.Semaphore(2 * threads)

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
