"""The data, and replicates of them from a posterior's draws that have the data's own margins.

Each replicate holds exactly the values of each column of the data, and as many missing cells,
in the order of a table drawn from the model. So floors, skew and coarse scales are the same in
both, and only the dependence between the features can differ.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from spikefactor.factor.scores.answers import hermite_series
from spikefactor.models.gibbs.truncated_normal import single, slice_step
from spikefactor.models.margins import latent_bounds, mean_between, normal_scores, ordinal_levels
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.random_matrix import wishart_root
from spikefactor.robustness.checks.decomposition import Decomposition
from spikefactor.sample.table import MOST_CATEGORIES

# Terms of the series that links a latent correlation to an observed one, and the latent
# correlations at which it is tabulated.
HERMITE_TERMS, GRID = 8, np.linspace(0, 0.9999, 200)
# A feature has a floor or a ceiling if this share of its values lie there. To allow for more than
# the second share would magnify chance.
LEAST_FLOOR, MOST_FLOOR = 0.25, 0.5
# Gibbs sweeps after which the latent values have forgotten where they began.
LATENT_SWEEPS = 20
# A feature decides where another is missing if the two correlate this much, and by this many
# standard errors.
LEAST_CAUSE, CAUSE_ERRORS = 0.2, 4.5
# Several features decide it if they explain this many times as much as the best one.
OF_SEVERAL = 1.1
NONE = np.array([], int)


class Measurement(NamedTuple):
    """A check's value on one table, with what is needed to draw it and to put it in words.

    `kind` names the finding where one check can tell several apart. `features` and `rows` are
    positions, the most telling first. A value that is not `is_clear` has a harmless explanation.
    Unless it `matters` it is only a remark. `evidence` is held against the replicates' in place of
    the value, where it tells a fault from chance better.
    """

    value: float
    x: Array = NONE
    y: Array = NONE
    features: np.ndarray = NONE
    rows: np.ndarray = NONE
    kind: str | None = None
    is_clear: bool = True
    matters: bool = True
    evidence: float | None = None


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
    loadings
        Those of the normal variables behind the features: the posterior's centre, or a replicate's
        own draw. Times the `attenuation`, they are what the model expects of `ranks`.
    means
        What a model of several groups expects of the values.
    """

    k: int
    n: float
    loadings: Array
    attenuation: Array | float = 1.0
    values: Array | None = None
    normal: Array | None = None
    weights: Array | None = None
    correlation: Array | None = None
    means: Array | None = None

    @property
    def p(self) -> int:
        """The number of features."""
        return len(self.loadings)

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
    def latent(self) -> Decomposition:
        """The fit of the normal variables behind features with a floor, and otherwise `ranks`.

        They are drawn from the model, given the ranks. The rows at the floor then spread out below
        it, and no longer pile up as a group or a bend would.
        """
        if not self.floor:
            return self.ranks
        assert self.values is not None
        bounds = latent_bounds(*ordinal_levels(self.values, self.weights))
        lower, upper, drawn = (
            np.array(it.T, single, order="C") for it in (*bounds, mean_between(*bounds))
        )
        rng, noise = np.random.default_rng(DEFAULT_SEED), _noise(self.loadings)
        weighted = self.loadings.T / noise
        covariance = np.linalg.inv(np.eye(self.k) + weighted @ self.loadings)
        for seed in rng.integers(2**64, size=LATENT_SWEEPS, dtype=np.uint64):
            scores = covariance @ weighted @ drawn
            scores += np.linalg.cholesky(covariance) @ rng.standard_normal(scores.shape)
            slice_step(drawn, (self.loadings @ scores).astype(single), noise, lower, upper, seed)
        return Decomposition.of_rows(drawn.T.astype(float), self.k, self.weights)

    @cached_property
    def categories(self) -> int:
        """The most values that any feature takes, or zero if some feature is no bounded item."""
        if self.values is None:
            return 0
        most = 1 + int((np.diff(np.sort(self.values, axis=0), axis=0) > 0).sum(axis=0).max())
        return most if most <= MOST_CATEGORIES and most < len(self.values) / 2 else 0

    @cached_property
    def floor(self) -> float:
        """The share of a typical feature's values that lie at one end, or zero if they are few."""
        assert self.values is not None
        ends = np.array([np.nanmin(self.values, axis=0), np.nanmax(self.values, axis=0)])
        shares = (self.values == ends[:, None]).sum(axis=1) / self.ranks.seen.sum(axis=0)
        share = float(np.median(shares.max(axis=0)))
        return min(share, MOST_FLOOR) if share > LEAST_FLOOR else 0.0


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
    normal = normal_scores(ordered.T).T
    shared = np.vecdot(loadings, loadings).mean(axis=0).clip(np.finfo(float).eps, GRID[-1])
    if not latent:
        curves = _observed_correlations(ordered)
        enlarged = np.array([np.interp(h, c, GRID) for h, c in zip(shared, curves, strict=True)])
        loadings, shared = loadings * np.sqrt(enlarged / shared)[:, None], enlarged
    curves = _observed_correlations(normal)
    reduced = np.array([np.interp(h, GRID, c) for h, c in zip(shared, curves, strict=True)])
    attenuation = np.sqrt(reduced / shared)[:, None]

    def arranged(order: np.ndarray, draw: Array) -> Specimen:
        tables = np.empty((2, p, n))
        for table, source in zip(tables, (ordered, normal), strict=True):
            np.put_along_axis(table, order, source, 1)
        return Specimen(k, n, draw, attenuation, tables[0].T, tables[1].T, weights)

    def replicates() -> Iterator[Specimen]:
        for draw in cycle(loadings):
            noise = np.sqrt(_noise(draw))[:, None]
            table = draw @ rng.standard_normal((k, n)) + noise * rng.standard_normal((p, n))
            table[missing.T & ~is_skipped[:, None]] = np.inf
            for feature, (parts, ranks) in causes.items():
                cause = parts[parts != 0] @ np.nan_to_num(table[parts != 0], posinf=0)
                table[feature, np.argsort(cause)[ranks]] = np.inf
            yield arranged(np.argsort(table, axis=1), draw)

    data = arranged(order, _centre(loadings))
    assert data.normal is not None
    causes = _causes_of_missing(data.normal)
    is_skipped = np.isin(np.arange(p), list(causes))
    return data, replicates()


