"""Functions, control flow, integers and pointers.

Running Python code inside `with function(...)` writes the function. Python's own loops and numbers are resolved
there and then, so they unroll and fold; `loop`, `when` and `Int` are left for run time.
"""

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self


class Function:
    def __init__(self, name: str, parameters: Sequence[str], result: str) -> None:
        self._signature = f"{result} @{name}({', '.join(f'{type} %p{i}' for i, type in enumerate(parameters))})"
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def __str__(self) -> str:
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        return "\n".join([f"define {self._signature} {attributes} {{", *self.allocations, *self.lines, "}"])


_function: contextvars.ContextVar[Function] = contextvars.ContextVar("function")


@contextlib.contextmanager
def function(module: list[str], name: str, *parameters: str, result: str = "void") -> Iterator[list[Any]]:
    """Adds a function to the module, and yields its parameters: "i64" or "ptr". A "ptr" result is null."""
    token = _function.set(Function(name, parameters, result))
    try:
        yield [{"i64": Int, "ptr": Pointer}[type](type, f"%p{i}") for i, type in enumerate(parameters)]
        do("ret ptr null" if result == "ptr" else "ret void")
        module.append(str(_function.get()))
    finally:
        _function.reset(token)


def do(instruction: str) -> None:
    _function.get().lines.append(instruction)


def _fresh(prefix: str) -> str:
    return f"{prefix}{next(_function.get().numbers)}"


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    type: str
    name: str

    @classmethod
    def of(cls, type: str, instruction: str) -> Self:
        """The result of an instruction."""
        name = _fresh("%v")
        do(f"{name} = {instruction}")
        return cls(type, name)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> NoReturn:
        raise TypeError("this value is known only at run time: use `when` or `select`")


class Bool(Value):
    def __and__(self, other: Test) -> Bool:
        return Bool.of("i1", f"and {self}, {_bool(other).name}")

    def __or__(self, other: Test) -> Bool:
        return Bool.of("i1", f"or {self}, {_bool(other).name}")

    def __xor__(self, other: Test) -> Bool:
        return Bool.of("i1", f"xor {self}, {_bool(other).name}")

    def __invert__(self) -> Bool:
        return self ^ True

    __rand__, __ror__ = __and__, __or__


class Int(Value):
    """A signed 64-bit integer. Only those that are not negative may be divided."""

    def _with(self, operation: str, other: Index) -> Int:
        return Int.of("i64", f"{operation} {self}, {integer(other).name}")

    def _compared(self, relation: str, other: Index) -> Bool:
        return Bool.of("i1", f"icmp {relation} {self}, {integer(other).name}")

    def __add__(self, other: Index) -> Int:
        return self._with("add", other)

    def __sub__(self, other: Index) -> Int:
        return self._with("sub", other)

    def __rsub__(self, other: int) -> Int:
        return integer(other) - self

    def __mul__(self, other: Index) -> Int:
        return self._with("mul", other)

    def __floordiv__(self, other: Index) -> Int:
        return self._with("udiv", other)

    def __mod__(self, other: Index) -> Int:
        return self._with("urem", other)

    def __lt__(self, other: Index) -> Bool:
        return self._compared("slt", other)

    def __le__(self, other: Index) -> Bool:
        return self._compared("sle", other)

    def __gt__(self, other: Index) -> Bool:
        return self._compared("sgt", other)

    def __ge__(self, other: Index) -> Bool:
        return self._compared("sge", other)

    def equals(self, other: Index) -> Bool:
        return self._compared("eq", other)

    def is_within(self, stop: Index) -> Bool:
        """0 <= self < stop."""
        return self._compared("ult", stop)

    __radd__, __rmul__ = __add__, __mul__


Index = Int | int
Test = Bool | bool


def integer(value: Index) -> Int:
    return value if isinstance(value, Int) else Int("i64", str(value))


def _bool(value: Test) -> Bool:
    return value if isinstance(value, Bool) else Bool("i1", str(value).lower())


def select[V: Value](test: Value, yes: V, no: V) -> V:
    return type(yes).of(yes.type, f"select {test}, {yes}, {no}")


