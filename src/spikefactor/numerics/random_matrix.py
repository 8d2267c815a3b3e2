"""Distributions of the eigenvalues of Gaussian samples, and draws from them at a cost free of N."""

from functools import lru_cache

import numpy as np

from spikefactor.numerics.arrays import Array

# From these sizes on, the tridiagonal model of a null correlation spectrum is closer to the
# exact distribution than a few hundred exact draws would be, and far cheaper.
TRIDIAGONAL_FEATURES, TRIDIAGONAL_DOF = 80, 30
# Entries of a stack of random matrices that is held at once. It fits a processor's cache.
STACK_ENTRIES = 100_000
# A corner of the band model this many fading lengths wide gives the spikes' eigenvalues, and this
# many of the noise's, to a small share of their spread. Small problems are drawn whole.
CORNER_REACH, EDGE_KEPT, SMALLEST_CORNER = 5, 3, 40
# Points of the quadrature for the Marchenko-Pastur law, which give seven digits.
QUADRATURE_POINTS = 2000


def wishart_root(dof: float, size: int, rng: np.random.Generator, count: int = 1) -> Array:
    """Draw `count` upper triangular T with TᵀT ~ Wishart(dof, I)/dof (Bartlett's decomposition).

    Each T has min(dof, size) rows.
    """
    rows = min(int(dof), size)
    normals = rng.standard_normal((count, len(_above_diagonal(rows, size))))
    return bartlett_root(rng.chisquare(dof - np.arange(rows), (count, rows)), normals, dof, size)


def bartlett_root(squares: Array, normals: Array, dof: float, size: int) -> Array:
    """Arrange stacks of χ² and normal numbers as the T of `wishart_root`."""
    count, rows = squares.shape
    roots = np.zeros((count, rows * size))
    roots[:, _above_diagonal(rows, size)] = normals
    roots[:, np.arange(rows) * (size + 1)] = np.sqrt(squares)
    return roots.reshape(count, rows, size) / np.sqrt(dof)


@lru_cache(maxsize=1)
def _above_diagonal(rows: int, columns: int) -> np.ndarray:
    return np.flatnonzero(np.arange(rows)[:, None] < np.arange(columns))


