"""The log-likelihood of a fit on any data, with no p x p matrix."""

import numpy as np

from spikefactor.factor.factor_model import FactorModel
from spikefactor.factor.inference.matching import matched_sample
from spikefactor.factor.scores.score_weights import SMALLEST_UNIQUENESS
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.sample import Data, Sample, root_of
from spikefactor.sample.columns.frames import match_columns


def log_likelihood(fit: FactorModel, data: Data) -> float:
    """Return the mean Gaussian log-density of the rows. See `FactorFit.log_likelihood`."""
    scale, least = fit.scale.values, SMALLEST_UNIQUENESS * column_squares(fit.root.values)
    model = (
        fit.rotated.orthogonal() * scale[:, None],
        fit.uniquenesses.values.clip(least) * scale**2,
    )
    if fit.takes_raw_rows and not isinstance(data, Sample):
        rows, weights = match_columns(data, fit.features, fit.codebook).to_numpy(), None
    elif (sample := matched_sample(fit, data)[0]).rows is None or fit.estimator == "polychoric":
        # The squared distances of the root's rows add up to tr Σ⁻¹S.
        root = root_of(sample, standardize=False)
        at_centre, *at_rows = ObservedRows(np.vstack([0 * scale, root])).log_density(*model)
        return float(at_centre + np.sum(at_rows - at_centre))
    else:
        rows, weights = sample.rows, sample.weights
    densities = ObservedRows(rows - fit.mean.values).log_density(*model)
    return float(np.average(densities, weights=weights))
