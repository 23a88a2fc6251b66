"""What jdarknet raises and warns about input that is not right."""

import warnings
from collections.abc import Sequence


class DarknetError(ValueError):
    """A fault in a user's file or request. The message names the place and the cause."""


class DarknetWarning(UserWarning):
    """Input that was usable, though probably not what its author meant."""


def warn(message: str) -> None:
    warnings.warn(message, DarknetWarning, stacklevel=2)


def raise_all(problems: Sequence[str]) -> None:
    """Raises one error that lists every problem, if there are any."""
    if len(problems) == 1:
        raise DarknetError(problems[0])
    if problems:
        raise DarknetError(f"{len(problems)} problems:\n" + "\n".join(f"  {problem}" for problem in problems))
