"""The Gibbs step of the Gaussian factor model, given the rows' cross-products.

The model is written with correlated factors of free scale (Ghosh and Dunson 2009):

    x = Lᵀg + e,   g ~ N(0, W⁻¹),   e_j ~ N(0, u_j),
    L_cj ~ N(0, s_j²) or 0,   W ~ Wishart(ν, I),   u_j ~ Gamma(shape, rate_j).

With no zeros, Λ = LᵀW^(−½) has the matrix t prior of `models.factor`. W takes up the scale and the
correlations of the scores in one draw, where the textbook sampler needs thousands once the features
determine the scores.

The rows enter through any R with RᵀR = XᵀX. Rotating the rows turns X into R followed by rows of
zeros, whose scores enter only by their cross-products, so a step's cost is free of N.
"""

import math
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled


class Products(NamedTuple):
    """An R whose RᵀR sums the cross-products of `dof` centred rows, and the diagonal of RᵀR.

    R may be in single precision, which halves the time of a step on wide data. Each feature's
    regression on the scores counts its `coverage`, the share of the rows that observe it.
    """

    root: Array
    squares: Array
    dof: float
    coverage: Array


class Prior(NamedTuple):
    """The k x p precisions of L, zero where L is; whether none is zero; ν; and the prior of u.

    `blocks` is one where two factors may correlate, and zero elsewhere. Each block of W is Wishart.
    """

    precisions: Array
    is_exploratory: bool
    wishart_dof: float
    noise_shape: float
    noise_rate: Array
    blocks: Array


class State(NamedTuple):
    """L, W and u, which the steps change in place."""

    loadings: Array
    precision: Array
    noise: Array


