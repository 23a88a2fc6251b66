"""What jdarknet raises and warns about input that is not right."""

import warnings
from collections.abc import Sequence


class DarknetError(ValueError):
    """A fault in a user's file or request. The message names the place and the cause."""


class DarknetWarning(UserWarning):
    """Input that was usable, though probably not what its author meant."""


class DamagedWeights(DarknetWarning):
    """Weights that cannot give a result. Python may load them to look at them; a command refuses them."""


def warn(message: str, category: type[DarknetWarning] = DarknetWarning) -> None:
    warnings.warn(message, category, stacklevel=2)


def warn_of(source: object, places: Sequence[object], what: str) -> None:
    """One warning that counts all the places, if there are any, and names the first."""
    if places:
        warn(f"{source}: {len(places)} {what} (first: {places[0]})")


def raise_all(problems: Sequence[str]) -> None:
    """Raises one error that lists every problem, if there are any."""
    problems = list(dict.fromkeys(problems))
    if len(problems) == 1:
        raise DarknetError(problems[0])
    if problems:
        raise DarknetError(f"{len(problems)} problems:\n" + "\n".join(f"  {problem}" for problem in problems))
