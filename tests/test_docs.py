"""The examples in the README, the docs and the docstrings, and the generated pages."""

import doctest
import hashlib
import inspect
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path
from unittest import mock

import jax
import pytest
from docstring_parser.google import parse

import jdarknet as jd
from jdarknet.cli.commands import COMMANDS, NOT_IMPLEMENTED
from jdarknet.cli.flags import REFUSED
from jdarknet.layers.keys import SECTIONS
from jdarknet.published import catalogue, fetching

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


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in re.findall(r"(?m)^jdarknet (.*)", block))
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a model's files where the published ones of these pages would be, so that nothing is downloaded."""
    names, models = ("yolov4-tiny", "yolo-fastest-1.1"), {}
    monkeypatch.setenv("JDARKNET_MODELS", str(tmp_path))
    monkeypatch.setattr(catalogue, "models", lambda: models)

    def put(*files):
        remotes = [catalogue.Remote("", f"sha1:{hashlib.sha1(Path(file).read_bytes()).hexdigest()}") for file in files]
        for name in names:
            models[name] = catalogue.Model("shapes", 32, 1, *remotes)
            for file, target in zip(files, fetching.files_of(name)):
                shutil.copy(file, target)

    return put


def test_the_guide(project, jdarknet, publish):
    """With a small model, and runs of one iteration."""
    publish("det.cfg", "det.weights", "shapes/classes.txt")
    for source, name in ("shapes", "photos"), ("shapes", "more-photos"), ("colours", "clothes"):
        shutil.copytree(source, name)
    shutil.copy("shapes/0000.jpg", "new.jpg")
    for words in commands("docs/guide.md"):
        output = jdarknet("", *words, *["-set", "net.max_batches=1"] * (words[0] == "new"))
        if words[0] == "new":
            assert shlex.split(output.splitlines()[-1])[1:] in commands("docs/guide.md")
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        assert all((page.parent / name).is_file() for name in re.findall(r"!\[.*?\]\((.*?)\)", page.read_text("utf-8")))


@pytest.fixture
def _sections_restored():
    """The examples define layers, under names that other tests' layers have too."""
    with mock.patch.dict(SECTIONS):
        yield


@pytest.mark.usefixtures("_sections_restored")
def test_every_example(jdarknet, publish):
    """They use what the demo leaves, so this is one test."""
    first, *others = commands("README.md")
    jdarknet("", *first)
    report = json.loads(Path("jdarknet-demo/backup/shapes_run/report/report.json").read_text())
    assert report["map"] > 0.95
    assert report["coco"] > 0.8
    assert Path("jdarknet-demo/chart.png").is_file()
    assert Path("jdarknet-demo/predictions.jpg").is_file()
    publish(*(f"jdarknet-demo/{name}" for name in ("shapes.cfg", "backup/shapes_final.weights", "shapes.names")))
    shutil.copy("jdarknet-demo/shapes/0000.jpg", "dog.jpg")
    Path("photos").symlink_to("jdarknet-demo/shapes")
    for words in others:
        jdarknet("", *words)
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


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/cli.md").read_text("utf-8")
    refused = page.partition("## Not implemented")[2]
    assert [name for name in COMMANDS if not re.search(rf"`(\w+ )?{name.split()[-1]}\b", page)] == []
    names = [*" ".join(NOT_IMPLEMENTED.values()).split(), *(f"-{flag}" for flag in REFUSED)]
    assert [name for name in names if f"`{name}`" not in refused] == []
