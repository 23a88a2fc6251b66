"""Running out of memory, said in words that help."""

import contextlib
from collections.abc import Iterator

import jax

from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network
from jdarknet.ops.target import host_memory


def out_of_memory(net: Network, detail: str) -> DarknetError:
    settings = net.settings
    return DarknetError(
        f"out of memory with batch={settings.batch} and subdivisions={settings.subdivisions} ({detail}). Raise "
        "subdivisions, or try remat=1 or precision=bfloat16 in [net], or a smaller width and height"
    )


def require(net: Network, size: int) -> None:
    """Refuses ahead of time, as Linux would grant the memory and then kill the process."""
    if size > host_memory():
        raise out_of_memory(net, f"a step needs {size / 2**30:,.1f} GiB, and there is {host_memory() / 2**30:.1f}")


@contextlib.contextmanager
def explained(net: Network) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise out_of_memory(net, str(error).partition("\n")[0][:120] or "on the host") from None
        raise
