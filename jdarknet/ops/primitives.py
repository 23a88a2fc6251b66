"""Operations as JAX primitives: XLA's plain operation is their meaning, and a kernel their lowering for a CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jdarknet.kernels import plans
from jdarknet.kernels.bridge.calls import usable_host, varying_alike
from jdarknet.kernels.host import Host
from jdarknet.ops.arrays import Array
from jdarknet.ops.target import may_use_kernels


def host_for(context: mlir.LoweringRuleContext) -> Host | None:
    """This processor, unless the program that is being lowered for a CPU could be run elsewhere."""
    return None if context.module_context.lowering_parameters.for_export else usable_host()


def is_shared_out(context: mlir.LoweringRuleContext) -> bool:
    """Whether XLA has yet to divide the arrays among devices, as it cannot do for a kernel."""
    axes: Any = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return set(axes.manual_axes) != set(axes.mesh.axis_names)
    return axes.num_devices > 1


def jvp_through(function: Callable[..., Sequence[Array]], primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
    """`jax.jvp` for a primitive's rule, where a tangent may be a symbolic zero."""
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*values: Array) -> Sequence[Array]:
        changed = dict(zip(moving, values))
        return function(*(changed.get(index, primal) for index, primal in enumerate(primals)))

    return jax.jvp(of_moving, [primals[index] for index in moving], [tangents[index] for index in moving])


OPS: dict[str, Op] = {}  # by the primitive's name


