"""Darknet as pure JAX functions."""

import lazy_loader

from jdarknet.heap import share_one_arena as _share_one_arena

_share_one_arena()  # now, before JAX starts its threads

# The names are listed in __init__.pyi and load on first use, so that `jdarknet --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
