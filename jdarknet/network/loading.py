"""Opening a model's files, in the dialect that it was trained in."""

import dataclasses
import functools
from pathlib import Path

import jax

from jdarknet.formats.datafile import read_names
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.packed import is_packed, read_packed
from jdarknet.formats.weights import open_weights
from jdarknet.layers.dialect import dialect_of
from jdarknet.network.cfg import Overrides, read_specs
from jdarknet.network.graph import Network, choose_dialect
from jdarknet.network.packing import as_packed
from jdarknet.network.variables import Params, State
from jdarknet.network.weights import is_complete, read_weights
from jdarknet.ops.target import require_own_process
from jdarknet.published.fetching import download


def load_cfg(
    path: PathLike,
    overrides: Overrides | None = None,
    dialect: str | None = None,
    *,
    weights: PathLike | None = None,
    weights_cfg: PathLike | None = None,
) -> Network:
    """Reads a cfg.

    Args:
        path: the file.
        overrides: values to use instead of the file's. "net.width" is a key of [net], "yolo.classes" one of every
            [yolo], and "12.filters" one of layer 12.
        dialect: "pjreddie" or "alexeyab". By default it is the fork whose keys alone the cfg uses, else that of the
            weights, else AlexeyAB's.
        weights: a file whose header tells its fork, if it is complete. A packed one also tells which layers are
            int8. Its arrays are not loaded.
        weights_cfg: the cfg that `weights` was written for, if it is another.

    Returns:
        The network, which holds no arrays.

    Example:
        >>> jd.load_cfg(cfg, overrides={"net.width": 160}).settings.input_shape
        (128, 160, 3)
    """
    settings, layers = read_specs(path, overrides)
    if weights is not None and is_packed(weights):
        description = read_packed(weights).description
        layers = as_packed(layers, description)
        return Network(settings, layers, dialect or description["dialect"], class_names=_names_beside(path))
    specs, network = [settings, *layers], functools.partial(Network, settings, layers, class_names=_names_beside(path))
    if weights is not None and weights_cfg is not None:
        source = load_cfg(weights_cfg, dialect=dialect, weights=weights)
        return network(choose_dialect(specs, dialect, source.rules))
    if weights is not None:
        file = open_weights(weights)
        implied = choose_dialect(specs, None, dialect_of(file.version))
        net = network(dialect or implied)
        if is_complete(net, file):
            return dataclasses.replace(net, version=file.version) if net.dialect == implied else net
    return network(choose_dialect(specs, dialect))


def _names_beside(cfg: PathLike) -> tuple[str, ...]:
    try:
        return tuple(read_names(Path(cfg).with_suffix(".names")))
    except DarknetError:  # nobody asked for this file
        return ()


def load_on_host(
    cfg: PathLike, weights: PathLike, dialect: str | None = None, overrides: Overrides | None = None
) -> tuple[Network, Params, State]:
    """`load`, with NumPy arrays."""
    require_own_process()
    net = load_cfg(cfg, overrides, dialect, weights=weights)
    return net, *read_weights(net, weights)


def load(
    cfg: PathLike, weights: PathLike | None = None, dialect: str | None = None, overrides: Overrides | None = None
) -> tuple[Network, Params, State]:
    """Reads a trained model.

    Args:
        cfg: its cfg; or, without `weights`, the name of a published model, which `download` fetches.
        weights: a .weights or packed file, which must fill the network exactly.
        dialect: as for `load_cfg`.
        overrides: likewise.

    Returns:
        The network, its params and its state.

    Example:
        >>> net, params, state = jd.load(cfg, weights)
        >>> params["000_convolutional"]["weights"].shape[:3]
        (3, 3, 3)
    """
    if weights is None:
        cfg, weights, _ = download(str(cfg))
    net, params, state = load_on_host(cfg, weights, dialect, overrides)
    return net, jax.device_put(params), jax.device_put(state)
