"""`-import`: a user's module, which defines layers or registers activations, costs and estimators."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path

from jdarknet.formats.errors import DarknetError


def import_module(name: str) -> None:
    """Takes a file, or the name of a module that is installed or in the working folder."""
    is_file = name.endswith(".py")
    if is_file and not Path(name).is_file():
        raise DarknetError(f"{name}: No such file")
    # As under `python FILE` or `python -m`, the module can import its neighbours. They hide no installed package.
    sys.path.append(str((Path(name).parent if is_file else Path()).absolute()))
    try:
        if is_file:
            _run_file(Path(name))
        else:
            importlib.import_module(name)
    except Exception as error:
        raise DarknetError(f"{_place(error) or f'-import {name}'}: {type(error).__name__}: {error}") from None


def _run_file(path: Path) -> None:
    name = f"_imported_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _place(error: Exception) -> str | None:
    """The last line of a module's own that was run."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None
