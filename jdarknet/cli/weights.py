"""Commands that make one weights file from others."""

import argparse
import filecmp
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import jax

from jdarknet.cli import outputs
from jdarknet.cli.inputs import load_model
from jdarknet.cli.outputs import Outputs
from jdarknet.formats.errors import DamagedWeights, DarknetError
from jdarknet.formats.packed import is_packed
from jdarknet.network import editing
from jdarknet.network.cfg import first_layers
from jdarknet.network.damage import warn_of_damage
from jdarknet.network.graph import Network
from jdarknet.network.loading import load_cfg
from jdarknet.network.variables import Params, State, with_images_seen
from jdarknet.network.weights import load_backbone, read_weights, save_weights


def partial(arguments: argparse.Namespace) -> None:
    if not arguments.n.isdecimal():
        raise DarknetError(f"N is the number of layers to keep, not {arguments.n!r}")
    path = Outputs(arguments).claim(arguments.out, outputs.BACKBONE)
    net = load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect, weights=arguments.weights)
    kept = first_layers(net, int(arguments.n)).in_floats()  # a backbone holds no ranges
    with warnings.catch_warnings(action="ignore", category=DamagedWeights):  # it may lie in the layers that go
        params, state, filled = load_backbone(net, arguments.weights, jax.random.key(0))
    warn_of_damage(arguments.weights, kept.nodes, params, state)
    if missing := [index for index, node in enumerate(kept.nodes) if node.slots and index not in filled]:
        raise DarknetError(f"{arguments.weights}: has nothing for layer {missing[0]}")
    save_weights(kept, params, with_images_seen(state, 0), path)
    print(f"Saving weights to {arguments.out}")


def _save(arguments: argparse.Namespace, net: Network, params: Params, state: State) -> None:
    """Nothing tells an earlier result from weights that took days to train, unless it is the same result."""
    for source in getattr(arguments, "files", None) or [arguments.weights]:
        if is_packed(source):
            raise DarknetError(f"{source}: a packed file has lost the real weights; give the file that it came from")

    def is_the_same(path: Path) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            save_weights(net, params, state, fresh := Path(folder, "fresh.weights"))
            return filecmp.cmp(path, fresh, shallow=False)

    kind = outputs.Kind("this command's result, and may be trained weights", is_the_same)
    save_weights(net, params, state, Outputs(arguments).claim(arguments.out, kind))
    print(f"Saving weights to {arguments.out}")


def _save_with_advice(
    arguments: argparse.Namespace, edit: Callable[[Network, Params, State], editing.Model], value: int
) -> None:
    net, params, state = load_model(arguments)
    edited, params, state = edit(net, params, state)
    _save(arguments, edited, params, state)
    if changed := sorted({new.sections[0] for old, new in zip(net.layers, edited.layers) if old != new}):
        flags = " ".join(f"-set {section}.batch_normalize={value}" for section in changed)
        print(f"notice: it fits the cfg with batch_normalize={value} throughout, or with {flags}", file=sys.stderr)


def average(arguments: argparse.Namespace) -> None:
    net = load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect, weights=arguments.files[0])
    _save(arguments, net, *editing.average(net, (read_weights(net, path) for path in arguments.files)))


def denormalize(arguments: argparse.Namespace) -> None:
    _save_with_advice(arguments, editing.without_batch_norm, 0)


def normalize(arguments: argparse.Namespace) -> None:
    _save_with_advice(arguments, editing.with_batch_norm, 1)


def rescale(arguments: argparse.Namespace) -> None:
    _save(arguments, *editing.rescaled(*load_model(arguments)))


def rgbgr(arguments: argparse.Namespace) -> None:
    _save(arguments, *editing.with_red_and_blue_swapped(*load_model(arguments)))
