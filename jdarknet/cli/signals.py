"""Stopping a long job between two of its steps, so that it can keep what it has done."""

import _thread
import contextlib
import errno
import signal
import sys
import threading
from collections.abc import Iterable, Iterator

from jdarknet.formats.errors import warn


class Stopped(BaseException):
    """A signal ended a job that had nothing to keep."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextlib.contextmanager
def never_swallowed() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in JAX's callback for the garbage collector, so it is sent again."""

    def hook(event: sys.UnraisableHookArgs) -> None:
        if event.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()
        elif event.exc_type is not Stopped:  # its signal is noted already
            previous(event)

    previous, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
    finally:
        if sys.unraisablehook is hook:  # one that was set since has to last until the process ends
            sys.unraisablehook = previous


class Signals(contextlib.ExitStack):
    """Once armed, Ctrl-C, SIGTERM and a hang-up only set `number`. A second one acts at once."""

    number, _armed, _waiting = 0, False, False

    def arm(self) -> None:
        if not self._armed and threading.current_thread() is threading.main_thread():
            self._armed = True
            for number in signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
                    self.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, frame: object) -> None:
        self.number = number
        signal.signal(number, signal.SIG_DFL)
        if self._waiting:
            self._waiting = False
            raise Stopped(number)

    @contextlib.contextmanager
    def printing(self) -> Iterator[None]:
        """Output that nobody reads any more, or a log on a full disk, is one more signal."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                warn(f"cannot write to standard output: {error.strerror}")
            elif error.errno not in (errno.EPIPE, errno.EIO):  # the latter from a terminal that has hung up
                raise
            self.number = self.number or getattr(signal, "SIGPIPE", signal.SIGTERM)

    def until_stopped[T](self, items: Iterable[T]) -> Iterator[T]:
        """Arms itself, and ends at a signal, even while an item is awaited. Raises `Stopped` if that is the first."""
        self.arm()
        iterator, is_first = iter(items), True
        while not self.number:
            try:
                self._waiting = True
                item = next(iterator)
                self._waiting = False
            except StopIteration:
                return
            except Stopped:
                break
            finally:
                self._waiting = False
            yield item
            is_first = False
        if is_first:
            raise Stopped(self.number)

    @property
    def status(self) -> int:
        """The exit status that a shell would report for the signal, if there was one."""
        return self.number and 128 + self.number