class Op:
    """An operation on maps, and perhaps on small arrays that all images share, such as weights.

    A subclass gives its two implementations. It is differentiated as the plain one is, unless it says otherwise.
    """

    def __init__(self, name: str) -> None:
        self.primitive = primitive = Primitive(name)
        primitive.multiple_results = True
        OPS[name] = self
        primitive.def_impl(self._eagerly)
        primitive.def_abstract_eval(self._abstractly)
        mlir.register_lowering(primitive, mlir.lower_fun(self._plainly))
        mlir.register_lowering(primitive, self._on_cpu, platform="cpu")
        batching.primitive_batchers[primitive] = self._batched
        ad.primitive_jvps[primitive] = self.jvp
        ad.primitive_transposes[primitive] = self.transpose
        self._compiled = jax.jit(lambda params, *arrays: primitive.bind(*arrays, **dict(params)), static_argnums=0)

    def plain(self, *arrays: Array, spec: Any) -> Sequence[Array]:
        raise NotImplementedError

    def kernel(self, host: Host, *arrays: Any, spec: Any) -> Sequence[Array]:
        """Its maps come as `plans.Map`."""
        raise NotImplementedError

    def maps(self, spec: Any) -> int:
        """How many of the operands, counting from the first, have the batch as their leading axis."""
        return 1

    def suits_kernel(self, *types: Any) -> bool:
        return all(each.dtype == jnp.float32 for each in types)

    def is_summed(self, spec: Any) -> bool:
        """Whether the results are sums over the batch. If not, they are maps."""
        return False

    def looks_back(self) -> bool:
        """Whether it belongs to a backward pass, with a map of the forward pass and a cotangent as its operands."""
        return False

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return jvp_through(functools.partial(self._plainly, **params), primals, tangents)

    def transpose(self, cotangents: Sequence[Any], *operands: Any, **params: Any) -> Sequence[Any]:
        raise NotImplementedError(f"{self.primitive.name} is not linear")

    def __call__(self, *arrays: Array, spec: Any) -> Sequence[Array]:
        """`spec` is all that is static."""
        types = [jax.typeof(array) for array in arrays]
        is_ordinary = all(0 not in each.shape and not any(each.sharding.spec) for each in types)
        if not (is_ordinary and self.suits_kernel(*types) and may_use_kernels()):
            return self.plain(*arrays, spec=spec)
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        return self.primitive.bind(*varying_alike(arrays), spec=spec, mapped=0, precision=precision)

    def _plainly(self, *arrays: Array, spec: Any, mapped: int, precision: str | None) -> Sequence[Array]:
        """`mapped` is the number of leading axes that `vmap` has given all the operands."""
        function: Callable = functools.partial(self.plain, spec=spec)
        for _ in range(mapped):
            function = jax.vmap(function)
        with jax.default_matmul_precision(precision):
            return list(function(*arrays))

    def _eagerly(self, *arrays: Array, **params: Any) -> Sequence[Array]:
        with jax.disable_jit(False):
            return self._compiled(tuple(params.items()), *arrays)

    @functools.lru_cache(4096)  # noqa: B019, an Op lives as long as the process
    def _abstractly(self, *types: Any, **params: Any) -> Sequence[Any]:
        bare = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
        results = jax.eval_shape(functools.partial(self._plainly, **params), *bare)
        unsharded = types[0].sharding.update(spec=PartitionSpec())
        return [types[0].update(shape=y.shape, dtype=y.dtype, weak_type=False, sharding=unsharded) for y in results]

    def _on_cpu(self, context: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        function = self._through_kernel(context, params["spec"], params["mapped"])
        return mlir.lower_fun(function or functools.partial(self._plainly, **params))(context, *values)

    def _through_kernel(self, context: mlir.LoweringRuleContext, spec: Any, mapped: int) -> Callable | None:
        if (host := host_for(context)) is None:
            return None
        maps = self.maps(spec)

        def function(*arrays: Array) -> Sequence[Array]:
            return self.kernel(host, *map(plans.Map.whole, arrays[:maps]), *arrays[maps:], spec=spec)

        for _ in range(mapped):
            function = functools.partial(_one_at_a_time, function)
        mesh, types = _mesh_to_share(context), cast(Sequence[Any], context.avals_in)
        if not is_shared_out(context) or (
            mesh is not None and mesh.are_all_axes_explicit
        ):  # there, types show what is divided
            return function
        if mesh is None or not mesh.are_all_axes_auto or types[0].shape[0] % mesh.size:
            return None
        divided, is_summed = (len(types), False) if mapped else (maps, self.is_summed(spec))
        return _share_by_share(function, mesh, len(types), divided, is_summed)

    def _batched(self, arrays: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
        size = next(array.shape[axis] for array, axis in zip(arrays, axes) if axis is not None)
        spec, maps = params["spec"], self.maps(params["spec"])
        if params["mapped"] or self.is_summed(spec) or any(axis is not None for axis in axes[maps:]):
            leading = [batching.bdim_at_front(array, axis, size) for array, axis in zip(arrays, axes)]
            results = self.primitive.bind(*leading, **params | {"mapped": params["mapped"] + 1})
        else:  # just more images
            leading = [batching.bdim_at_front(array, axis, size) for array, axis in zip(arrays[:maps], axes)]
            joined = self.primitive.bind(*(lax.collapse(x, 0, 2) for x in leading), *arrays[maps:], **params)
            results = [y.reshape(*leading[0].shape[:2], *y.shape[1:]) for y in joined]
        return results, [0] * len(results)


def _mesh_to_share(context: mlir.LoweringRuleContext) -> AbstractMesh | None:
    """The caller's mesh if one is set, or else a row of all the program's devices. None inside `shard_map`."""
    devices, mesh = getattr(context.module_context.axis_context, "num_devices", None), jax.sharding.get_abstract_mesh()
    if devices is None:
        return None
    return AbstractMesh((devices,), ("images",), (AxisType.Auto,)) if mesh.empty else mesh


def _one_at_a_time(function: Callable, *arrays: Array) -> Sequence[Array]:
    return lax.map(lambda each: list(function(*each)), arrays)


def _share_by_share(function: Callable, mesh: AbstractMesh, operands: int, maps: int, is_summed: bool) -> Callable:
    """Each device takes an equal part of the batch."""
    divided, whole = PartitionSpec(mesh.axis_names), PartitionSpec()

    def on_one_device(*arrays: Array) -> Sequence[Array]:
        results = list(function(*arrays))
        return lax.psum(results, mesh.axis_names) if is_summed else results

    in_specs = (divided,) * maps + (whole,) * (operands - maps)
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=in_specs, out_specs=whole if is_summed else divided, check_vma=False
    )


class Sliding(Op):
    """An op whose kernel is a layer, which can join a chain and take a tail. Its spec has a window and a size."""

    def __call__(self, *arrays: Array, spec: Any) -> Sequence[Array]:
        if min(spec.window.output_size(spec.size)) < 1:
            return self.plain(*arrays, spec=spec)
        return super().__call__(*arrays, spec=spec)

    def layer(self, *weights: Array, spec: Any) -> plans.Layer:
        raise NotImplementedError

    def kernel(self, host: Host, *arrays: Any, spec: Any) -> Sequence[Array]:
        return [plans.forward(host, arrays[0], [self.layer(*arrays[1:], spec=spec)])]
