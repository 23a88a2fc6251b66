import concurrent.futures
import io
import json
import re
import socket
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from jdarknet.cli import serving
from jdarknet.training import keeper
from tests.cli.test_video import DEMO, picture, record

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fetch(port, **headers):
    with OPENER.open(urllib.request.Request(f"http://127.0.0.1:{port}", headers=headers), timeout=60) as response:
        return response.headers["Content-Type"], response.read()


def pictures_in(body):
    found = []
    while body:
        head = re.match(rb"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: (\d+)\r\n\r\n", body)
        end = head.end() + int(head[1])
        found.append(np.asarray(Image.open(io.BytesIO(body[head.end() : end]))))
        body = body[end:]
    return found


@pytest.fixture
def clients(monkeypatch):
    """Fetches from each port as soon as a command serves it, and holds the command until then."""
    futures, listening, pool = {}, serving._listening, concurrent.futures.ThreadPoolExecutor()

    def with_client(stream, address, port):
        server = listening(stream, address, port)
        futures[port] = pool.submit(fetch, port)
        server.handle_request()
        wait_for(lambda: stream.is_watched)
        return server

    monkeypatch.setattr(serving, "_listening", with_client)
    return futures


def test_demo_serves_detections_and_pictures(jdarknet, project, clients):
    record("in.mkv", range(0, 400, 40), "ffv1", "bgr0")
    jdarknet(f"{DEMO} in.mkv -json_file_output r.json")
    ports = free_port(), free_port()
    jdarknet(f"{DEMO} in.mkv -dontdraw_bbox -json_port {ports[0]} -mjpeg_port {ports[1]}")
    kind, body = clients[ports[0]].result()
    assert kind == "application/json"
    assert json.loads(body) == json.loads(Path("r.json").read_text())
    kind, body = clients[ports[1]].result()
    assert kind == "multipart/x-mixed-replace; boundary=mjpegstream"
    assert np.abs(pictures_in(body)[-1].astype(int) - picture(9)).mean() < 10
    assert not Path("predictions.mp4").exists()


def test_training_serves_its_chart(jdarknet, project, clients, monkeypatch):
    monkeypatch.setattr(keeper, "draw_chart", lambda *_: None)
    jdarknet("detector train det.data det.cfg -map -mjpeg_port", port := free_port())
    charts = pictures_in(clients[port].result()[1])
    assert {chart.shape for chart in charts} == {(600, 800, 3)}
    assert (charts[0] != charts[-1]).any()


def test_clients_that_stall_or_vanish_hold_nothing_up():
    port, item = free_port(), b"0" * (1 << 20)
    with serving.serving(serving.MJPEG, port, None) as stream:
        stalled, vanished = (socket.create_connection(("127.0.0.1", port)) for _ in range(2))
        for client in stalled, vanished:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert client.recv(15) == b"HTTP/1.0 200 OK"
        vanished.close()

        def work():
            for _ in range(200):  # far more than a socket's buffers hold
                stream.send(item)
                time.sleep(0.001)

        (worker := threading.Thread(target=work)).start()
        worker.join(20)
        assert not worker.is_alive()
        wait_for(lambda: len(stream._queues) == 1)
        assert [len(queue) for queue in stream._queues.values()] == [2]
    stalled.close()


def test_a_request_in_pieces_gets_the_whole_stream():
    with serving.serving(serving.JSON, port := free_port(), None) as stream:
        client = socket.create_connection(("127.0.0.1", port))
        for piece in b"GET / HTTP/1.0\r\n", b"Host: localhost\r\n\r\n", b"more":
            client.sendall(piece)
            time.sleep(0.05)
        wait_for(lambda: stream.is_watched)
        for _ in range(300):
            stream.send(b"1" * 1000)
    with client, client.makefile("rb") as file:
        assert len(json.loads(file.read().partition(b"\r\n\r\n")[2])) == 300


def test_only_this_machine_is_served_unless_asked():
    def addresses(port):
        return {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port}

    with serving.serving(serving.JSON, port := free_port(), None):
        assert addresses(port) == {"127.0.0.1"}
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(port, Host="localhost.example.org")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with serving.serving(serving.JSON, port := free_port(), "127.0.0.1") as stream:
            answer = pool.submit(fetch, port, Host="example.org")
            wait_for(lambda: stream.is_watched)
        assert json.loads(answer.result()[1]) == []


def test_a_port_in_use_is_an_error(jdarknet, project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "cannot serve on port" in jdarknet(f"{DEMO} in.mkv -json_port", server.getsockname()[1], status=1)
