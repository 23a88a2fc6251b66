"""What jdarknet raises and warns about input that is not right."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence


class DarknetError(ValueError):
    """A fault in a user's file or request. The message names the place and the cause.

    Attributes:
        problems: each of the faults, where one error lists several.

    Example:
        >>> jd.load_cfg(cfg, overrides={"net.width": "wide"})
        Traceback (most recent call last):
        jdarknet.formats.errors.DarknetError: override net.width: width=wide: expected a number
    """

    problems: Sequence[str] = ()


class DarknetWarning(UserWarning):
    """Input that was usable, though probably not what its author meant.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=jd.DarknetWarning):
        ...     net = jd.load_cfg(cfg)
    """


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
        error = DarknetError(f"{len(problems)} problems:\n" + "\n".join(f"  {problem}" for problem in problems))
        error.problems = problems
        raise error


@contextlib.contextmanager
def collecting(problems: list[str]) -> Iterator[None]:
    """Adds to the list what its body raises, so that later problems can be reported with it."""
    try:
        yield
    except DarknetError as error:
        problems += error.problems or [str(error)]
