import io
import os
import signal
import sys
from pathlib import Path

import jax
import pytest

import jdarknet as jd
from jdarknet.cli.main import main
from tests.projects import write_projects

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would use TF32


@pytest.fixture(scope="session")
def shared():
    """Other people's cfgs, models and data sets, which are not part of the repository."""
    folder = Path(os.environ.get("JDARKNET_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "models").is_dir():
        pytest.skip("needs published cfgs, models and data sets; set JDARKNET_SHARED to their folder")
    return folder


@pytest.fixture
def cfg(tmp_path):
    """Builds a network from cfg lines written with blanks between them."""

    def load(text, **options):
        path = tmp_path / "net.cfg"
        path.write_text("\n".join(text.split()))
        return jd.load_cfg(path, **options)

    return load


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Commands keep compiled programs in a cache, which must not be the user's."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = str(tmp_path_factory.mktemp("cache"))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture
def jdarknet(tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`, checks its exit status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            actual = main([*command.split(), *map(str, more)])
        except SystemExit as stop:
            actual = stop.code
        output = "".join(capsys.readouterr())
        assert actual == status, output
        return output

    return run


@pytest.fixture
def project(tmp_path):
    """Small data sets, cfgs and random weights in `tmp_path`; see tests/projects.py."""
    write_projects(tmp_path)
    return tmp_path
