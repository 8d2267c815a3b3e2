"""The data, and replicates of them from a posterior's draws that have the data's own margins.

Each replicate holds exactly the values of each column of the data, and its missing cells, in the
order of a table drawn from the model. So floors, skew and coarse scales are the same in both, and
only the dependence between the features can differ.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import ndtri

from spikefactor.models.margins import normal_scores
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.random_matrix import wishart_root
from spikefactor.robustness.checks.decomposition import Decomposition
from spikefactor.sample.table import MOST_CATEGORIES

# Terms of the series that links a latent correlation to an observed one, and points at which the
# series is inverted.
HERMITE_TERMS, GRID = 8, np.linspace(0, 0.9999, 200)
NONE = np.array([], int)


class Measurement(NamedTuple):
    """A check's value on one table, with what is needed to draw it and to put it in words.

    `kind` names the finding where one check can tell several apart. `features` and `rows` are
    positions, the most telling first. A value that is not `is_clear` has a harmless explanation.
    Unless it `matters` it is only a remark.
    """

    value: float
    x: Array = NONE
    y: Array = NONE
    features: np.ndarray = NONE
    rows: np.ndarray = NONE
    kind: str | None = None
    is_clear: bool = True
    matters: bool = True


@dataclass(frozen=True, eq=False)
class Specimen:
    """The data or one replicate, as the checks read it.

    Attributes
    ----------
    k, n
        The model's factors, and the rows behind each correlation.
    values, normal
        The rows and their normal scores, with NaN for a missing value.
    correlation
        All that there is of data without rows.
    expected
        The loadings that the posterior's centre, or a replicate's own draw, expects of `ranks`.
    """

    k: int
    n: float
    expected: Array
    values: Array | None = None
    normal: Array | None = None
    weights: Array | None = None
    correlation: Array | None = None

    @property
    def p(self) -> int:
        """The number of features."""
        return len(self.expected)

    @cached_property
    def ranks(self) -> Decomposition:
        """The fit of the normal scores, which no increasing transformation of a feature changes."""
        if self.normal is None:
            assert self.correlation is not None
            return Decomposition(self.correlation, self.k)
        return Decomposition.of_rows(self.normal, self.k, self.weights)

    @cached_property
    def raw(self) -> Decomposition:
        """The fit of the values themselves."""
        assert self.values is not None
        return Decomposition.of_rows(self.values, self.k, self.weights)

    @cached_property
    def categories(self) -> int:
        """The most values that any feature takes, or zero if some feature is no bounded item."""
        if self.values is None:
            return 0
        most = 1 + int((np.diff(np.sort(self.values, axis=0), axis=0) > 0).sum(axis=0).max())
        return most if most <= MOST_CATEGORIES and most < len(self.values) / 2 else 0


def of_rows(
    values: Array,
    loadings: Array,
    rng: np.random.Generator,
    *,
    latent: bool,
    weights: Array | None = None,
) -> tuple[Specimen, Iterator[Specimen]]:
    """Return the data and an endless run of replicates.

    `loadings` are draws of standardised loadings on uncorrelated factors. Unless they are `latent`
    they describe the values, whose correlations are weaker than those of the normal variables
    behind them, and are enlarged to make up for that.
    """
    n, (_, p, k) = len(values), loadings.shape
    missing, order = np.isnan(values), np.argsort(values.T, axis=1)
    ordered = np.take_along_axis(values.T, order, 1)
    quantiles = _quantiles(n - missing.sum(axis=0), n)
    normal = normal_scores(ordered.T).T
    shared = np.vecdot(loadings, loadings).mean(axis=0).clip(np.finfo(float).eps, GRID[-1])
    if not latent:
        curves = _observed_correlations(ordered, quantiles)
        enlarged = np.array([np.interp(h, c, GRID) for h, c in zip(shared, curves, strict=True)])
        loadings, shared = loadings * np.sqrt(enlarged / shared)[:, None], enlarged
    curves = _observed_correlations(normal, quantiles)
    reduced = np.array([np.interp(h, GRID, c) for h, c in zip(shared, curves, strict=True)])
    attenuation = np.sqrt(reduced / shared)[:, None]

    def arranged(order: np.ndarray, draw: Array) -> Specimen:
        tables = np.empty((2, p, n))
        for table, source in zip(tables, (ordered, normal), strict=True):
            np.put_along_axis(table, order, source, 1)
        return Specimen(k, n, draw * attenuation, tables[0].T, tables[1].T, weights)

    def replicates() -> Iterator[Specimen]:
        for draw in cycle(loadings):
            noise = np.sqrt((1 - np.vecdot(draw, draw)).clip(1 - GRID[-1]))[:, None]
            table = draw @ rng.standard_normal((k, n)) + noise * rng.standard_normal((p, n))
            table[missing.T] = np.inf
            yield arranged(np.argsort(table, axis=1), draw)

    return arranged(order, _centre(loadings)), replicates()


def of_correlation(
    correlation: Array, dof: float, loadings: Array, rng: np.random.Generator
) -> tuple[Specimen, Iterator[Specimen]]:
    """Do as `of_rows` for data without rows, whose replicates are Wishart matrices."""
    _, p, k = loadings.shape
    data = Specimen(k, dof, _centre(loadings), correlation=correlation)

    def replicates() -> Iterator[Specimen]:
        for draw in cycle(loadings):
            noise = np.sqrt((1 - np.vecdot(draw, draw)).clip(1 - GRID[-1]))
            white = wishart_root(round(dof), k + p, rng)[0]
            root = unit_columns(white[:, :k] @ draw.T + white[:, k:] * noise)
            yield replace(data, expected=draw, correlation=root.T @ root)

    return data, replicates()


def _centre(loadings: Array) -> Array:
    """Return the loadings whose ΛΛᵀ is closest to the draws' mean."""
    count, p, k = loadings.shape
    side_by_side = loadings.transpose(1, 0, 2).reshape(p, count * k)
    values, vectors = np.linalg.eigh(side_by_side @ side_by_side.T / count)
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :k]


def _quantiles(counts: np.ndarray, n: int) -> Array:
    """Return the normal quantile of each place in each sorted column, and NaN past its end."""
    return ndtri((np.arange(n) + 0.5) / counts[:, None])


def _observed_correlations(ordered: Array, quantiles: Array) -> Array:
    """Return the correlation of two features with each margin, at the latent correlations `GRID`.

    It is Σ cₘ² ρᵐ, where cₘ is the standardised feature's coefficient on the m-th normalised
    Hermite polynomial of its latent variable (Mehler's formula). The last term takes what is left.
    """
    shares = np.empty((len(ordered), HERMITE_TERMS))
    for share, values, z in zip(shares, ordered, quantiles, strict=True):
        values, z = values[~np.isnan(z)], z[~np.isnan(z)]
        basis = np.linalg.qr(hermevander(z, HERMITE_TERMS - 1)).Q[:, 1:]
        centred = values - values.mean()
        share[:] = 0
        share[: basis.shape[1]] = (centred @ basis) ** 2 / max(centred @ centred, 1e-300)
        share[-1] = max(1 - share.sum(), 0)
    return shares @ GRID ** np.arange(1, HERMITE_TERMS + 1)[:, None]
