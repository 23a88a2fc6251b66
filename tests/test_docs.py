"""The examples in the README, the docs and the docstrings, and the generated pages."""

import doctest
import inspect
import re
import runpy
import shlex
from pathlib import Path

import jax
import pytest
from docstring_parser.google import parse

import jdarknet as jd

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "scripts/write_api_reference.py"))
PUBLIC = {name: member for prefix in REFERENCE["MODULES"] for name, member in REFERENCE["public"](prefix).items()}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def failures_of_docstrings():
    """Each starts from the reference's prelude."""
    runner, given, reports = doctest.DocTestRunner(), {}, []
    exec(REFERENCE["PRELUDE"], given)
    for name, member in PUBLIC.items():
        examples = doctest.DocTestParser().get_doctest(member.__doc__, dict(given), name, None, None)
        runner.run(examples, out=reports.append)
    return "".join(reports)


def test_every_example(jdarknet):
    """They use what the demo leaves, so this is one test."""
    commands = [
        line for block in blocks("README.md", "sh") for line in re.findall(r"(?:^|/)jdarknet (.*)", block, re.M)
    ]
    outputs = [jdarknet("", *shlex.split(command, comments=True)) for command in commands]
    assert commands[0].startswith("demo")
    assert float(outputs[0].split("(mAP@0.50) = ")[-1][:8]) > 0.9
    assert Path("jdarknet-demo/chart.png").is_file()
    assert Path("jdarknet-demo/predictions.jpg").is_file()
    names = {}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):  # JAX's defaults
        for page in "README.md", "docs/api.md", "docs/augmentation.md", "docs/extending.md":
            for block in blocks(page, "python"):
                exec(block, names)
        assert len(names["found"].scores) > 0
        assert failures_of_docstrings() == ""


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_described(name):
    member = PUBLIC[name]
    docstring = parse(member.__doc__)
    assert docstring.examples
    if not inspect.isclass(member):
        signature = inspect.signature(member)
        assert [each.arg_name.lstrip("*") for each in docstring.params] == list(signature.parameters)
        assert bool(docstring.returns) == (signature.return_annotation is not None)


@pytest.mark.parametrize("name", ["cfg", "api"])
def test_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / f"scripts/write_{name}_reference.py"))["page"]()
    assert (ROOT / f"docs/{name}-reference.md").read_text("utf-8") == page


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.cfg")), ids=lambda path: path.stem)
def test_configs_build_and_state_their_command(path):
    assert jd.load_cfg(path).settings.max_batches > 0
    assert f"configs/{path.name}" in path.read_text().partition("[net]")[0]