def correlation_spectra(
    loadings: Array, uniquenesses: Array, dof: float, rng: np.random.Generator, count: int
) -> Array:
    """Draw `count` falling spectra of the correlations of Gaussian rows from ΛΛᵀ + Ψ²."""
    p, k = loadings.shape
    stack = max(1, STACK_ENTRIES // (p * min(p, int(dof))))
    spectra = []
    for done in range(0, count, stack):
        scores = wishart_root(dof, p + k, rng, min(stack, count - done))
        roots = scores[..., :p] * np.sqrt(uniquenesses) + scores[..., p:] @ loadings.T
        roots /= np.sqrt(np.einsum("dij,dij->dj", roots, roots))[:, None]
        spectra.append(np.linalg.eigvalsh(roots @ roots.mT if dof < p else roots.mT @ roots))
    return np.concatenate(spectra)[:, ::-1]


def null_correlation_spectra(dof: float, size: int, rng: np.random.Generator, count: int) -> Array:
    """Draw `count` spectra of the correlations of `size` independent Gaussian features.

    With many features, the covariance's eigenvalues x, scaled to mean one, come from a
    tridiagonal matrix. A covariance is a correlation matrix rescaled by independent variances,
    which to first order in 1/p moves each eigenvalue by x(x − 1 − p/n)/p. That is taken off.
    """
    if size < TRIDIAGONAL_FEATURES or dof < TRIDIAGONAL_DOF:
        return correlation_spectra(np.zeros((size, 0)), np.ones(size), dof, rng, count)
    values = wishart_spectra(dof, size, rng, count)
    values *= size / values.sum(axis=1, keepdims=True)
    return values - values * (values - 1 - size / dof) / size


def wishart_spectra(dof: float, size: int, rng: np.random.Generator, count: int) -> Array:
    """Draw the positive eigenvalues of Wishart(dof, I)/dof, from its bidiagonal root.

    The root has χ(l − i) on its diagonal and χ(s − 1 − i) beside it, where l and s are the larger
    and the smaller of dof and size (Dumitriu and Edelman 2002).
    """
    from scipy.linalg import eigvalsh_tridiagonal

    steps = np.arange(min(int(dof), size))
    diagonal = rng.chisquare(max(dof, size) - steps, (count, len(steps)))
    beside = rng.chisquare(min(dof, size) - steps[1:], (count, len(steps) - 1))
    products = np.sqrt(diagonal[:, :-1] * beside)
    diagonal[:, 1:] += beside
    spectra = [
        eigvalsh_tridiagonal(main, off, lapack_driver="sterf")
        for main, off in zip(diagonal, products, strict=True)
    ]
    return np.array(spectra)[:, ::-1] / dof


def noise_edge(ratio: float) -> float:
    """Return (1 + √(p/n))², the largest eigenvalue that unit noise reaches at this ratio p/n."""
    return (1 + ratio**0.5) ** 2


def edge_location(dof: float, size: float) -> tuple[float, float]:
    """Return μ and σ with which the top eigenvalue of Wishart(dof, I)/dof is μ + σ Tracy-Widom.

    The half corrections are those of Ma (2012).
    """
    a, b = (dof - 0.5) ** 0.5, (size - 0.5) ** 0.5
    return (a + b) ** 2 / dof, (a + b) * (1 / a + 1 / b) ** (1 / 3) / dof


def unequal_edge_location(dof: float, variances: Array) -> tuple[float, float]:
    """Return `edge_location` for a population with these eigenvalues t (El Karoui 2007).

    With r = tc/(1 − tc), and c such that Σr² = n, μ = (1 + Σr/n)/c and σ³ = (1 + Σr³/n)/(c³n²).
    """
    from scipy.optimize import brentq

    def ratios(c: float) -> Array:
        return variances * c / (1 - variances * c)

    # At this c the largest eigenvalue alone gives Σr² > n.
    highest = (1 - 1 / (2 + dof)) / variances.max()
    c = brentq(lambda c: (ratios(c) ** 2).sum() - dof, 0, highest)
    scale = ((1 + (ratios(c) ** 3).sum() / dof) / dof**2) ** (1 / 3) / c
    return (1 + ratios(c).sum() / dof) / c, scale


@lru_cache
def marchenko_pastur_median(ratio: float) -> float:
    """Return the median of the Marchenko-Pastur law with variance `ratio` ≤ 1.

    With x = 1 + c − 2√c cos θ, the density of θ on (0, π) is 2 sin²θ/(πx).
    """
    edges = np.linspace(0, np.pi, QUADRATURE_POINTS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    mass = np.cumsum(np.sin(middles) ** 2 / (1 + ratio - 2 * np.sqrt(ratio) * np.cos(middles)))
    return float(1 + ratio - 2 * np.sqrt(ratio) * np.cos(np.interp(mass[-1] / 2, mass, edges[1:])))


def spiked_corner(spikes: Array, size: int) -> int:
    """Return how many columns of the band model fix its top eigenvalues, of `size` in all.

    With k spikes, the eigenvectors at the edge fade over about k^(2/3) size^(1/3) columns.
    """
    reach = CORNER_REACH * max(len(spikes), 1) ** (2 / 3) * size ** (1 / 3)
    return min(size, max(SMALLEST_CORNER, round(reach) + len(spikes)))


def spiked_spectra(spikes: Array, dof: int, p: int, rng: np.random.Generator, count: int) -> Array:
    """Draw the positive eigenvalues of a Gaussian sample's covariance, with unit noise.

    Reflections that fix the k spikes' axes reduce the data to a band: column j has χ(n − j) on
    the diagonal, then k − 1 normal values, then χ(p − k − j), and row i < k is scaled by √λ_i
    (Bloemendal and Virág 2016). Only its first `spiked_corner` columns are drawn. If those are not
    all, the eigenvalues from the (k + `EDGE_KEPT` + 1)th on are replaced by their mean.
    """
    size, band = min(dof, p), max(len(spikes), 1)
    corner = spiked_corner(spikes, size)
    j = np.arange(corner)
    root = np.zeros((count, corner + band, corner))
    root[:, j, j] = np.sqrt(rng.chisquare(dof - j, (count, corner)))
    root[:, j + np.arange(1, band)[:, None], j] = rng.standard_normal((count, band - 1, corner))
    root[:, j + band, j] = np.sqrt(rng.chisquare((p - band - j).clip(1), (count, corner)))
    root[:, : len(spikes)] *= np.sqrt(spikes)[:, None]
    values = np.linalg.eigvalsh(root[:, :p].mT @ root[:, :p])[:, ::-1] / dof
    if corner == size:
        return values
    kept = len(spikes) + EDGE_KEPT
    rest = values[:, kept:].sum(axis=1) + rng.chisquare((dof - corner) * (p - corner), count) / dof
    return np.hstack([values[:, :kept], np.repeat(rest[:, None] / (size - kept), size - kept, 1)])
