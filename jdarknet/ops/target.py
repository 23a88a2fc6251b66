"""The platform that programs are meant for."""

import contextlib

import jax

_target = jax.make_user_context(None)


def lowering_for(name: str) -> contextlib.AbstractContextManager:
    """Traces XLA's plain operations in place of jdarknet's primitives, unless the name is "cpu".

    A GPU and `jax.export` get those anyway. This is for comparing the two, and for tools that read a jaxpr.

    Args:
        name: "cpu", or any other, such as "plain".

    Returns:
        A context manager.

    Example:
        >>> with jd.ops.lowering_for("plain"):
        ...     outputs, _ = jd.apply(net, params, state, x)
    """
    return _target(name)


def may_use_kernels() -> bool:
    return _target.value in (None, "cpu")


def on_cpu() -> bool:
    """Whether arrays go to a CPU by default. This is for the host's own choices; no formula asks."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"
