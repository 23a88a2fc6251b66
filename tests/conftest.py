import os
from pathlib import Path

import jax
import pytest

import jdarknet as jd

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