@compiled
def conjugate_steps(
    state: State, prior: Prior, products: Products, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Take `count` steps, each of which draws the scores G, then W, L and u. Return GᵀG and GᵀX."""
    k, p = state.loadings.shape
    gram: Array = np.zeros((k, k))
    cross: Array = np.zeros((0, p))
    for _ in range(count):
        if k and prior.is_exploratory:
            _mix_factors(state, prior, rng)
        else:
            _rescale_factors(state, prior, rng)
        if k:
            gram, cross = _score_products(state, products, prior.is_exploratory, rng)
            scatter = gram * prior.blocks + np.eye(k)
            drawn = _wishart_factor(scatter, prior.wishart_dof + products.dof, rng)
            _assign(state.precision, (drawn @ drawn.T) * prior.blocks)
        _draw_loadings(state, prior, gram, cross, products.coverage, rng)
        _draw_noise(state, prior, gram, cross, products, rng)
    return gram, cross


@compiled
def score_distribution(state: State) -> tuple[Array, Array]:
    """Return A and C such that g given x is N(Ax, CᵀC)."""
    weighted = state.loadings / state.noise
    root = _inverse_root(state.precision + weighted @ state.loadings.T)
    return root.T @ root @ weighted, root


@compiled
def _score_products(
    state: State, products: Products, may_rotate: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw the scores G, and return GᵀG and GᵀX.

    Under a prior with no preferred axes, G is rotated to make GᵀG diagonal, so that a feature's
    loadings are independent.

    Case weights can leave fewer degrees of freedom than R has rows. The scores' noise is then
    scaled to add up as that of `dof` rows would.
    """
    root, _, dof, _ = products
    weights, spread = score_distribution(state)
    k, rows = len(spread), len(root)
    white = np.empty((rows, k))
    size = math.sqrt(min(dof / rows, 1.0))
    for i in range(rows):
        for c in range(k):
            white[i, c] = size * rng.standard_normal()
    scores = root @ weights.astype(root.dtype).T + white @ spread
    unseen = _bartlett(dof - rows, k, rng) @ spread
    gram = scores.T @ scores + unseen.T @ unseen
    if may_rotate:
        values, axes = np.linalg.eigh(gram)
        gram, scores = np.diag(values), scores @ axes.copy()
    return gram, (scores.astype(root.dtype).T @ root).astype(np.float64)


@compiled
def _draw_loadings(
    state: State, prior: Prior, gram: Array, cross: Array, coverage: Array, rng: np.random.Generator
) -> None:
    """Draw each factor's loadings given the others', from the regression of X on G."""
    loadings, _, noise = state
    k, p = loadings.shape
    noise = noise / coverage
    for c in range(k):
        rest = cross[c].copy()
        for other in range(k):
            if other != c and gram[c, other]:
                for j in range(p):
                    rest[j] -= gram[c, other] * loadings[other, j]
        for j in range(p):
            if prior.precisions[c, j] > 0:
                share = 1 / (gram[c, c] + noise[j] * prior.precisions[c, j])
                spread = math.sqrt(share * noise[j])
                loadings[c, j] = share * rest[j] + spread * rng.standard_normal()


@compiled
def _draw_noise(
    state: State,
    prior: Prior,
    gram: Array,
    cross: Array,
    products: Products,
    rng: np.random.Generator,
) -> None:
    """Propose u_j under a power of u that has the prior's slope, and accept it by the rest."""
    loadings, _, noise = state
    k, p = loadings.shape
    root, squares, dof, coverage = products
    rounding = np.finfo(root.dtype).eps
    residuals, fitted = squares.copy(), gram @ loadings
    for c in range(k):
        for j in range(p):
            residuals[j] += loadings[c, j] * (fitted[c, j] - 2 * cross[c, j])
    for j in range(p):
        residual = max(residuals[j], rounding * squares[j])
        own = coverage[j] * dof
        power = max(prior.noise_rate[j] * residual / dof - prior.noise_shape, -own / 4)
        proposal = coverage[j] * residual / rng.chisquare(own + 2 * power)
        gain = (prior.noise_shape + power) * math.log(proposal / noise[j])
        if gain - prior.noise_rate[j] * (proposal - noise[j]) > -rng.standard_exponential():
            noise[j] = proposal


@compiled
def _mix_factors(state: State, prior: Prior, rng: np.random.Generator) -> None:
    """Draw L ← AᵀL and W ← AᵀWA, which leave Σ as it is (Liu and Sabatti 2000).

    Only the priors bear on A, and AAᵀ ~ Wishart(ν + p, (W + Σ_j L_jL_jᵀ/s_j²)⁻¹).
    """
    loadings, precision, _ = state
    scatter = precision + (loadings * prior.precisions) @ loadings.T
    mixing = _wishart_factor(scatter, prior.wishart_dof + loadings.shape[1], rng)
    _assign(loadings, mixing.T @ loadings)
    _assign(precision, mixing.T @ precision @ mixing)


@compiled
def _rescale_factors(state: State, prior: Prior, rng: np.random.Generator) -> None:
    """Make the move of `_mix_factors` with a diagonal A, which keeps the zeros."""
    loadings, precision, _ = state
    k, p = loadings.shape
    for c in range(k):
        scatter, dof = precision[c, c], prior.wishart_dof
        for j in range(p):
            if prior.precisions[c, j] > 0:
                scatter += loadings[c, j] ** 2 * prior.precisions[c, j]
                dof += 1
        scale = math.sqrt(rng.chisquare(dof) / scatter)
        for j in range(p):
            loadings[c, j] *= scale
        for other in range(k):
            precision[c, other] *= scale
            precision[other, c] *= scale


@compiled
def _wishart_factor(scatter: Array, dof: float, rng: np.random.Generator) -> Array:
    """Return an A with AAᵀ ~ Wishart(dof, scatter⁻¹)."""
    return _inverse_root(scatter).T @ _bartlett(dof, len(scatter), rng).T


@compiled
def _bartlett(dof: float, size: int, rng: np.random.Generator) -> Array:
    """Return a square, upper triangular T with TᵀT ~ Wishart(dof, I), or zeros if dof ≤ 0."""
    root = np.zeros((size, size))
    for a in range(min(size, math.ceil(dof))):
        root[a, a] = math.sqrt(rng.chisquare(dof - a))
        for b in range(a + 1, size):
            root[a, b] = rng.standard_normal()
    return root


@compiled
def _inverse_root(matrix: Array) -> Array:
    """Return the inverse C of a matrix's Cholesky factor, so that CᵀC is the matrix's inverse.

    Its rows are the unit vectors, made orthonormal in the matrix's inner product one by one.
    """
    size = len(matrix)
    root, products = np.eye(size), matrix.copy()
    for a in range(size):
        scale = 1 / math.sqrt(products[a, a])
        for c in range(size):
            root[a, c] *= scale
            products[a, c] *= scale
        for b in range(a + 1, size):
            for c in range(size):
                root[b, c] -= products[a, b] * root[a, c]
                products[b, c] -= products[a, b] * products[a, c]
    return root


@compiled
def orthogonal_loadings(state: State) -> Array:
    """Return Λ = LᵀW^(−½), the p x k loadings on uncorrelated factors."""
    return (_inverse_root(state.precision) @ state.loadings).T


@compiled
def _assign(target: Array, values: Array) -> None:
    """Copy a matrix. Numba takes seconds to compile `target[:] = values`."""
    for a in range(target.shape[0]):
        for b in range(target.shape[1]):
            target[a, b] = values[a, b]