def _causes_of_missing(normal: Array) -> dict[int, tuple[Array, np.ndarray]]:
    """Return the features whose missing values depend on fuller ones, the fullest first.

    A question that is skipped after some answers has weaker correlations among the rows that are
    left. So each comes with the weights of its cause, one feature or a sum of several, and with the
    ranks on that cause at which it is missing. A replicate lacks the same ranks.
    """
    missing, n = np.isnan(normal), len(normal)
    if not (counts := missing.sum(axis=0)).any():
        return {}
    lacking = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
    scores = unit_columns(np.nan_to_num(normal - np.nanmean(normal, axis=0)))
    links = unit_columns(missing[:, lacking] - counts[lacking] / n).T @ scores
    links *= counts < counts[lacking, None]
    links *= np.abs(links) > max(LEAST_CAUSE, CAUSE_ERRORS / np.sqrt(n))
    causes: dict[int, tuple[Array, np.ndarray]] = {}
    for feature, own in zip(lacking[links.any(axis=1)], links[links.any(axis=1)], strict=True):
        best, linked = np.abs(own).argmax(), scores[:, own != 0]
        weights = np.zeros(len(own))
        weights[own != 0] = np.linalg.lstsq(linked.T @ linked, own[own != 0])[0]
        if weights @ own < OF_SEVERAL * own[best] ** 2:
            weights = own * (np.arange(len(own)) == best)
        causes[feature] = weights, missing[np.argsort(scores @ weights), feature]
    return causes


def of_correlation(
    correlation: Array, dof: float, loadings: Array, rng: np.random.Generator
) -> tuple[Specimen, Iterator[Specimen]]:
    """Do as `of_rows` for data without rows, whose replicates are Wishart matrices."""
    _, p, k = loadings.shape
    data = Specimen(k, dof, _centre(loadings), correlation=correlation)

    def replicates() -> Iterator[Specimen]:
        for draw in cycle(loadings):
            noise = np.sqrt(_noise(draw))
            white = wishart_root(round(dof), k + p, rng)[0]
            root = unit_columns(white[:, :k] @ draw.T + white[:, k:] * noise)
            yield replace(data, loadings=draw, correlation=root.T @ root)

    return data, replicates()


def _noise(loadings: Array) -> Array:
    return (1 - np.vecdot(loadings, loadings)).clip(1 - GRID[-1])


def _centre(loadings: Array) -> Array:
    """Return the loadings whose ΛΛᵀ is closest to the draws' mean."""
    count, p, k = loadings.shape
    side_by_side = loadings.transpose(1, 0, 2).reshape(p, count * k)
    values, vectors = np.linalg.eigh(side_by_side @ side_by_side.T / count)
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :k]


def _observed_correlations(columns: Array) -> Array:
    """Return the correlation of two features with each margin, at the latent correlations `GRID`.

    It is Σ aₘ² ρᵐ (Mehler's formula), in which the last term takes what is left of one.
    """
    shares = (
        np.array([hermite_series(each, np.ones(len(each)), HERMITE_TERMS) for each in columns]) ** 2
    )
    shares[:, -1] += 1 - shares.sum(axis=1)
    return shares @ GRID ** np.arange(1, shares.shape[1] + 1)[:, None]
