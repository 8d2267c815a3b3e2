"""Polychoric and tetrachoric correlations by two-step maximum likelihood (Olsson 1979).

Each pair takes its thresholds from its own table's margins. All pairs are solved at once, by
Fisher scoring in θ = asin ρ, on

    Φ₂(h, k; ρ) = Φ(h) Φ(k) + 1/(2π) ∫₀^θ exp(−(h² + k² − 2hk sin t) / (2 cos² t)) dt.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from spikefactor.numerics.arrays import Array

# Gauss-Legendre nodes, which give the integral to 1e-8 even at the largest correlation.
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(20)
LARGEST_CORRELATION = 0.999
# Stands for an infinite threshold: the normal density there is below 1e-31.
FAR = 12.0
# Keeps the score finite in a cell to which a trial correlation gives no probability.
SMALLEST_PROBABILITY = 1e-14
TOLERANCE = 1e-7
MOST_STEPS = 60
# Cells of the pairs that are solved together, and of the rows that are counted together.
BATCH_CELLS = 100_000
BATCH_INDICATORS = 4_000_000


class Items(NamedTuple):
    """Each item's values in rising order, their latent scores E[z | value], and its reliability.

    Items with fewer categories than others are padded with NaN and zero. The reliability is the
    scores' variance, which is their squared correlation with z.
    """

    levels: Array
    scores: Array
    reliability: Array


class Polychoric(NamedTuple):
    """The correlations, and the pairs (i > j) whose tables put the maximum at ±1."""

    correlation: Array
    boundary: np.ndarray


def encode(rows: Array, weights: Array, most: int) -> tuple[np.ndarray, Items]:
    """Return each value's rank among its item's categories, or −1 if missing, and the items."""
    seen, codes = ~np.isnan(rows), np.full(rows.shape, -1, np.int8)
    levels, shares = np.full((rows.shape[1], most), np.nan), np.zeros((rows.shape[1], most))
    for j, (column, has) in enumerate(zip(rows.T, seen.T, strict=True)):
        values, codes[has, j] = _categories(column[has], most)
        levels[j, : len(values)] = values
        shares[j, : len(values)] = np.bincount(codes[has, j], weights[has])
    size = int(codes.max()) + 1
    return codes, Items(levels[:, :size], *latent_scores(shares[:, :size]))


def _categories(column: Array, most: int) -> tuple[Array, np.ndarray]:
    """Return a column's distinct values, and which of them each entry is.

    More than `most` are merged into groups of about equal size, each under its mean. A value as
    common as a whole group, such as a floor, counts as no more than one.
    """
    values, counts = np.unique(column, return_counts=True)
    codes = np.searchsorted(values, column)
    if len(values) <= most:
        return values, codes
    sizes = counts.clip(max=len(column) / most)
    groups = np.unique(most * (sizes.cumsum() - sizes / 2) // sizes.sum(), return_inverse=True)[1]
    return np.bincount(groups, counts * values) / np.bincount(groups, counts), groups[codes]


def latent_scores(counts: Array) -> tuple[Array, Array]:
    """Return E[z | category] for items with these counts, and each item's reliability."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    densities = np.pad(_density(_thresholds(shares)), ((0, 0), (1, 1)))
    scores = -np.diff(densities) / np.where(shares > 0, shares, np.inf)
    return scores, np.vecdot(shares, scores**2)


def score_drift(counts: Array) -> Array:
    """Return E[s ds]/E[s²] for a row in each category: how it moves its item's scores s."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    scores, reliability = latent_scores(counts)
    drift = _sum_above(np.diff(scores**2) - _thresholds(shares) * np.diff(scores))
    return (drift - np.vecdot(shares, drift)[:, None]) / reliability[:, None]


def polychoric(counts: Array) -> Polychoric:
    """Return the correlations of the items' latent variables. A pair with no information gets 0."""
    p = len(counts)
    correlation, boundary = np.eye(p), np.zeros((p, p), bool)
    for first, second, tables in pair_tables(counts):
        tables, boundary[first, second] = off_boundary(tables)
        correlation[first, second] = correlation[second, first] = np.sin(Pairs(tables).solve())
    return Polychoric(correlation, boundary)


