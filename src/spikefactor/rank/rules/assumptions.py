"""What the rules assume, and whether a sample contradicts it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.spectra import principal_axes
from spikefactor.numerics.random_matrix import noise_edge
from spikefactor.rank.posterior.probability import RankPosterior
from spikefactor.rank.rules.choice import TIE, Options
from spikefactor.rank.rules.thresholds import kritchman_nadler
from spikefactor.sample import Sample, root_of, scale_of

# Data that meet an assumption are said to contradict it about once in a thousand times.
ALARM = 0.001
# Tails that add less than this share to the sampling variance of a correlation do no harm.
HARMLESS_KURTOSIS = 0.1
# Fourth moments come from evenly spaced rows that hold about this many values, and from at least
# this many rows.
MOST_VALUES, FEWEST_ROWS_CHECKED = 1_000_000, 200
# Limits in both n and p are a fair guide from this many eigenvalues on.
FEWEST_IN_PANEL = 20
# Factors are strong if the last one's eigenvalue is this many times the next.
STRONG_GAP = 2.0


class Assumption(NamedTuple):
    """A condition that a rule relies on, and what the rule tends to do without it.

    `evidence` returns what contradicts the condition, or None. Some conditions are about the true
    k, and are judged only if the posterior is given.
    """

    name: str
    consequence: str
    evidence: Callable[[Sample, RankPosterior | None], str | None]


def _unequal_noise(sample: Sample, _: RankPosterior | None) -> str | None:
    """Test the variances that are left once the spiked model's own spikes are removed.

    Under equal noise, feature i keeps σ²P_ii, where P projects off the spikes, with a relative
    variance of (kurtosis − 1)/n. The χ² test has fewer than p degrees of freedom, since these
    residuals are dependent.
    """
    from scipy.special import chdtrc

    p, root = sample.n_features, root_of(sample, standardize=False)
    k = kritchman_nadler(sample, Options(max_k=len(root) // 2)).k
    values, axes = principal_axes(root, k)
    axes /= np.sqrt(values[:k])
    kept = 1 - (axes**2).sum(axis=1)

    def residuals(rows: Array) -> Array:
        return (rows - np.nan_to_num(rows) @ axes @ axes.T)[:, kept > TIE]

    noise = (residuals(root) ** 2).sum(axis=0) / kept[kept > TIE]
    if len(noise) < 2 or not noise.any():
        return None
    rows = _centred_rows(sample)
    kurtosis = 3.0 if rows is None else max(3.0, _kurtosis(residuals(rows)))
    dispersion = noise.var(ddof=1) / noise.mean() ** 2 * (sample.dof - k) / (kurtosis - 1)
    df = max(p - k - 1, 1)
    if chdtrc(df, df * dispersion) >= ALARM:
        return None
    return f"the variances left after the spikes range from {noise.min():.3g} to {noise.max():.3g}"


def _kurtosis(rows: Array) -> float:
    """Return the columns' mean kurtosis, over the values that are there."""
    squares = np.ma.masked_invalid(rows**2)
    return float(((squares**2).mean(axis=0) / squares.mean(axis=0) ** 2).mean())


def _heavy_tails(sample: Sample, _: RankPosterior | None) -> str | None:
    """Compare the spread of the rows' mean squares q with that of Gaussian rows.

    Elliptical rows have E q² = (1 + κ)(1 + 2 tr R²/p²), and their correlations have 1 + κ times
    their Gaussian sampling variance.
    """
    from scipy.special import ndtri

    if (rows := _centred_rows(sample)) is None:
        return None
    standard = rows / scale_of(sample, standardize=True)
    p, counts = sample.n_features, (~np.isnan(standard)).sum(axis=1).clip(1)
    squares = np.nansum(standard**2, axis=1) / counts
    share = (sample.eigenvalues(standardize=True) ** 2).sum() / p**2
    gaussian = 1 + 2 * (share + (1 / counts).mean() - 1 / p)
    kappa = (squares**2).mean() / squares.mean() ** 2 / gaussian - 1
    if kappa <= HARMLESS_KURTOSIS - ndtri(ALARM) * share * math.sqrt(8 / len(standard)):
        return None
    return f"extreme rows make the correlations {1 + kappa:.1f} times as variable as Gaussian ones"


def _centred_rows(sample: Sample) -> Array | None:
    """Return centred rows, or None if there are none or the estimator allows for their tails."""
    if sample.rows is None or sample.estimator != "pearson":
        return None
    step = min(sample.rows.size // MOST_VALUES, sample.n_obs // FEWEST_ROWS_CHECKED)
    return sample.rows[:: max(step, 1)] - sample.mean


def _small_panel(sample: Sample, _: RankPosterior | None) -> str | None:
    if min(sample.n_features, sample.n_obs) >= FEWEST_IN_PANEL:
        return None
    return f"there are only {sample.n_obs:,} rows of {sample.n_features:,} features"


def _minor_factors(_: Sample, posterior: RankPosterior | None) -> str | None:
    if posterior is None or posterior.k_detectable <= posterior.k:
        return None
    return f"only {posterior.k} of {posterior.k_detectable} detectable dimensions are worth keeping"


def _weak_factor(sample: Sample, posterior: RankPosterior | None) -> str | None:
    values = sample.eigenvalues(standardize=True)
    if posterior is None or not 0 < (k := posterior.k) < len(values):
        return None
    if values[k - 1] >= STRONG_GAP * values[k]:
        return None
    return f"eigenvalue {k} is only {values[k - 1] / values[k]:.2f} times the next"


def _overshadowed_factor(sample: Sample, posterior: RankPosterior | None) -> str | None:
    if posterior is None or not posterior.k:
        return None
    last = sample.eigenvalues(standardize=True)[posterior.k - 1]
    if last >= (edge := noise_edge(sample.n_features / sample.dof)):
        return None
    return f"eigenvalue {posterior.k} is {last:.2f}, and independent features reach {edge:.2f}"


EQUAL_NOISE = Assumption("equal noise", "count noisy features as dimensions", _unequal_noise)
LIGHT_TAILS = Assumption("light tails", "count extreme rows as dimensions", _heavy_tails)
EXACT_MODEL = Assumption("exact fit", "count minor factors too", _minor_factors)
LARGE_PANEL = Assumption("many rows and features", "be erratic", _small_panel)
STRONG_FACTORS = Assumption("strong factors", "miss the weaker factors", _weak_factor)
BALANCED_FACTORS = Assumption(
    "balanced factors", "miss factors that stronger ones overshadow", _overshadowed_factor
)
# The assumptions whose failure can push a rule's k up or down, the likeliest cause first.
TOO_MANY = (EQUAL_NOISE, LIGHT_TAILS, EXACT_MODEL, LARGE_PANEL)
TOO_FEW = (STRONG_FACTORS, BALANCED_FACTORS, LARGE_PANEL)
