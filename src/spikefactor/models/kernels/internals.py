"""All that rests on the internals of PyTensor and nutpie, whose versions are bounded for it.

nutpie's own `compile_pymc_model` builds the data into its code and compiles four functions, two
of which it cannot keep on disk. Here the data and the shapes are arguments, and the one function
is kept under its graph's key, so a second model of the same kind compiles nothing.
"""

import ctypes
import hashlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba import types
from numba.extending import intrinsic, is_jitted, overload
from pytensor.compile import SharedVariable
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.compile.mode import get_mode
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, graph_inputs, graph_replace
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.tensor.basic import Alloc, AllocEmpty, MakeVector
from pytensor.tensor.shape import SpecifyShape

from spikefactor.numerics import student_t, woodbury
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled

# What nutpie calls: (size, point, gradient, value, user data) -> an error code, and
# (size, size of the draw, point, draw, user data).
_DOUBLES = types.CPointer(types.double)
DENSITY_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
EXPAND_SIGNATURE = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)

# Their whole numbers are lengths. Those of other operations may be axes, which must stay constant.
OF_LENGTHS = SpecifyShape, Alloc, AllocEmpty, MakeVector
# Python builds longer tuples than this through a list, which Numba cannot follow.
LISTED = 30
DENSITY_SOURCE = """
def density(size, point, gradient, value, user_data):
    table = numba.carray(user_data, {length}, np.int64)
    result, centre, root = numba.carray(gradient, size), {centre}, {root}
    x = _colour(numba.carray(point, size), centre, root)
    try:
        found = graph(*({arguments}))
    except Exception:
        return 1
    {gather}
    value[0] = found[0].item()
    return _finish(value[0], result, root, x)
"""


@intrinsic
def _writable(context: Any, array: Any) -> Any:
    """Forget that an array is read-only, or else each kernel would be compiled for every mix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, signature.return_type, arguments[0])
        return arguments[0]

    return types.Array(array.dtype, array.ndim, "C")(array), generate


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


def _argument(value: Any) -> Any:
    """Stand for `kernel_argument` in compiled code."""


@overload(_argument)
def _compiled_argument(value):  # type: ignore[no-untyped-def]
    if value.ndim:
        return lambda value: _writable(np.ascontiguousarray(value))
    return lambda value: float(value.item())


@cache
def _version() -> str:
    """Hash the kernels' source, since PyTensor's cache cannot see that it changed."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    files += [Path(each.__file__ or "") for each in (student_t, woodbury)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _key(*parts: object) -> str:
    return hashlib.sha256(repr((_version(), *parts)).encode()).hexdigest()


@cache
def register_with_numba(kernel_type: type) -> None:
    """Tell PyTensor's Numba backend how to call a `Kernel`."""
    from pytensor.link.numba.dispatch import basic

    @basic.register_funcify_and_cache_key(kernel_type)
    def convert(op: Any, node: Apply, **kwargs: Any) -> tuple[Any, str | None]:
        if not is_jitted(op.function):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Numba will use object mode")
                return basic.generate_fallback_impl(op, node, **kwargs), None
        names = [f"x{at}" for at in range(len(node.inputs))]
        results = ", ".join(f"y{at}" for at in range(len(op.ndims)))
        arrays = (f"y{at}" if ndim else f"np.array(y{at})" for at, ndim in enumerate(op.ndims))
        source = (
            f"def kernel({', '.join(names)}):\n"
            f"    {results} = function({', '.join(f'_argument({name})' for name in names)})\n"
            f"    return {', '.join(arrays)}"
        )
        scope = globals() | {"function": op.function}
        wrapper = basic.numba_njit(compile_numba_function_src(source, "kernel", scope))
        return wrapper, _key(op.function.__module__, str(op), source)


def with_data_fixed(outputs: Sequence[Variable]) -> list[Variable]:
    """Return the graph with the present value of each `pm.Data` and each dimension's length."""
    fixed: dict[Any, Any] = {
        each: pt.constant(each.get_value(borrow=True))
        for each in graph_inputs(outputs)
        if isinstance(each, SharedVariable) and isinstance(each, pt.TensorVariable)
    }
    return graph_replace(list(outputs), fixed) if fixed else list(outputs)


