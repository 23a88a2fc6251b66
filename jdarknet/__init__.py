"""Darknet as pure JAX functions."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so that `jdarknet --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
