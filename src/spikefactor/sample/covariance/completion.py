"""Rows with each missing value replaced by its conditional expectation."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import FactorEM, fitted
from spikefactor.numerics.covariance.missing_values import Patterns
from spikefactor.numerics.linalg.roots import as_correlation
from spikefactor.sample.covariance.estimate import Estimate

# Added to the correlations' diagonal, so that a singular matrix can still predict.
RIDGE = 1e-9


def centre(rows: Array, estimate: Estimate, design: Array | None) -> Array:
    """Return the rows less their mean, with ordinal items as latent scores. NaN is missing."""
    latent = estimate.latent
    if latent is None:
        return rows - estimate.mean
    centred = latent.scores(rows) - estimate.mean
    if design is not None:
        p = rows.shape[1]
        centred -= design @ latent.slopes(p) * latent.reliability(p)
    return centred


def complete(centred: Array, estimate: Estimate) -> Array:
    """Return centred rows with the best linear prediction of each missing value."""
    missing = np.isnan(centred)
    if not missing.any():
        return centred
    ones, p = np.ones(len(centred)), centred.shape[1]
    if (structure := estimate.structure) is not None:
        structure = structure._replace(mean=structure.mean - estimate.mean, df=np.inf)
        return np.where(
            missing, fitted(structure, FactorEM(centred, ones).expect(structure)), centred
        )
    if len(estimate.root) < p:
        scale = np.linalg.norm(estimate.root, axis=0)
        rows = estimate.root / scale * np.sqrt(len(estimate.root))
        structure, _ = FactorEM(rows, np.ones(len(rows))).fit(np.inf)
        factors = FactorEM(centred / scale, ones).expect(structure)
        return np.where(missing, fitted(structure, factors) * scale, centred)
    correlation, scale = as_correlation(estimate.root.T @ estimate.root)
    if estimate.latent is not None:
        # Latent scores with variances v correlate by about ρ √(vᵢvⱼ).
        spread = np.sqrt(estimate.latent.reliability(p))
        correlation, scale = correlation * spread * spread[:, None], scale * spread
    np.fill_diagonal(correlation, 1 + RIDGE)
    return (
        Patterns(missing, ones).condition(centred / scale, np.zeros(p), correlation).filled * scale
    )