def minimum(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return select(integer(a) < b, integer(a), integer(b))


def maximum(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return select(integer(a) > b, integer(a), integer(b))


def clamp(value: Index, low: Index, high: Index) -> Index:
    return minimum(maximum(value, low), high)


class Pointer(Value):
    """An address. Arithmetic counts in words of four bytes: floats, or 32 packed bits."""

    def __add__(self, words: Index) -> Pointer:
        return Pointer.of("ptr", f"getelementptr float, {self}, {integer(words)}")

    def byte(self, offset: Index) -> Pointer:
        return Pointer.of("ptr", f"getelementptr i8, {self}, {integer(offset)}")

    def load_int(self, alignment: int = 8) -> Int:
        return Int.of("i64", f"load i64, {self}, align {alignment}")

    def load_word(self) -> Int:
        return Int.of("i64", f"sext {Value.of('i32', f'load i32, {self}')} to i64")

    def load_pointer(self) -> Pointer:
        return Pointer.of("ptr", f"load ptr, {self}")

    def store(self, value: Value) -> None:
        do(f"store {value}, {self}, align 4")

    def address(self) -> Int:
        return Int.of("i64", f"ptrtoint {self} to i64")

    def prefetch(self) -> None:
        """Asks for the line in the second-level cache. Any address will do: this never faults."""
        do(f"call void @llvm.prefetch.p0({self}, i32 0, i32 2, i32 1)")


NULL = Pointer("ptr", "null")


def symbol(name: str) -> Pointer:
    return Pointer("ptr", f"@{name}")


def call(function: Pointer, *arguments: Value | int) -> None:
    listed = ", ".join(str(integer(value) if isinstance(value, int) else value) for value in arguments)
    do(f"call void {function.name}({listed})")


def copy(destination: Pointer, source: Pointer, words: Index) -> None:
    do(f"call void @llvm.memcpy.p0.p0.i64({destination}, {source}, {integer(words * 4)}, i1 false)")


def move(destination: Pointer, source: Pointer, words: Index) -> None:
    """A copy whose two ends may overlap."""
    do(f"call void @llvm.memmove.p0.p0.i64({destination}, {source}, {integer(words * 4)}, i1 false)")


def on_stack(type: str) -> Pointer:
    pointer = Pointer("ptr", _fresh("%s"))
    _function.get().allocations.append(f"{pointer.name} = alloca {type}")
    return pointer


class Variable[V: Value]:
    """A value that can be changed inside loops and branches. It lives in a register."""

    def __init__(self, initial: V) -> None:
        self._like, self._place = initial, on_stack(initial.type)
        self.value = initial

    @property
    def value(self) -> V:
        return type(self._like).of(self._like.type, f"load {self._like.type}, {self._place}")

    @value.setter
    def value(self, value: V) -> None:
        self._place.store(value)


def _branch(test: Test, yes: str, no: str, then: str) -> None:
    do(f"br {_bool(test)}, label %{yes}, label %{no}")
    do(f"{then}:")


def _jump(to: str, then: str) -> None:
    do(f"br label %{to}")
    do(f"{then}:")


@contextlib.contextmanager
def when(test: Test) -> Iterator[None]:
    body, after = _fresh("then"), _fresh("after")
    _branch(test, body, after, then=body)
    yield
    _jump(after, then=after)


class Repetition:
    """`with Repetition() as repetition:` runs its block until `leave_if` finds its test true."""

    def __enter__(self) -> Self:
        self._top, self._end = _fresh("top"), _fresh("end")
        _jump(self._top, then=self._top)
        return self

    def leave_if(self, test: Test) -> None:
        rest = _fresh("rest")
        _branch(test, self._end, rest, then=rest)

    def __exit__(self, *_: object) -> None:
        _jump(self._top, then=self._end)


def loop(start: Index, stop: Index | None = None) -> Iterator[Int]:
    """Like `range`, at run time: the body of `for i in loop(n)` is written once."""
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
        yield from map(integer, range(start, stop))
        return
    counter = Variable(integer(start))
    with Repetition() as repetition:
        index = counter.value
        repetition.leave_if(index >= stop)
        yield index
        counter.value = index + 1
