"""Prints docs/api-reference.md, from the public names and their docstrings."""

import inspect
from collections.abc import Iterator
from typing import Any

from docstring_parser.google import parse

import jdarknet as jd

# What the examples take for granted.
PRELUDE = """\
import dataclasses, jax, jax.numpy as jnp, numpy as np, optax
import jdarknet as jd

cfg, weights = "jdarknet-demo/shapes.cfg", "jdarknet-demo/backup/shapes_final.weights"
net, params, state = jd.load(cfg, weights)
x, truth = np.zeros((2, 64, 64, 3), np.float32), np.float32([[[1, 0.5, 0.5, 0.3, 0.3]]] * 2)
image, boxes = np.zeros((48, 64, 3), np.uint8), np.float32([[1, 0.25, 0.5, 0.3, 0.3]])
key = jax.random.key(0)
"""
INTRODUCTION = f"""# API reference

<!-- Generated: python scripts/write_api_reference.py > docs/api-reference.md -->

[The overview](api.md) gives the conventions, and [Sections and keys](cfg-reference.md) the layers and `jd.Settings`.
Each example runs after `jdarknet demo` and these lines:

```python
{PRELUDE}```
"""
MODULES = {"jd": jd, "jd.augment": jd.augment, "jd.layers": jd.layers, "jd.ops": jd.ops}


def public(prefix: str) -> dict[str, Any]:
    """The functions and classes of a module, but for the sections of a cfg."""
    members = {f"{prefix}.{name}": getattr(MODULES[prefix], name) for name in MODULES[prefix].__all__}
    own = {name: each for name, each in members.items() if getattr(each, "__module__", "").startswith("jdarknet.")}
    return {name: each for name, each in own.items() if callable(each) and not getattr(each, "sections", ())}


def signature(function: Any) -> str:
    """Without annotations, which the descriptions say better."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        is_literal = isinstance(parameter.default, int | float | str | tuple | None)
        is_shown = parameter.default is parameter.empty or (is_literal and "0x" not in repr(parameter.default))
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_shown else ...)

    parameters = [plain(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def one_line(text: str) -> str:
    return " ".join(text.split())


def methods(kind: type) -> list[str]:
    """Those that it describes, as items of a list."""
    items = []
    for name, member in vars(kind).items():
        function = getattr(member, "fget", member)
        if inspect.isfunction(function) and function.__doc__ and not name.startswith("_"):
            arguments = "" if isinstance(member, property) else signature(function)
            items.append(f"- `.{name}{arguments}`: {one_line(function.__doc__)}")
    return items


def entry(name: str, member: Any) -> Iterator[str]:
    docstring = parse(member.__doc__)
    is_called = inspect.isfunction(inspect.unwrap(member)) or any(each.args[0] == "param" for each in docstring.params)
    yield f"### `{name}`\n"
    if is_called:
        yield f"```python\n{name}{signature(member)}\n```\n"
    yield f"{docstring.description.strip()}\n"
    items = [f"- `{each.arg_name}`: {one_line(each.description)}" for each in docstring.params]
    if items := items + (methods(member) if inspect.isclass(member) else []):
        yield "\n".join([*items, ""])
    if docstring.returns:
        yield f"**Returns.** {one_line(docstring.returns.description)}\n"
    for each in docstring.raises:
        yield f"**Raises** `{each.type_name}` {one_line(each.description)}\n"
    for each in docstring.examples:
        yield f"```pycon\n{each.description}\n```\n"


def page() -> str:
    parts = [INTRODUCTION]
    for prefix in MODULES:
        parts.append(f"## `{prefix}`\n")
        for name, member in sorted(public(prefix).items(), key=lambda item: item[0].lower()):
            parts += entry(name, member)
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
