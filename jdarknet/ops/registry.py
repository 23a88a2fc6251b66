"""Named things that a cfg can choose among, to which a program can add."""

import re
from collections.abc import Iterator, Mapping

import jax


class Registry[T](Mapping[str, T]):
    def __init__(self, kind: str, built_in: Mapping[str, T]) -> None:
        self._kind, self.built_in, self._entries = kind, built_in, dict(built_in)

    def __getitem__(self, name: str) -> T:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, name: str) -> T:
        if name not in self:
            raise ValueError(f"unknown {self._kind} {name!r}; choose from {', '.join(self)}")
        return self[name]

    def add(self, name: str, entry: T) -> None:
        """A later entry replaces a program's earlier one, as when a notebook's cell is run again."""
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"{name!r} cannot stand in a cfg: use letters, digits, `_`, `.` and `-`")
        if name in self.built_in:
            raise ValueError(f"the {self._kind} {name!r} is built in; choose another name")
        if self._entries.get(name, entry) != entry:
            jax.clear_caches()  # compiled programs know only the name
        self._entries[name] = entry
