"""Against a server on this machine, which the catalogue is pointed at."""

import functools
import hashlib
import http.server
import re
import shlex
import shutil
import threading
from pathlib import Path

import pooch
import pytest

import jdarknet as jd
from jdarknet.published import catalogue

FILES = {"cfg": "det.cfg", "weights": "det.weights", "names": "shapes/classes.txt"}


@pytest.fixture
def server(project, monkeypatch):
    """Publishes the project's detector as `shapes-net`. Its `asked` lists the requests."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

        def log_error(self, *_):
            pass

    def remote(name, algorithm):
        digest = hashlib.new(algorithm, (project / name).read_bytes()).hexdigest()
        return catalogue.Remote(f"http://127.0.0.1:{server.server_port}/{name}", f"{algorithm}:{digest}")

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=project)) as server:
        model = catalogue.Model("shapes", 32, 0.1, *map(remote, FILES.values(), ("sha256", "sha1", "sha256")))
        monkeypatch.setattr(catalogue, "models", lambda: {"shapes-net": model})
        monkeypatch.setenv("JDARKNET_MODELS", str(project / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch.get_logger(), "handlers", [])  # they hold an earlier test's standard error
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_name_is_fetched_once_and_stands_for_its_files(server, jdarknet):
    def lines(output):
        return re.findall(r"(?m)^\w+: \d+%.*", output)

    assert "downloaded" not in jdarknet("models")
    output = jdarknet("detect shapes-net shapes/0000.jpg -thresh 0.1 -ext_output")
    expected = jdarknet("detector test det.data det.cfg det.weights shapes/0000.jpg -thresh 0.1 -ext_output")
    assert lines(output) == lines(expected) != []
    assert jd.load("shapes-net")[0].class_names == ("disc", "square", "triangle")
    assert jdarknet("detector map det.data shapes-net") == jdarknet("detector map det.data det.cfg det.weights")
    assert re.search("shapes-net .* downloaded", jdarknet("models"))
    assert sorted(server.asked) == sorted(f"/{name}" for name in FILES.values())


def test_before_a_packed_file_a_name_is_the_cfg_alone(server, jdarknet):
    jdarknet("quantize shapes shapes-net small.packed")
    expected = jdarknet("detector map det.data det.cfg small.packed")
    assert jdarknet("detector map det.data shapes-net small.packed") == expected


def test_a_name_starts_a_project(server, jdarknet):
    command = jdarknet("new shapes shapes-net -set net.max_batches=1").splitlines()[-1]
    assert command.endswith("shapes.cfg shapes-net -map")
    assert "Filled layers 0-1 from" in jdarknet("", *shlex.split(command)[1:])


def test_an_altered_file_is_never_kept(server, project):
    whole = (project / "det.weights").read_bytes()
    (project / "det.weights").write_bytes(whole[:-4] + bytes(4 * [1]))
    with pytest.raises(jd.DarknetError, match="does not have the published checksum"):
        jd.load("shapes-net")
    assert [path.name for path in (project / "cache").iterdir()] == ["shapes-net.cfg"]
    (project / "det.weights").write_bytes(whole)
    jd.download("shapes-net").weights.write_bytes(whole[:100])
    assert jd.download("shapes-net").weights.read_bytes() == whole


def test_offline_it_says_where_the_files_go(server, jdarknet):
    Path("det.cfg").rename("kept")
    assert "the server answered 404" in jdarknet("summary shapes-net", status=1)
    Path("kept").rename("det.cfg")
    server.shutdown()
    server.server_close()
    output = jdarknet("detect shapes-net shapes/0000.jpg", status=1)
    assert "the connection failed" in output
    for name, target in re.findall(r"  http://[^/]*/(.*)\n    as (.*)", output):
        shutil.copy(name, target)
    jdarknet("detect shapes-net shapes/0000.jpg")


def test_a_file_outranks_a_name_and_a_typo_gets_advice(server, jdarknet):
    assert "did you mean shapes-net?" in jdarknet("detect shapesnet shapes/0000.jpg", status=2)
    with pytest.raises(jd.DarknetError, match="needs its weights file"):
        jd.load("det.cfg")
    shutil.copy("det.cfg", "shapes-net")
    jdarknet("detect shapes-net det.weights shapes/0000.jpg")
    assert not server.asked


def test_the_catalogue_is_pinned():
    for model in catalogue.models().values():
        for url, checksum in model.cfg, model.weights, model.names:
            assert re.match(r"https://(raw.githubusercontent.com/[^/]+/[^/]+/[0-9a-f]{40}/|.*\.weights$)", url)
            assert re.fullmatch("sha256:[0-9a-f]{64}|sha1:[0-9a-f]{40}", checksum)


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yoloface-500k-v2", "mobilenetv2-yolov3-nano-voc"])
def test_checksums_are_those_of_the_authors_files(name, shared):
    for part in FILES:
        digest = hashlib.sha256(next((shared / "models" / name).glob(f"*.{part}")).read_bytes()).hexdigest()
        assert getattr(catalogue.models()[name], part).checksum == f"sha256:{digest}"