class NativeDensity:
    """A log-density and its gradient as a C function of one flat point.

    `outputs` are the value and the gradient by each of `inputs`, which have these `shapes`.
    """

    def __init__(
        self, inputs: Sequence[Variable], shapes: Sequence[tuple[int, ...]], outputs: Sequence[Any]
    ) -> None:
        from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

        graph = FunctionGraph(list(inputs), list(outputs), clone=True)
        add_supervisor_to_fgraph(graph, [In(each) for each in graph.inputs], accept_inplace=True)
        mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        mode.optimizer.rewrite(graph)
        self._data = _lift_constants(graph)
        self._shapes, self.size = shapes, sum(int(np.prod(shape)) for shape in shapes)
        function, key = numba_funcify_and_cache_key(graph)
        source = _density_source(shapes, self._data)
        scope = globals() | {"graph": function}
        density = compile_numba_function_src(
            source, "density", scope, cache_key=key and _key(key, source)
        )
        self._function: Any = numba.cfunc(DENSITY_SIGNATURE, cache=key is not None)(density)
        self._plain = self._table(np.zeros(0), np.zeros((0, 0)))
        prototype: Any = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
        self._call = prototype(self._function.address)

    def _table(self, centre: Array, root: Array) -> np.ndarray:
        """Return the address and shape of each array, and the start and shape of each input."""
        entries = [[each.ctypes.data, *each.shape] for each in (centre, root, *self._data)]
        ends = np.cumsum([0, *(np.prod(shape) for shape in self._shapes)])
        entries += [[ends[at], *shape] for at, shape in enumerate(self._shapes)]
        return np.array([number for entry in entries for number in entry], np.int64)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""
        point, value = np.ascontiguousarray(point, float), np.zeros(1)
        gradient = np.zeros(self.size)
        arrays = point, gradient, value, self._plain
        failed = self._call(self.size, *(each.ctypes.data for each in arrays))
        return (-np.inf, np.zeros(self.size)) if failed else (float(value[0]), gradient)

    def for_nutpie(self, centre: Array, root: Array, start: Callable[..., Array]) -> Any:
        """Return nutpie's model of z, where the point is centre + z · root, or z with no root."""
        from nutpie.compile_pymc import CompiledPyMCModel

        centre, root = np.ascontiguousarray(centre), np.ascontiguousarray(root)
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self._function,
            compiled_expand_func=_copying_function(),
            initial_point_func=start,
            # Held here so that the addresses in the table stay valid.
            shared_data={"centre": centre, "root": root, "data": self._data},
            shared_var_keys={},
            user_data=self._table(centre, root),
            n_expanded=self.size,
            shape_info=(["point"], [slice(self.size)], [(self.size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.size,
            _shapes={"point": (self.size,)},
            _coords={},
            reparameterized_names=[],
        )


def _lift_constants(graph: FunctionGraph) -> list[np.ndarray]:
    """Make an input of each constant array of the graph, and return their values."""
    values = []
    for node in graph.toposort():
        for at, each in enumerate(node.inputs):
            if not (isinstance(each, Constant) and isinstance(each, pt.TensorVariable)):
                continue
            if each.data.size != 1 or each.dtype == "float64" or isinstance(node.op, OF_LENGTHS):
                values.append(np.array(each.data, order="C"))
                graph.add_input(lifted := each.type())
                graph.change_node_input(node, at, lifted)
    return values


def _density_source(shapes: Sequence[tuple[int, ...]], data: Sequence[np.ndarray]) -> str:
    """Write the C function, which reads `NativeDensity._table` from first to last."""
    length = 0

    def take(count: int) -> str:
        nonlocal length
        length += count
        return "".join(f"table[{at}], " for at in range(length - count, length))

    def array(ndim: int, dtype: object) -> str:
        return f"numba.carray(_pointer({take(1)}), ({take(ndim)}), np.dtype('{dtype}'))"

    centre, root = array(1, "float64"), array(2, "float64")
    constants = [array(each.ndim, each.dtype) for each in data]
    inputs, gather = [], []
    for at, shape in enumerate(shapes, start=1):
        first = take(1)
        address = f"_pointer(np.int64(x.ctypes.data) + x.itemsize * {first})"
        inputs.append(f"numba.carray({address}, ({take(len(shape))}), np.float64)")
        gather.append(f"_put(result, {first}found[{at}])")
    return DENSITY_SOURCE.format(
        length=length,
        centre=centre,
        root=root,
        arguments=" + ".join(f"({', '.join(it)},)" for it in batched(inputs + constants, LISTED)),
        gather="; ".join(gather),
    )


@compiled
def _colour(white: Array, centre: Array, root: Array) -> Array:
    point = np.dot(white, root) if len(root) else white.copy()
    for at in range(len(centre)):
        point[at] += centre[at]
    return point


@compiled
def _put(target: Array, first: int, source: Array) -> None:
    for at, value in enumerate(source.flat):
        target[first + at] = value


@compiled
def _finish(value: float, gradient: Array, root: Array, scratch: Array) -> int:
    """Turn the gradient into the one by z, and return nutpie's code: 3 rejects the step.

    Using the point as `scratch` also keeps it alive while the graph reads it by its address.
    """
    if len(root):
        _put(gradient, 0, np.dot(root, gradient, scratch))
    return 0 if np.isfinite(value + gradient.sum()) else 3


def _copy(size: int, draw_size: int, point: Any, draw: Any, user_data: Any) -> int:
    for at in range(size):
        draw[at] = point[at]
    return 0


@cache
def _copying_function() -> Any:
    return numba.cfunc(EXPAND_SIGNATURE, cache=True)(_copy)


def python_model(density: Callable[[Array], Any], size: int, start: Callable[..., Array]) -> Any:
    """Return nutpie's model of a Python function of one flat point."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        size,
        lambda: density,
        lambda *seeds: lambda point: {"point": point},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=start,
    )
