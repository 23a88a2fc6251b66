"""Joining the hosts of a cluster, and stopping them all as soon as one fails.

Left to JAX, the others would wait for minutes and then abort. So each host keeps a connection to the first, on which
it says why it stops. The system closes that of a host that is killed.
"""

import argparse
import contextlib
import ipaddress
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from multiprocessing import AuthenticationError, connection
from typing import Any, NoReturn

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils

from jdarknet.cli.wording import in_flags
from jdarknet.formats.errors import DamagedWeights, DarknetError

# A machine that loses its power or network closes nothing, but fails these probes within 20 seconds.
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}
_PARTING_SECONDS = 10.0
_FINISHED = b""


def _is_alone_on_host() -> bool:
    """Whether Open MPI or Slurm has started one process a host."""
    if processes := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return processes == "1"
    return os.environ.get("SLURM_NTASKS", "") == os.environ.get("SLURM_STEP_NUM_NODES")


def _initialize(arguments: argparse.Namespace) -> None:
    if arguments.coordinator == "auto":
        try:
            jax.distributed.initialize()
        except ValueError:
            raise DarknetError("-coordinator auto found no cluster; give HOST:PORT, -hosts and -host") from None
    elif ":" in (arguments.coordinator or "") and arguments.host in range(arguments.hosts or 0):
        jax.distributed.initialize(arguments.coordinator, arguments.hosts, arguments.host)
    else:
        raise DarknetError("a cluster needs -coordinator HOST:PORT, -hosts N, and -host from 0 to N-1")
    if _is_alone_on_host() and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        for cards in "jax_cuda_visible_devices", "jax_rocm_visible_devices":
            jax.config.update(cards, "all")  # under a launcher, JAX has given each process just one


@contextlib.contextmanager
def _outliving_connections() -> Iterator[None]:
    """JAX aborts a host the moment that its connection to the first one closes, before it can say why. So a small
    process holds the first host's ends open for a while after its death."""
    ends = [each.fd for each in psutil.Process().net_connections() if each.status == psutil.CONN_ESTABLISHED]
    command = [sys.executable, "-ISc", f"import sys, time; sys.stdin.read(); time.sleep({_PARTING_SECONDS})"]
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, pass_fds=ends, start_new_session=True, **streams) as holder:
        try:
            yield
        finally:
            holder.kill()


def _link(end: socket.socket) -> connection.Connection:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _PROBES.keys() & vars(socket):
        end.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBES[name])
    return connection.Connection(end.detach())


def _from_first_host(value: list) -> list:
    padded = np.frombuffer(json.dumps(value).encode().ljust(512), np.uint8)
    return json.loads(np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8).tobytes())


def _connect(coordinator: str) -> dict[connection.Connection, int]:
    """The first host's connections to all others, or another's to the first, each with the number of its far end."""
    if (me := jax.process_index()) != 0:
        host, port, secret = _from_first_host([])
        link = _link(socket.create_connection((host, port)))
        connection.answer_challenge(link, secret.encode())
        link.send_bytes(str(me).encode())
        return {link: 0}
    host = socket.gethostname() if coordinator == "auto" else coordinator.rpartition(":")[0].strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    links: dict[connection.Connection, int] = {}
    with socket.create_server((host if _is_numeric(host) else "", 0), family=family) as server:
        *_, secret = _from_first_host([host, server.getsockname()[1], secrets.token_hex()])
        while len(links) < jax.process_count() - 1:
            link = _link(server.accept()[0])
            with contextlib.suppress(AuthenticationError, OSError, EOFError):
                connection.deliver_challenge(link, secret.encode())
                links[link] = int(link.recv_bytes())
    return links


def _is_numeric(host: str) -> bool:
    """A machine's own name may stand for a loopback address there, which no other host could reach."""
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return host == "localhost"


class _Watch:
    def __init__(self, links: dict[connection.Connection, int]) -> None:
        self._links, self._ending = links, threading.Lock()
        self.thread = threading.Thread(target=self._watch, daemon=True)
        self.thread.start()

    def _watch(self) -> None:
        running = dict(self._links)
        while running:
            for link in connection.wait(list(running)):
                assert isinstance(link, connection.Connection)
                host = running.pop(link)
                try:
                    message = link.recv_bytes()
                except EOFError, OSError:
                    message = f"host {host} has died; the last checkpoint is whole".encode()
                if message != _FINISHED:
                    self.stop_all(message.decode())

    def tell(self, message: bytes) -> None:
        for link in self._links:
            with contextlib.suppress(OSError):
                link.send_bytes(message)

    def stop_all(self, message: str, status: int = 1) -> NoReturn:
        """Leaves at once, as the main thread may be waiting for the lost host, and so would JAX's own exit."""
        self._ending.acquire()  # and never released: one message
        with contextlib.suppress(OSError):
            print(f"error: {message}", file=sys.stderr, flush=True)
        self.tell(message.encode(errors="backslashreplace"))
        if jax.process_index() == 0:  # it leaves last, or JAX would abort the others
            for link in self._links:
                with contextlib.suppress(OSError, EOFError):
                    while link.poll(_PARTING_SECONDS):
                        link.recv_bytes()
        os._exit(status)


@contextlib.contextmanager
def _watched(coordinator: str) -> Iterator[None]:
    watch, me = _Watch(_connect(coordinator)), f"host {jax.process_index()}"
    try:
        yield
    except (DarknetError, DamagedWeights, OSError) as error:
        watch.stop_all(f"{me}: {in_flags(error)}")
    except KeyboardInterrupt:
        watch.stop_all(f"{me} was interrupted", 130)
    except jax.errors.JaxRuntimeError, ValueError:
        watch.thread.join(_PARTING_SECONDS)  # if it comes of a lost host, the watch says so
        raise
    watch.tell(_FINISHED)


@contextlib.contextmanager
def joined(arguments: argparse.Namespace) -> Iterator[None]:
    """Runs its body as one host of the cluster that the arguments describe, if they describe one."""
    with contextlib.ExitStack() as stack:
        if arguments.coordinator or arguments.hosts or arguments.host is not None:
            _initialize(arguments)
            if jax.process_index() == 0:
                stack.enter_context(_outliving_connections())
            stack.enter_context(_watched(arguments.coordinator))
        yield