def cross_counts(codes: np.ndarray, weights: Array) -> Array:
    """Return every pair's weighted table as a p x K x p x K array, by a product of indicators."""
    p, size = codes.shape[1], int(codes.max()) + 1
    counts = np.zeros((p * size, p * size))
    step = max(1, BATCH_INDICATORS // (p * size))
    for start in range(0, len(codes), step):
        rows = slice(start, start + step)
        indicators = (codes[rows, :, None] == np.arange(size, dtype=np.int8)).reshape(-1, p * size)
        weighted = indicators * np.sqrt(weights[rows])[:, None]
        counts += weighted.T @ weighted
    return counts.reshape(p, size, p, size)


def pair_tables(counts: Array) -> Iterator[tuple[np.ndarray, np.ndarray, Array]]:
    """Yield batches of pairs (i > j) with their tables."""
    first, second = np.tril_indices(len(counts), -1)
    step = BATCH_CELLS // counts.shape[1] ** 2
    for start in range(0, len(first), step):
        i, j = first[start : start + step], second[start : start + step]
        yield i, j, counts[i, :, j, :]


def off_boundary(tables: Array) -> tuple[Array, np.ndarray]:
    """Mend the tables with no discordant, or no concordant, pair of rows, and say which they were.

    Their likelihood rises all the way to ±1, however weak the evidence. They are mixed with the
    table of independence, which keeps their margins, until the empty cells hold half a row, or
    half of what independence would give them if that is less.
    """
    above = np.cumsum(tables, axis=1)[:, :-1]
    concordant = np.sum(np.cumsum(above, axis=2)[:, :, :-1] * tables[:, 1:, 1:], axis=(1, 2))
    rightwards = np.cumsum(above[:, :, ::-1], axis=2)[:, :, -2::-1]
    discordant = np.sum(rightwards * tables[:, 1:, :-1], axis=(1, 2))
    boundary = (concordant > 0) != (discordant > 0)
    stuck = tables[boundary]
    independent = stuck.sum(axis=2, keepdims=True) * stuck.sum(axis=1, keepdims=True)
    independent /= stuck.sum(axis=(1, 2), keepdims=True)
    share = 0.5 / np.sum(independent * (stuck == 0), axis=(1, 2), keepdims=True).clip(1)
    tables[boundary] = (1 - share) * stuck + share * independent
    return tables, boundary


class Pairs:
    """A batch of contingency tables, as shares, with the thresholds that their margins give."""

    def __init__(self, tables: Array) -> None:
        self.totals = tables.sum(axis=(1, 2))
        self.shares = tables / np.where(self.totals > 0, self.totals, 1)[:, None, None]
        self.first, self.second = self.shares.sum(axis=2), self.shares.sum(axis=1)
        self.h, self.k = _thresholds(self.first)[:, :, None], _thresholds(self.second)[:, None, :]

    def scores(self, angle: Array, pairs: np.ndarray | slice) -> tuple[Array, Array]:
        """Return each cell's ∂ log P/∂θ, and each pair's information about θ."""
        h, k = self.h[pairs], self.k[pairs]
        angles = angle[:, None] * np.append((NODES + 1) / 2, 1)
        terms = np.stack(np.broadcast_arrays(h * k, -(h**2 + k**2) / 2), axis=-1)
        factors = np.stack([np.sin(angles), np.ones_like(angles)], axis=1)
        factors /= np.cos(angles)[:, None] ** 2
        integrand = np.exp((terms @ factors[:, None]).clip(-(FAR**2))) / (2 * np.pi)
        corners = integrand[..., :-1] @ NODE_WEIGHTS * angle[:, None, None] / 2
        independent = self.first[pairs, :, None] * self.second[pairs, None, :]
        probability = (independent + _cells(corners)).clip(SMALLEST_PROBABILITY)
        slopes = _cells(integrand[..., -1]) * (independent > 0)
        return slopes / probability, np.sum(slopes**2 / probability, axis=(1, 2))

    def solve(self) -> Array:
        """Return each pair's θ. A step that leaves the bracket around the root is a bisection."""
        limit = np.arcsin(LARGEST_CORRELATION)
        angle = np.zeros(len(self.shares))
        low, high, stride = angle - limit, angle + limit, angle + 4 * limit
        active = np.arange(len(angle))
        for _ in range(MOST_STEPS):
            now = angle[active]
            scores, information = self.scores(now, active)
            slope = np.sum(scores * self.shares[active], axis=(1, 2))
            low[active] = np.where(slope > 0, now, low[active])
            high[active] = np.where(slope < 0, now, high[active])
            step = slope / information.clip(SMALLEST_PROBABILITY)
            inside = (now + step >= low[active]) & (now + step <= high[active])
            trusted = inside & (np.abs(step) <= stride[active] / 2)
            angle[active] = np.where(trusted, now + step, (low[active] + high[active]) / 2)
            stride[active] = np.abs(angle[active] - now)
            if not len(active := active[stride[active] > TOLERANCE]):
                break
        return angle

    def influence(self, angle: Array) -> Array:
        """Return the influence on ρ of a row in each cell, with its effect on the thresholds."""
        scores, information = self.scores(angle, slice(None))
        rho, cosine = np.sin(angle)[:, None, None], np.cos(angle)[:, None, None]
        h, k = self.h, self.k
        first = _through_thresholds(scores, ndtr((k - rho * h) / cosine))
        second = _through_thresholds(scores.mT, ndtr((h - rho * k) / cosine).mT)
        net = scores - first[:, :, None] - second[:, None, :]
        net -= np.sum(net * self.shares, axis=(1, 2), keepdims=True)
        return net * cosine / information.clip(SMALLEST_PROBABILITY)[:, None, None]


def _through_thresholds(scores: Array, below: Array) -> Array:
    """Return what a row in each category takes from the score by moving the thresholds above it.

    `below` is the other item's conditional distribution function on each of these thresholds.
    """
    conditional = np.diff(below, axis=2, prepend=0, append=1)
    return _sum_above(np.sum(-np.diff(scores, axis=1) * conditional, axis=2))


def _sum_above(moves: Array) -> Array:
    """Return, for each category, the sum of a term over the thresholds above it."""
    return np.pad(np.cumsum(moves[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))


def _thresholds(shares: Array) -> Array:
    below = np.cumsum(shares, axis=1)
    total = np.where(below[:, -1:] > 0, below[:, -1:], 1)
    return ndtri(below[:, :-1] / total).clip(-FAR, FAR)


def _density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _cells(corners: Array) -> Array:
    """Turn a function of the inner corners, which is zero on the rim, into its sum over cells."""
    return np.diff(np.diff(corners, axis=1, prepend=0, append=0), axis=2, prepend=0, append=0)
