"""PyTensor operations around the kernels, so that PyMC evaluates the very same densities."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, graph_inputs, node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from spikefactor.models.kernels import internals
from spikefactor.models.kernels.axes import pull_back, unfold
from spikefactor.models.kernels.densities import row_terms, row_values
from spikefactor.models.kernels.statistics import plain_statistics, root_statistics, row_statistics
from spikefactor.numerics.compiling import compiled

# The numbers of dimensions of what `row_terms` returns, and of `Statistics`.
TERM_NDIMS = (1, 2, 1, 2, 2, 0)
STATISTICS_NDIMS = (2, 1, 2, 1, 1, 1)
PATTERN_OF = 3
# For graphs that run too few times to repay compiling.
UNCOMPILED = Mode("py", "minimum_compile")


def kernel_argument(value: Any) -> Any:
    """Return a float, or an array in the one layout that the kernels are compiled for."""
    return np.require(value, requirements=["C", "W"]) if np.ndim(value) else float(value)


def known_value(variable: Any) -> Any:
    """Return the value of a graph of data, without a copy if it is a constant."""
    return variable.data if isinstance(variable, Constant) else variable.eval(mode=UNCOMPILED)


class Kernel(Op):
    """Call a function of arrays whose results have these numbers of dimensions.

    They hold floats, apart from the one at `integer`. A function that Numba compiled is called
    without Python, and any other through it.
    """

    __props__ = ("function", "ndims", "integer")

    def __init__(
        self, function: Callable[..., Any], ndims: Sequence[int], integer: int | None = None
    ) -> None:
        self.function, self.ndims, self.integer = function, tuple(ndims), integer

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Register in a worker process too, where the graph arrives ready made."""
        internals.register_with_numba(Kernel)
        self.__dict__.update(state)

    def __str__(self) -> str:
        return self.function.__name__

    def apply(self, *inputs: Any) -> list[Any]:
        """Return the results as a list of tensors."""
        return list(self.make_node(*inputs).outputs)

    def make_node(self, *inputs: Any) -> Apply:
        """Declare results of any shape. Only now is PyTensor's slow Numba backend imported."""
        internals.register_with_numba(Kernel)
        outputs = [
            pt.tensor(dtype="int64" if at == self.integer else "float64", shape=(None,) * ndim)
            for at, ndim in enumerate(self.ndims)
        ]
        return Apply(self, [pt.as_tensor(each) for each in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[Any]) -> None:
        """Call the function. A wild step may overflow, and the sampler rejects it by its value."""
        with np.errstate(all="ignore"):
            results = self.function(*map(kernel_argument, inputs))
        results = results if isinstance(results, tuple) else [results]
        for cell, result, output in zip(output_storage, results, node.outputs, strict=True):
            cell[0] = np.asarray(result, output.type.dtype)

    def _constant_inputs(self, inputs: Sequence[Variable], first: int) -> list[Variable]:
        return [grad_not_implemented(self, at, inputs[at]) for at in range(first, len(inputs))]


class Density(Kernel):
    """A function that returns a value, and then its gradients by its leading arguments.

    The value may be a vector of terms, as long as only their sum is used.
    """

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Scale the gradients that came with the value."""
        scale = cotangents[0][0] if self.ndims[0] else cotangents[0]
        gradients = [scale * gradient for gradient in outputs[1:]]
        return gradients + self._constant_inputs(inputs, len(gradients))


class Unfold(Kernel):
    """The map from coordinates to the loadings and the logarithm of the Jacobian."""

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Apply `pull_back`."""
        seeds = [
            pt.zeros_like(output) if isinstance(seed.type, DisconnectedType) else seed
            for output, seed in zip(outputs, cotangents, strict=True)
        ]
        return Kernel(pull_back, [1]).apply(*seeds, *inputs) + self._constant_inputs(inputs, 1)


class RowDensity(Kernel):
    """Each row's weighted log-density, from Λ, u, the mean, Φ, ν, the rows and their weights."""

    def infer_shape(self, node: Apply, input_shapes: Any) -> list[Any]:
        """Have a value for each row."""
        return [input_shapes[5][:1]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Differentiate the sum in which each row has its cotangent as a further weight."""
        loadings, noise, mean, correlation, df, rows, weights = inputs
        statistics = _PLAIN.apply(rows, weights * cotangents[0])
        means = pt.broadcast_to(mean, rows.shape)
        gradients = _TERMS.apply(loadings, noise, means, correlation, df, *statistics)[1:]
        by_rows = -gradients[2]
        if mean.type.broadcastable[0]:
            gradients[2] = gradients[2].sum(axis=0, keepdims=True)
        unweighted = self(*inputs[:-1], pt.ones_like(weights))
        return [*gradients, by_rows, cotangents[0] * unweighted]


@compiled
def _row_density(
    loadings: Any, noise: Any, mean: Any, correlation: Any, df: float, rows: Any, weights: Any
) -> Any:
    statistics = plain_statistics(rows, weights)
    return row_values(loadings, noise, mean, correlation, df, *statistics)[0]


unfolded = Unfold(unfold, [2, 0]).apply
row_density = RowDensity(_row_density, [1])
_TERMS = Density(row_terms, TERM_NDIMS)
_PLAIN = Kernel(plain_statistics, STATISTICS_NDIMS, PATTERN_OF)
_OF_ROOT = Kernel(root_statistics, STATISTICS_NDIMS, PATTERN_OF)


def log_density(function: Callable[..., Any], parameters: Sequence[Any], *data: Any) -> Any:
    """Return the value of a kernel, differentiable by its parameters."""
    ndims = [0, *(parameter.ndim for parameter in parameters)]
    return Density(function, ndims).apply(*parameters, *data)[0]


def root_density(loadings: Any, uniquenesses: Any, correlation: Any, *of_root: Any) -> Any:
    """Return the Gaussian log-likelihood of the arguments of `root_statistics`."""
    no_mean, df = pt.zeros((0, of_root[0].shape[1])), np.float64(np.inf)
    statistics = _OF_ROOT.apply(*of_root)
    return _TERMS.apply(loadings, uniquenesses, no_mean, correlation, df, *statistics)[0].sum()


@register_canonicalize
@node_rewriter([Sum])
def sum_of_row_densities(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Where the rows are constant, take their sum from statistics that are found only once."""
    summed = node.inputs[0].owner
    if summed and summed.op == pt.add and all(map(_is_row_density, summed.inputs)):
        return [pt.add(*(each.sum() for each in summed.inputs))]
    if not _is_row_density(node.inputs[0]):
        return None
    parameters = summed.inputs[:5]
    mean, df, rows, weights = (_known(summed.inputs[at]) for at in (2, 4, 5, 6))
    if rows is None or weights is None or len(weights) != len(rows):
        return None
    sufficient = bool(df == np.inf and parameters[2].type.broadcastable[0])
    if parameters[2].type.broadcastable[0] and weights.any():
        rows, weights = rows[weights != 0], weights[weights != 0]
    statistics = row_statistics(rows, weights, sufficient=sufficient)
    if sufficient and mean is not None and mean.shape[1] == rows.shape[1]:
        statistics, parameters[2] = statistics.centred(mean), mean[:0]
    return [_TERMS.apply(*parameters, *statistics)[0].sum()]


def _is_row_density(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, RowDensity)


def _known(variable: Variable) -> Any:
    """Return the value of a graph of constants, and otherwise None."""
    is_constant = all(isinstance(each, Constant) for each in graph_inputs([variable]))
    return known_value(variable) if is_constant else None
