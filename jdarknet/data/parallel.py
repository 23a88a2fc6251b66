"""Threads for work that releases the GIL: decoding images, and sending them to a device.

JAX's contexts, such as its default device, belong to a thread. So networks run on the caller's, and never here.
"""

import concurrent.futures
import os
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator

from jdarknet.kernels.host import cores

_NICENESS = 5


def workers() -> int:
    return min(cores(), 16)


def _give_way() -> None:
    if sys.platform == "linux":  # elsewhere the whole process would
        os.nice(_NICENESS)


def ordered_map[T, U](
    function: Callable[[T], U],
    items: Iterable[T],
    threads: int | None = None,
    ahead: int | None = None,
    yielding: bool = False,
) -> Generator[U]:
    """`map` on threads. A result is never held up by an item that is yet to arrive.

    It takes at most `ahead` items beyond the one in the caller's hands; by default two for each thread. `yielding`
    threads give way to others, as kernels slow down by more than the time that is taken from one of their threads.
    """
    threads = threads or workers()
    pool = concurrent.futures.ThreadPoolExecutor(threads, initializer=_give_way if yielding else None)
    pending: queue.SimpleQueue[concurrent.futures.Future | Exception | None] = queue.SimpleQueue()
    room = threading.Semaphore(ahead or 2 * threads)

    def feed() -> None:
        try:
            for item in items:
                pending.put(pool.submit(function, item))  # raises once the pool is shut down
                room.acquire()
            pending.put(None)
        except Exception as error:
            pending.put(error)

    threading.Thread(target=feed, daemon=True).start()
    is_finalizing = sys.is_finalizing  # by then the threads have gone, and so may modules
    try:
        while (result := pending.get()) is not None:
            if isinstance(result, Exception):
                raise result
            yield result.result()
            room.release()
    finally:
        if not is_finalizing():
            pool.shutdown(cancel_futures=True)
            room.release()


def one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Holds each item back until the next is made. If making one starts a device, it works while the last is used."""
    held: list[T] = []
    try:
        for item in items:
            yield from held
            held = [item]
    except Exception:  # of the source, which must not cost the item before it
        yield from held
        raise
    yield from held
