"""Everything that the second stage knows of a sample. No fitted number enters here."""

from typing import Any, NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import as_correlation
from spikefactor.rank.posterior.carry_over import expected_errors
from spikefactor.rank.posterior.detectable import Detection
from spikefactor.rank.posterior.noise import ROWS_EACH, Noise
from spikefactor.rank.posterior.scale_structure import ScaleStructure, scale_structure
from spikefactor.sample import Sample, has_bounded_items
from spikefactor.sample.decisions.bounded_items import MOST_ITEMS
from spikefactor.sample.quantities import table_of

# A gain below this share of its sampling error, or a negative one, is as good as none.
NO_GAIN = 0.0025
# Rows beyond about this many detect more dimensions, but make no more of them worth keeping.
AMPLE_ROWS = 5000
# The largest count fits almost anything, so an exact fit there has only this chance of being real.
AT_LIMIT = 0.5
# Measures on more cells are surer, by this power of their number over a usual one (500 x 25). It is
# half the power for independent cells, since misfit does not average out. Rows count up to the
# most that the instruments in the fit have.
CELLS_POWER, USUAL_CELLS, MOST_ROWS = 0.25, 12_500, 2000


class Measures(NamedTuple):
    """Arrays run over the counts 1, 2 and so on. Samples may be stacked along a first axis.

    Attributes
    ----------
    nothing, detectable
        The first stage's P(m = 0), and its P(m | m > 0).
    exact
        The probability that m dimensions leave no misfit. It falls to zero as they use up the
        rows, and is halved at the largest count, since misfit could hardly show there.
    spread
        The log of the first dimension's strength over that of dimension m.
    faintness
        The log of the detection limit, with no more than ample rows, over dimension m's strength.
    gain
        The log of axis k's held-out gain, over the sampling error of k axes.
    structure
        How much each count looks like scales. It is zero unless the features `may_be_scales`.
    sureness
        How much these measures weigh, beside those of a usual questionnaire.
    may_be_scales
        Whether there are few enough features for a questionnaire.
    are_items
        Whether the rows show that the features are answers on a bounded scale.
    has_tails
        Whether the rows are weighted for heavy tails, as returns and expression data usually are.
    """

    nothing: Any
    detectable: Array
    exact: Array
    spread: Array
    faintness: Array
    gain: Array
    structure: ScaleStructure
    sureness: Any
    may_be_scales: Any
    are_items: Any
    has_tails: Any


def measure(sample: Sample, detection: Detection) -> Measures:
    """Measure each count from 1 to the largest that is plausible under the default prior."""
    heights, noise = detection.log_posterior(), detection.noise
    log_some, top = np.logaddexp.reduce(heights[1:], initial=-np.inf), len(heights) - 1
    exact, spread, faintness = np.zeros((3, top))
    for m in detection.found.keys() - {0}:
        found = detection.found[m]
        strengths = found.spikes.typical
        spare_rows = max(1 - ROWS_EACH * m / noise.n, 0)
        exact[m - 1] = found.exact_chance * spare_rows * (1 if m < noise.largest_k else AT_LIMIT)
        spread[m - 1] = np.log(strengths[0] / strengths[-1])
        limit = np.sqrt(noise.size * (1 / found.dof + 1 / noise.unit / AMPLE_ROWS))
        faintness[m - 1] = np.log(limit / strengths[-1])
    may_be_scales = not noise.is_wide and noise.p <= MOST_ITEMS
    structure = ScaleStructure(*np.zeros((len(ScaleStructure._fields), top)))
    if may_be_scales:
        correlation = as_correlation(noise.root.T @ noise.root)[0]
        structure = scale_structure(correlation, min(noise.n, MOST_ROWS), top)
        structure = structure._replace(imbalance=structure.imbalance * _sameness(sample))
    return Measures(
        np.exp(heights[0] - np.logaddexp(heights[0], log_some)),
        np.exp(heights[1:] - log_some),
        exact,
        spread,
        faintness,
        _gains(noise, top),
        structure,
        (min(noise.n, MOST_ROWS) * noise.p / USUAL_CELLS) ** CELLS_POWER,
        may_be_scales,
        may_be_scales and has_bounded_items(sample),
        sample.estimator == "student",
    )


def _sameness(sample: Sample) -> float:
    """Return 1 if all features or none have few values, and 0 if half do.

    A table that mixes codes with measurements was not designed as scales, so even lengths in it
    are an accident.
    """
    return 1.0 if sample.rows is None else float(2 * table_of(sample).few_valued.mean() - 1) ** 2


def _gains(noise: Noise, top: int) -> Array:
    """Return the log of each axis's gain, over the sampling error √(k/n) of k axes.

    The gain is the fall in the root mean square error of prediction. Tied axes share theirs, by
    the least-squares fit that never rises: the least, over i ≤ k, of the best mean from i to j ≥ k.
    They share the last one's k too, so that they are kept or dropped together.
    """
    start = noise.start
    errors = expected_errors(
        start.values * noise.unit,
        noise.directions(start, top),
        noise.variances * np.exp(-start.log_noise),
        noise.n,
    )
    roots, counts = np.sqrt(errors), np.arange(1, top + 1)
    spans = counts - counts[:, None] + 1
    means = (roots[:-1, None] - roots[1:]) / spans.clip(1)
    best = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    gains = np.min(best, axis=0, where=spans > 0, initial=np.inf)
    as_good = np.count_nonzero(gains >= gains[:, None], axis=1)
    return np.log((gains / np.sqrt(as_good * (1 / noise.n + 1 / AMPLE_ROWS))).clip(NO_GAIN))
