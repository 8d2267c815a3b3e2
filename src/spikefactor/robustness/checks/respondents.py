"""Checks of single rows and of their order."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, gammaln

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.robustness.checks.decomposition import TINY, Decomposition, largest
from spikefactor.robustness.checks.replicates import Measurement, Specimen

# Stray rows are at most this share of all. The step that sets them apart is this many times the
# mean of the next steps, which a smooth tail all but never gives.
MOST_STRAYS, CLEAR_STEP, STEPS_COMPARED = 0.1, 12.0, 20
# The tails tried for the attentive rows, and the gain in log-likelihood that a second group needs.
TAILS, LEAST_GAIN, MIXTURE_STEPS = (4.0, 10.0, 40.0), 6.0, 30
# Careless rows start as this share of all, and stay the minority.
FIRST_SHARE, MOST_CARELESS = 0.1, 0.5
# A row is flat if its answers spread less than this share of the median row's.
FLAT = 0.25
# The rows' order is cut into this many stretches.
STRETCHES = 8
# The lags that the picture of dependent rows shows.
LAGS = 10


def stray_rows(table: Specimen) -> Measurement:
    """Measure how far the rows beyond a clear gap in the distances move the correlations.

    In a tail of any power, i times the i-th step between the ordered log distances has one
    exponential distribution for all i (Rényi 1953). So heavy tails have no step that stands out.
    """
    assert table.values is not None
    fit, values = table.ranks, table.values
    centred = np.nan_to_num(values - np.nanmedian(values, axis=0))
    scaled = centred / np.abs(centred).mean(axis=0).clip(TINY) / np.sqrt(fit.noise(table.k))
    strengths, axes = (each[..., : table.k] for each in fit.axes)
    distances = np.vecdot(scaled, scaled) - (scaled @ axes) ** 2 @ (1 - 1 / strengths.clip(1))
    distances = np.log((distances / fit.seen.sum(axis=1).clip(1)).clip(TINY))
    order, n = np.argsort(-distances), len(values)
    steps = -np.diff(distances[order]) * np.arange(1, n)
    compared = min(STEPS_COMPARED, n // 2)
    usual = np.convolve(steps[1:], np.ones(compared) / compared, "valid")[: int(MOST_STRAYS * n)]
    clear = np.flatnonzero(steps[: len(usual)] > CLEAR_STEP * usual)
    x, y = np.arange(1.0, n + 1), np.exp((distances[order] - np.median(distances)) / 2)
    if not len(clear):
        return Measurement(0.0, x, y)
    strays = order[: clear[-1] + 1]
    with_them, without = (
        Decomposition.of_rows(rows, 0, None).correlation
        for rows in (values, np.delete(values, strays, axis=0))
    )
    moved = np.sqrt(((with_them - without) ** 2).sum(axis=0) / max(table.p - 1, 1))
    return Measurement(moved.max(), x, y, largest(moved), strays)


def careless_rows(table: Specimen) -> Measurement:
    """Measure the share of rows whose values are unrelated to each other.

    It is their weight in a mixture with the factor model, which gets Student-t tails so that rows
    that are merely extreme stay with it. Each row's worst cell is passed over, since heavy-tailed
    noise gives single such cells.
    """
    fit, k = table.ranks, table.k
    counts, noise = fit.seen.sum(axis=1), fit.noise(k)
    lengths = (fit.scaled**2 * fit.seen) @ noise
    second, worst = np.sort(fit.residuals**2, axis=1)[:, -2:].T
    distances = fit.distances - (worst - second)
    log_size = fit.seen @ np.log(noise) + np.log(fit.axes[0][:k].clip(1)).sum() * counts / table.p
    df = np.array(TAILS)[:, None]
    constant = gammaln((df + counts) / 2) - gammaln(df / 2) - counts / 2 * np.log(df / 2)

    def mixture(share: float) -> tuple[float, Array]:
        shares, scale, spread = np.full((len(df), 1), share), np.ones((len(df), 1)), 1.0
        for _ in range(MIXTURE_STEPS if share else MIXTURE_STEPS // 3):
            ratio = 1 + distances / (scale * df)
            attentive = (
                constant - (log_size + counts * np.log(scale) + (df + counts) * np.log(ratio)) / 2
            )
            unrelated = -(counts * np.log(spread) + lengths / spread) / 2
            attentive += np.log1p(-shares)
            unrelated = unrelated + np.log(shares + TINY)
            chances = expit(unrelated - attentive) * bool(share)
            weights = (1 - chances) * (df + counts) / (df * ratio)
            scale = (weights @ distances / ((1 - chances) @ counts + TINY))[:, None] + TINY
            spread = (chances @ lengths / (chances @ counts).clip(TINY)).clip(1)[:, None]
            shares = chances.mean(axis=1, keepdims=True).clip(max=MOST_CARELESS)
        totals = np.logaddexp(attentive, unrelated).sum(axis=1)
        return totals.max(), chances[totals.argmax()]

    (together, chances), (alone, _) = mixture(FIRST_SHARE), mixture(0.0)
    rows = np.argsort(-chances)[: np.count_nonzero(chances > 0.5)]
    value = len(rows) / len(counts) * (together - alone > LEAST_GAIN)
    x, y = (np.sqrt(each / counts.clip(1)) for each in (lengths, distances))
    return Measurement(value, x, y, rows=rows)


def straight_lines(table: Specimen) -> Measurement:
    """Measure the share of rows that give nearly the same answer to everything.

    Rows at an end of the scale that is the commonest answer are not counted: people without any
    symptom answer so.
    """
    assert table.values is not None
    values = table.values
    spreads, levels = np.nanstd(values, axis=1), np.nanmedian(values, axis=1)
    answers, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_flat = (spreads < FLAT * np.median(spreads)) & (table.ranks.seen.mean(axis=1) > 0.5)
    if counts.argmax() in (0, len(counts) - 1):
        is_flat &= levels != answers[counts.argmax()]
    return Measurement(is_flat.mean(), levels, spreads, rows=np.flatnonzero(is_flat))


def extreme_answers(table: Specimen) -> Measurement:
    """Measure the mean correlation between choosing an end of the scale on one item and another."""
    assert table.values is not None
    values, p = table.values, table.p
    is_end = (values == np.nanmin(values, axis=0)) | (values == np.nanmax(values, axis=0))
    marks = np.where(np.isnan(values), np.nan, is_end)
    value = (Decomposition.of_rows(marks, 0, None).correlation.sum() - p) / (p * (p - 1))
    shares = np.sort(np.nanmean(marks, axis=1))
    return Measurement(max(float(value), 0), np.linspace(0, 1, len(shares)), shares)


def duplicate_rows(table: Specimen) -> Measurement:
    """Measure the share of rows that repeat an earlier one.

    Only the half of the rows that the model finds least likely is counted, since likely answers
    recur by chance.
    """
    assert table.values is not None
    distances = table.ranks.distances
    mixed = np.nan_to_num(table.ranks.scaled) @ np.cos(np.arange(table.p) ** 2)
    _, first, group, copies = np.unique(mixed.round(10), True, True, True)
    is_copy = np.ones(len(mixed), bool)
    is_copy[first] = False
    is_counted = (distances >= np.median(distances)) & (np.nanstd(table.values, axis=1) > 0)
    value = (is_copy & is_counted).sum() / max(int(is_counted.sum()), 1)
    return Measurement(value, distances, copies[group].astype(float), rows=np.flatnonzero(is_copy))


def drift(table: Specimen) -> Measurement:
    """Measure the largest share of a score's variance that the rows' order explains."""
    fit = table.ranks
    scores = fit.scores[:, : table.k + 1]
    stretches = np.array_split(scores, STRETCHES)
    means = np.array([each.mean(axis=0) * np.sqrt(len(each) / len(scores)) for each in stretches])
    _, sizes, directions = np.linalg.svd(means, full_matrices=False)
    y = scores @ directions[0]
    return Measurement(
        sizes[0] ** 2, np.arange(1.0, len(y) + 1), y, fit.leading_features(directions[0])
    )


def changing_structure(table: Specimen) -> Measurement:
    """Measure the largest log ratio of a score's variance in the first and last third of the rows.

    Each variance is relative to that third's noise, so a change of overall scale does not count.
    """
    fit = table.ranks
    scores = fit.scores[:, : table.k + 1]
    first, _, last = (
        np.cov(part.T) / max(np.mean(noise**2), TINY) + TINY * np.eye(scores.shape[1])
        for part, noise in zip(
            *(np.array_split(each, 3) for each in (scores, fit.residuals)), strict=True
        )
    )
    ratios, directions = eigh(first, last)
    changes = np.abs(np.log(ratios.clip(TINY)))
    direction = unit_columns(directions)[:, changes.argmax()]
    places = np.arange(1.0, len(scores) + 1)
    return Measurement(changes.max(), places, scores @ direction, fit.leading_features(direction))


def dependent_rows(table: Specimen) -> Measurement:
    """Measure the correlation between each row's residuals and the next row's."""
    residuals = table.ranks.residuals
    lags = np.arange(1, 1 + LAGS)
    products = np.array([np.vdot(residuals[lag:], residuals[:-lag]) for lag in lags])
    correlations = products / max(np.vdot(residuals, residuals), TINY)
    return Measurement(abs(correlations[0]), lags.astype(float), correlations)
