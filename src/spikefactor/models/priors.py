"""The default priors, and how to replace them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from spikefactor.errors import DataError
from spikefactor.models.covariance_root import bartlett_root
from spikefactor.models.kernels.densities import matrix_t
from spikefactor.models.kernels.ops import log_density
from spikefactor.numerics.arrays import Array

# Each loading is Student-t with these degrees of freedom, so a strong factor costs little.
LOADING_DF = 4.0
# The prior mean of a factor's sum of squared standardised loadings, where the features allow it.
# More would inflate the weak factors of wide data, and less would make a surplus factor free.
FACTOR_VARIANCE = 8.0
# A gamma prior of shape two vanishes at zero, yet lets the data come as close to it as they ask.
GAMMA_SHAPE = 2.0
# The prior mean of a uniqueness, as a share of its feature's variance.
NOISE_SHARE = 0.5
# ν − 2 has mean 20, which spans very heavy and nearly Gaussian tails (Juárez and Steel 2010).
EXCESS_DF_RATE = 0.1
# The semiparametric likelihood has no term in |Σ| to balance a prior's pull, which all p features
# would add to. So its priors are this many times p wider.
VAGUENESS = 10.0
# A horseshoe's local scales are at least this, which caps a pole that no sampler could cross. The
# prior sd of its global scale suits standardised features.
SMALLEST_LOCAL_SCALE, GLOBAL_SCALE_SD = 0.05, 0.5


@dataclass(frozen=True, kw_only=True)
class Priors:
    """What to change in a model's priors.

    A replacement is called inside the model as `prior(name, dims=...)` and returns a variable, as
    `functools.partial(pm.InverseGamma, alpha=1.1, beta=0.05)` does. In a Student-t model the
    priors are on the scatter.

    Attributes
    ----------
    variances
        The features' variances that the default priors are scaled to, in the model's units. By
        default they are taken from the data. Give them for priors that do not depend on it.
    loadings
        A prior for the p x k loadings. It is used as it is, in the features' own axes.
    noise
        A prior for the uniquenesses, or for the spiked model's one noise variance.
    excess_df
        A prior for a Student-t model's degrees of freedom less two.
    """

    variances: ArrayLike | None = None
    loadings: Callable[..., Any] | None = None
    noise: Callable[..., Any] | None = None
    excess_df: Callable[..., Any] | None = None

    @property
    def replaces(self) -> bool:
        """Whether any default prior is replaced."""
        return bool(self.loadings or self.noise or self.excess_df)


def triangular_normal(name: str, *, dims: tuple[str, str], sigma: float = 1.0) -> Any:
    """Return lower-triangular normal loadings with a half-normal diagonal.

    This is the textbook prior (Lopes and West 2004). It depends on the order of the features.

    Examples
    --------
    >>> with pm.Model(coords={"feature": range(3), "factor": range(2)}):
    ...     loadings = triangular_normal("loadings", dims=("feature", "factor"))
    >>> float(pm.draw(loadings, mode="FAST_COMPILE")[0, 1])
    0.0
    """
    p, k = (len(pm.modelcontext(None).coords[dim]) for dim in dims)
    below, diagonal = np.tril_indices(p, -1, k), np.diag_indices(k)
    loadings = pt.zeros((p, k))[below].set(
        pm.Normal(f"{name}_below", 0, sigma, shape=len(below[0]))
    )
    return loadings[diagonal].set(pm.HalfNormal(f"{name}_diagonal", sigma, shape=k))


def horseshoe(name: str, *, dims: tuple[str, str], sigma: float = GLOBAL_SCALE_SD) -> Any:
    """Return sparse loadings: small ones are drawn to zero, and large ones left alone.

    Each is τUC, with C Cauchy, U uniform on (ε, 1), and a global τ that is half-normal with this
    `sigma`. That is the horseshoe-like prior of Bhadra, Datta, Polson and Willard (2021) for ε = 0.
    Its local scales U integrate out, and so leave the sampler no funnel:

        p(λ | τ) = log((τ² + λ²) / (ε²τ² + λ²)) / (2πτ(1 − ε))

    Examples
    --------
    >>> with pm.Model(coords={"feature": range(3), "factor": range(2)}) as model:
    ...     loadings = horseshoe("loadings", dims=("feature", "factor"))
    >>> [each.name for each in model.free_RVs]
    ['loadings_scale', 'loadings']
    """
    least = SMALLEST_LOCAL_SCALE

    def draw(scale: Any, size: Any) -> Any:
        return scale * pm.Uniform.dist(least, 1, size=size) * pm.Cauchy.dist(0, 1, size=size)

    def logp(value: Any, scale: Any) -> Any:
        ratio = pt.log1p((1 - least**2) / (least**2 + (value / scale) ** 2))
        return pt.log(ratio / (2 * np.pi * scale * (1 - least)))

    return pm.CustomDist(
        name, pm.HalfNormal(f"{name}_scale", sigma), dist=draw, logp=logp, dims=dims
    )


class Defaults(NamedTuple):
    """The scales of the loadings' matrix t prior, and the shape and rate of the noise's gamma."""

    loading_scales: Array
    noise_shape: float
    noise_rate: Array


def prior_variances(priors: Priors, variances: Array) -> Array:
    """Return the variances that the priors were given, or else these of the data."""
    if not isinstance(priors, Priors):
        raise DataError(f"priors is a {type(priors).__name__}. Give a models.Priors.")
    p = len(variances)
    if priors.variances is not None:
        given = np.asarray(priors.variances, float)
        if given.shape not in ((), (p,)) or not (np.isfinite(given) & (given > 0)).all():
            raise DataError(
                "Give Priors.variances as one positive number, or one for each feature."
            )
        variances = np.broadcast_to(given, p)
    return variances


def default_priors(kind: str, priors: Priors, variances: Array, dof: float) -> Defaults:
    """Scale the default priors to the variances that were given, or else to those of the data."""
    p, variances = len(variances), prior_variances(priors, variances)
    if kind == "spiked":
        variances = np.asarray(variances.mean())
    scales = np.full(p, loading_scale(p) * np.sqrt(variances))
    rate = GAMMA_SHAPE / (NOISE_SHARE * variances)
    if kind != "semiparametric":
        return Defaults(scales, GAMMA_SHAPE, rate)
    # The shape's pull on all uniquenesses together is kept to about one standard error.
    shape = min(GAMMA_SHAPE, 1 + math.sqrt(dof) / p)
    return Defaults(scales * VAGUENESS * p, shape, rate / (VAGUENESS * p))


def default_excess_df(name: str, *, dims: None) -> Any:
    """Return ν − 2 under its gamma prior."""
    return pm.Gamma(name, GAMMA_SHAPE, EXCESS_DF_RATE, dims=dims)


def loading_scale(p: int) -> float:
    """Return the matrix t prior's scale for p features of variance one."""
    return math.sqrt((LOADING_DF - 2) * min(FACTOR_VARIANCE / p, 1))


