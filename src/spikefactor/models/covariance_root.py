"""The distribution of a covariance matrix's root, for samples that have no rows to model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from spikefactor.models.distributions import (
    FactorRV,
    coloured,
    float_tensor,
    structure_tensors,
    uncorrelated_loadings,
)
from spikefactor.models.kernels.ops import root_density


def bartlett_root(rng: Any, dof: Any, size: Any) -> tuple[Any, Any]:
    """Return the generator, and the graph of a triangular A with AᵀA ~ Wishart(dof, I)."""
    steps = pt.arange(pt.minimum(size, pt.ceil(dof).astype("int64")))
    rng, above = pt.random.normal(size=(steps.shape[0], size), rng=rng, return_next_rng=True)
    rng, squares = pt.random.chisquare(dof - steps, rng=rng, return_next_rng=True)
    return rng, pt.triu(above)[steps, steps].set(pt.sqrt(squares))


class CovarianceRootRV(FactorRV):
    """A root, from the loadings, the uniquenesses, Φ, n, the patterns, their shares and a shape."""

    name = "covariance_root"
    extended_signature = "[rng],[size],(p,k),(p),(j,j),(),(g,p),(g),(m)->[rng],(m,p)"
    _print_name = ("CovarianceRoot", "\\operatorname{CovarianceRoot}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> Any:
        """Build the graph that draws a root, as the triangle of a coloured Bartlett root."""
        given = [pt.as_tensor(each) for each in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        inputs = [rng.type(), size, *(each.type() for each in given)]
        state, _, loadings, noise, correlation, dof, _, _, like = inputs
        state, white = bartlett_root(state, dof, loadings.shape[0] + loadings.shape[1])
        drawn = pt.linalg.qr(
            coloured(white, uncorrelated_loadings(loadings, correlation), noise), mode="r"
        )
        padded = pt.concatenate([drawn, pt.zeros((like.shape[0], drawn.shape[1]))])
        root = pt.specify_shape(padded[: like.shape[0]], (like.type.shape[0], None)) / pt.sqrt(dof)
        inputs[1] = size.type()
        return cls(inputs=inputs, outputs=[state, root])(rng, size, *given)


class CovarianceRoot(pm.Continuous):
    """A root R, with `rank` rows, of the covariance RᵀR of Gaussian rows with `dof` degrees.

    It serves samples that have no rows to model. The log-density is that of `dof` such rows. A
    feature with `coverage` below one is taken to be observed in only that share of them.
    """

    rv_type = CovarianceRootRV
    rv_op = CovarianceRootRV.rv_op

    @classmethod
    def dist(
        cls,
        loadings: Any,
        uniquenesses: Any,
        factor_correlation: Any = None,
        *,
        dof: Any,
        rank: int,
        coverage: np.ndarray,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution outside a model."""
        levels = np.unique(coverage)
        patterns, shares = coverage >= levels[:, None], np.diff(levels, prepend=0)
        given = [float_tensor(each) for each in (dof, patterns, shares, np.zeros(rank))]
        return super().dist(
            [*structure_tensors(loadings, uniquenesses, factor_correlation), *given], **kwargs
        )

    def logp(value: Any, loadings: Any, noise: Any, correlation: Any, *rest: Any) -> Any:
        """Return the log-likelihood."""
        return root_density(loadings, noise, correlation, value, *rest[:-1])
