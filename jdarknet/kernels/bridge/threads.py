"""Sharing a kernel's tasks among threads. This is generated code too, as it must run without the interpreter.

The thread that XLA calls takes a *board*, and posts there a run of tasks for each *seat*. It works on the first run
itself. Helpers on XLA's pool take the other seats, so that a core meets the same rows of a map in layer after layer.
Whoever runs out takes tasks from the far end of another's run, so nobody waits for a thread that has not started.
A helper lingers for the next kernel, which then pays for no wake-up, and leaves when callers need its core.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from jdarknet.kernels.bridge import abi
from jdarknet.kernels.host import Host
from jdarknet.kernels.language.scalars import (
    Bool,
    Index,
    Int,
    Pointer,
    Repetition,
    Value,
    Variable,
    call,
    do,
    function,
    integer,
    loop,
    maximum,
    minimum,
    on_stack,
    select,
    symbol,
    when,
)

_LAUNCH_TYPES = "ptr", "i64", "ptr", "ptr", "i64", "ptr", "i64"  # XLA's call frame, the number of tasks, and a Job
LAUNCH = f"declare void @jdarknet_launch({', '.join(_LAUNCH_TYPES)})"
_LIBRARY = """
declare i32 @clock_gettime(i32, ptr)
declare i64 @pthread_self()
declare i32 @sched_yield()
declare i32 @usleep(i32)
"""
_APART = 128  # bytes between what different cores write: lines are fetched in pairs
_LINGER = 200_000  # nanoseconds that an idle helper stays, and that other callers are remembered
_PATIENCE = 50_000  # nanoseconds that a caller spins before it offers its core to a helper that may need it
_HALF = 1 << 32  # a run of tasks is one word, first + _HALF·end, so that one exchange can take from either end


class Shared(NamedTuple):
    """A word that several threads use."""

    place: Pointer

    def read(self) -> Int:
        return Int.of("i64", f"load atomic i64, {self.place} acquire, align 8")

    def write(self, value: Index) -> None:
        do(f"store atomic {integer(value)}, {self.place} release, align 8")

    def add(self, value: Index) -> None:
        Int.of("i64", f"atomicrmw add {self.place}, {integer(value)} acq_rel")

    def exchange(self, old: Index, new: Index) -> Bool:
        pair = Value.of("{i64, i1}", f"cmpxchg {self.place}, {integer(old)}, {integer(new)} acq_rel acquire")
        return Bool.of("i1", f"extractvalue {pair}, 1")


class Job(NamedTuple):
    """One stage of a kernel."""

    stage: Pointer
    arrays: Pointer
    backwards: Int
    arena: Pointer  # of scratch memory
    size: Int  # of each worker's

    def store(self, place: Pointer) -> None:
        for index, value in enumerate(self):
            place.byte(8 * index).store(value)

    @classmethod
    def load(cls, place: Pointer) -> Job:
        stage, arrays, backwards, arena, size = (place.byte(8 * index) for index in range(5))
        return cls(
            stage.load_pointer(), arrays.load_pointer(), backwards.load_int(), arena.load_pointer(), size.load_int()
        )

    def do(self, task: Index, previous: Index, worker: Int) -> None:
        call(self.stage, self.arrays, task, previous, self.arena + worker * self.size)


def _now() -> Int:
    clock = on_stack("[2 x i64]")
    Value.of("i32", f"call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, {clock})")
    return clock.load_int() * 1_000_000_000 + clock.byte(8).load_int()


class Team(NamedTuple):
    """The shared memory and the functions, for a number of cores. There are as many boards, and as many seats."""

    host: Host
    cores: int

    @property
    def workers(self) -> int:
        """How many threads may need scratch memory at once: one for each board, and one for each seat."""
        return 2 * self.cores

    def _word(self, table: str, row: Index, column: int = 0) -> Shared:
        return Shared(symbol(table).byte(row * _APART + column * 8))

    def _run(self, board: Index, seat: Index) -> Shared:
        """A seat's tasks. The job follows, so that one cache line brings a helper all of it."""
        return self._word("runs", board * self.cores + seat)

    def source(self) -> str:
        rows = {"owners": self.cores, "done": self.cores, "seats": self.cores, "runs": self.cores**2, "crowd": 2}
        module = [_LIBRARY]
        module += [
            f"@{name} = internal global [{n * _APART} x i8] zeroinitializer, align 64" for name, n in rows.items()
        ]
        with function(module, "muster", "ptr") as (frame,):
            self._muster(frame)
        with function(module, "help", "i64") as (seat,):
            self._help(seat)
        with function(module, "jdarknet_launch", *_LAUNCH_TYPES) as (frame, tasks, *job):
            self._launch(frame, tasks, Job(*job))
        return "\n".join(module)

    def _launch(self, frame: Pointer, tasks: Int, job: Job) -> None:
        board = self._take_board()
        with when(tasks <= 1):
            job.do(0, -1, board)
        with when(tasks > 1):
            seats, done = minimum(tasks, self.cores), self._word("done", board)
            target = done.read() + tasks
            for seat in loop(seats):
                run = self._run(board, seat)
                job.store(run.place.byte(8))
                run.write(seat * tasks // seats + (seat + 1) * tasks // seats * _HALF)
            own = self._work(board, integer(0), board, before_each=lambda: call(symbol("muster"), frame))
            self._wait(done, target - own)
        self._word("owners", board).write(0)

    def _take_board(self) -> Int:
        """The one that this thread had last, whose scratch memory is in its cache; or else any that is free."""
        thread, board = Int.of("i64", "call i64 @pthread_self()"), Variable(integer(-1))
        with Repetition() as trying:
            for is_choosy in True, False:
                for candidate in loop(self.cores):
                    owner, last_owner = self._word("owners", candidate), self._word("owners", candidate, 1)
                    is_suitable = last_owner.read().equals(thread) | (not is_choosy)
                    with when(is_suitable & owner.read().equals(0)):
                        board.value = candidate
                        trying.leave_if(owner.exchange(0, thread))
            Value.of("i32", "call i32 @usleep(i32 100)")  # there are more callers than cores
        self._word("owners", board.value, 1).write(thread)
        return board.value

    def _work(self, board: Int, seat: Int, worker: Int, before_each: Callable[[], None] = lambda: None) -> Int:
        """Does tasks until none is left, and counts them. The job cannot end before they are reported."""
        count, previous = Variable(integer(0)), Variable(integer(-1))
        for distance in loop(self.cores):
            victim = (seat + distance) % self.cores
            run = self._run(board, victim)
            with Repetition() as taking:
                both = run.read()
                first, end = both % _HALF, both // _HALF
                taking.leave_if(first >= end)
                # Until the exchange succeeds the job may be a later one's, but either end will do.
                is_from_front = distance.equals(0) ^ Job.load(run.place.byte(8)).backwards.equals(1)
                with when(run.exchange(both, select(is_from_front, both + 1, both - _HALF))):
                    task = select(is_from_front, first, end - 1)
                    before_each()
                    Job.load(run.place.byte(8)).do(task, previous.value, worker)
                    count.value, previous.value = count.value + 1, task
        return count.value

    def _wait(self, done: Shared, target: Int) -> None:
        began = _now()
        with Repetition() as waiting:
            waiting.leave_if(done.read().equals(target))
            self._pause()
            with when(_now() - began > _PATIENCE):
                Value.of("i32", "call i32 @sched_yield()")

    def _muster(self, frame: Pointer) -> None:
        """Wakes a helper for each core that no caller is using, or was a moment ago."""
        wanted, remembered, until = self._word("crowd", 0), self._word("crowd", 1), self._word("crowd", 1, 1)
        callers, now = Variable(integer(0)), _now()
        for board in loop(self.cores):
            with when(~self._word("owners", board).read().equals(0)):
                callers.value += 1
        with when((callers.value > 1) & (until.read() < now + _LINGER // 2)):
            remembered.write(callers.value)
            until.write(now + _LINGER)
        helpers = self.cores - maximum(callers.value, select(now < until.read(), remembered.read(), integer(1)))
        with when(~wanted.read().equals(helpers)):
            wanted.write(helpers)
        for seat in loop(1, helpers + 1):
            taken = self._word("seats", seat)
            with when(taken.read().equals(0)), when(taken.exchange(0, 1)):
                _schedule(frame, symbol("help"), seat)

    def _help(self, seat: Int) -> None:
        last_busy = Variable(_now())
        with Repetition() as lingering:
            for board in loop(self.cores):
                both = self._run(board, seat).read()
                with when(both % _HALF < both // _HALF):
                    self._word("done", board).add(self._work(board, seat, self.cores + seat))
                    last_busy.value = _now()
            is_unwanted = seat > self._word("crowd", 0).read()
            lingering.leave_if(is_unwanted | (_now() - last_busy.value > _LINGER))
            self._pause()
        self._word("seats", seat).write(0)

    def _pause(self) -> None:
        do("call void @llvm.x86.sse2.pause()" if self.host.is_x86 else "call void @llvm.aarch64.isb(i32 15)")


def _schedule(frame: Pointer, task: Pointer, data: Int) -> None:
    """Runs task(data) on XLA's pool. If there is none the seat stays taken, and callers do without it."""
    arguments = on_stack(f"[{abi.SCHEDULE_ARGS_SIZE // 8} x i64]")
    fields = {
        "struct_size": integer(abi.SCHEDULE_ARGS_SIZE),
        "extension_start": integer(0),
        "ctx": frame.byte(abi.OFFSETS["XLA_FFI_CallFrame.ctx"]).load_pointer(),
        "task": task,
        "data": data,
    }
    for name, value in fields.items():
        arguments.byte(abi.OFFSETS[f"XLA_FFI_ThreadPool_Schedule_Args.{name}"]).store(value)
    api = frame.byte(abi.OFFSETS["XLA_FFI_CallFrame.api"]).load_pointer()
    schedule = api.byte(abi.OFFSETS["XLA_FFI_Api.XLA_FFI_ThreadPool_Schedule"]).load_pointer()
    Pointer.of("ptr", f"call ptr {schedule.name}({arguments})")
