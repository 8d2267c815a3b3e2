"""Whether each factor comes back in new rows."""

import numpy as np
import xarray as xr

from spikefactor.errors import DataError
from spikefactor.factor import FactorFit
from spikefactor.factor.estimators.mdfa import fit_mdfa
from spikefactor.factor.estimators.restarts import SCREENING_TOLERANCE
from spikefactor.factor.estimators.solution import initial_shares
from spikefactor.factor.fitting import require_identified
from spikefactor.factor.rotation.alignment import congruence, procrustes
from spikefactor.numerics.arrays import Array
from spikefactor.sample import Sample, random_halves, resample, root_of, with_estimator

# A small table is split several times, since one split's luck matters most there.
MOST_SPLITS, CELLS_FOR_SPLITS = 8, 60_000
# If fewer rows than this differ from the rest, they may well all fall in one half.
RARE = 8


def replication(fit: FactorFit, sample: Sample, rng: np.random.Generator) -> xr.DataArray | None:
    """Return the congruence that each factor can expect with that of a new sample of this size.

    Two halves of the rows are fitted apart and rotated to the fit's axes. If their congruence is c,
    that of two whole samples is 2c/(1 + c) (Spearman 1910; Brown 1910). Without rows the halves are
    drawn from a normal distribution. It is None with no factor, or if a half is too small to fit.
    """
    if not fit.k:
        return None
    if sample.estimator == "polychoric" and sample.n_obs // 2 <= sample.n_features:
        # A half would have more items than rows, which polychoric correlations do not allow.
        sample = with_estimator(sample, "pearson")
    splits = min(max(CELLS_FOR_SPLITS // (sample.n_obs * sample.n_features), 1), MOST_SPLITS)
    try:
        sample = _without_rare(sample)
        found = [
            congruence(*(_pattern(half, fit) for half in _halves(sample, rng)))
            for _ in range(splits)
        ]
    except DataError:
        return None
    halves = np.mean(found, axis=0).clip(0)
    return xr.DataArray(2 * halves / (1 + halves), [fit.loadings["factor"]], name="replication")


def _without_rare(sample: Sample) -> Sample:
    """Leave out the features that may not vary in a half, such as rare alleles."""
    if (rows := sample.rows) is None:
        return sample
    above, below = rows > np.nanmin(rows, axis=0), rows < np.nanmax(rows, axis=0)
    fewest = np.minimum(above.sum(axis=0), below.sum(axis=0))
    rare = np.array(sample.features)[fewest < min(RARE, sample.n_obs // 4)].tolist()
    return sample.drop(rare) if rare else sample


def _halves(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample]:
    if sample.rows is not None:
        return random_halves(sample, rng)
    root, rows = root_of(sample, standardize=False), round(sample.n_effective / 2)
    half = Sample.from_root(root, mean=sample.mean, features=sample.features, n_obs=rows)
    return resample(half, rng), resample(half, rng)


def _pattern(half: Sample, fit: FactorFit) -> Array:
    """Fit a half from one start. Return its standardised loadings, rotated nearest to the fit's."""
    require_identified(half, fit.k, "mdfa")
    own, root = (
        root_of(half, standardize=fit.standardize),
        np.linalg.cholesky(fit.factor_correlation.values),
    )
    found = fit_mdfa(own, fit.k, start=initial_shares(own, fit.k), tolerance=SCREENING_TOLERANCE)
    loadings = found.loadings / np.linalg.norm(own, axis=0)[:, None]
    target = fit.standardized_loadings.sel(feature=list(half.features)).values @ root
    return loadings @ procrustes(loadings, target) @ np.linalg.inv(root)