class MatrixTRV(SymbolicRandomVariable):
    """Loadings, from each feature's scale and a vector with an entry for each factor."""

    name = "matrix_t"
    extended_signature = "[rng],[size],(p),(k)->[rng],(p,k)"
    _print_name = ("MatrixT", "\\operatorname{MatrixT}")

    @classmethod
    def rv_op(cls, scales: Any, like: Any, *, size: Any = None, rng: Any = None) -> Any:
        """Build the graph that draws Ω, and then the rows."""
        given = normalize_rng_param(rng), normalize_size_param(size), scales, like
        state, _, scales, like = inputs = [each.type() for each in given]
        k, p = like.type.shape[0], scales.shape[0]
        state, root = bartlett_root(state, LOADING_DF + k - 1, k)
        state, white = pt.random.normal(size=(k, p), rng=state, return_next_rng=True)
        rows = scales[:, None] * pt.linalg.solve_triangular(root, white).T
        return cls(inputs=inputs, outputs=[state, pt.specify_shape(rows, (None, k))])(*given)


class MatrixT(pm.Continuous):
    """The default prior of p x k loadings, which has no preferred sign, order or rotation.

    Row j is N(0, scales_j² Ω), and Ω is inverse Wishart. So the data set each factor's strength.
    Under a normal prior of fixed scale, the prior would set it once p exceeds n.

    Examples
    --------
    >>> pm.draw(MatrixT.dist(np.ones(6), 2), mode="FAST_COMPILE").shape
    (6, 2)
    """

    rv_type = MatrixTRV
    rv_op = MatrixTRV.rv_op

    @classmethod
    def dist(cls, scales: Any, k: int, **kwargs: Any) -> Any:
        """Return the distribution outside a model."""
        scales = pt.as_tensor(scales).astype("float64")
        if scales.ndim != 1:
            raise DataError("Give MatrixT one scale for each feature.")
        return super().dist([scales, pt.constant(np.zeros(k))], **kwargs)

    def support_point(rv: Any, size: Any, scales: Any, like: Any) -> Any:
        """Start from distinct factors, since zero is a saddle of the likelihood."""
        return scales[:, None] * pt.eye(scales.shape[0], like.shape[0]) / 2

    def logp(value: Any, scales: Any, like: Any) -> Any:
        """Return the log-density."""
        return log_density(matrix_t, [value], scales, np.float64(LOADING_DF))
