"""The README's examples, the example scripts and the generated page."""

import re
import runpy
import shlex
from pathlib import Path

import jax
import pytest

import jdarknet as jd

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def test_readme(jdarknet):
    """Its commands and its Python use what the demo leaves."""
    commands = [
        line for block in blocks("README.md", "sh") for line in re.findall(r"(?:^|/)jdarknet (.*)", block, re.M)
    ]
    outputs = [jdarknet("", *shlex.split(command, comments=True)) for command in commands]
    assert commands[0].startswith("demo") and float(outputs[0].split("(mAP@0.50) = ")[-1][:8]) > 0.9
    assert Path("jdarknet-demo/chart.png").is_file() and Path("jdarknet-demo/predictions.jpg").is_file()
    names = {}
    for block in blocks("README.md", "python") + blocks("docs/api.md", "python"):
        exec(block, names)
    assert len(names["found"].scores) > 0


@pytest.mark.parametrize("name", ["train_with_optax", "train_many_seeds", "train_with_own_binarizer"])
def test_example_scripts_learn(name, capsys):
    path = ROOT / f"scripts/{name}.py"
    with jax.numpy_dtype_promotion("standard"):  # for optax's Adam
        runpy.run_path(str(path))
    accuracies = re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)
    assert min(map(float, accuracies)) > 0.85 and len(path.read_text().splitlines()) < 40


def test_cfg_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts/write_cfg_reference.py"))["page"]()
    assert (ROOT / "docs/cfg-reference.md").read_text("utf-8") == page


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.cfg")), ids=lambda path: path.stem)
def test_configs_build_and_state_their_command(path):
    assert (
        jd.load_cfg(path).settings.max_batches > 0 and f"configs/{path.name}" in path.read_text().partition("[net]")[0]
    )
