"""What a test of fit needs of a sample: its degrees of freedom, and its scaling factors.

A scaling is the statistic's mean over its degrees of freedom (Satorra and Bentler 1994).
"""

import math
from collections.abc import Sequence

import numpy as np

from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.factor.factor_model import FactorModel, Scalings
from spikefactor.factor.inference.residual_size import ResidualSize, expected_sizes
from spikefactor.notes import Kind
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.row_influence import standardised
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample import Sample, matrix_of, missing_treatment
from spikefactor.sample.derived import without_clusters
from spikefactor.sample.influence.units import unit_influence

# With less than this share of the information left, about a tenth of the values being missing,
# the effective number of rows no longer describes a likelihood estimate's error.
MOSTLY_OBSERVED = 0.8
# Rows with hardly more values than factors are taken to keep this share of their noise.
LEAST_LEFT = 0.1


def bartlett_size(dof: float, p: int, k: int) -> float:
    """Return the multiplier of F that brings its mean closest to its degrees of freedom."""
    return dof - (2 * p + 5) / 6 - 2 * k / 3


def unseen_pairs(fit: FactorModel) -> int:
    """Return how many pairs of features were never observed together."""
    return sum(len(note.names) for note in fit.notes if note.kind is Kind.NEVER_TOGETHER)


def degrees_of_freedom(fit: FactorModel) -> tuple[float, float]:
    """Return the degrees of freedom of the model and of the baseline."""
    p, k = fit.loadings.shape
    pairs = p * (p - 1) / 2 - unseen_pairs(fit)
    return pairs - p * k + k * (k - 1) / 2, pairs


def no_test(fit: FactorModel, root: Array, dof: float) -> str | None:
    """Return why the fit cannot be tested against the covariance RᵀR, or None if it can."""
    estimator, p = estimator_named(fit.method), root.shape[1]
    if estimator.equal_noise:
        return f"{estimator.title} assumes equal noise, which select_rank examines"
    if len(root) < p or dof < p or bartlett_size(dof, p, fit.k) <= 0:
        return "it needs more effective rows than features"
    if degrees_of_freedom(fit)[0] <= 0:
        return "the model has no degrees of freedom left"
    unit = unit_columns(root)
    if (
        fit.has_note(Kind.DEPENDENT_COLUMNS)
        or np.linalg.matrix_rank(unit.T @ unit, hermitian=True) < p
    ):
        return "the covariance is singular"
    return None


def needs_rows(sample: Sample) -> bool:
    """Whether even normal rows would give no valid test without `row_scalings`."""
    treatment = missing_treatment(sample)
    return (
        sample.estimator == "polychoric"
        or sample.clusters is not None
        or treatment == "pairwise"
        or (treatment == "ml" and sample.n_effective < MOSTLY_OBSERVED * sample.n_weighted)
    )


def noise_kept(sample: Sample, k: int) -> float:
    """Return the share of the residuals' sampling variance that shrinking leaves in S.

    Where a share s of the values is observed, a pair's residual is s² times its pairwise value.
    The k scores also absorb k/ps of each row's noise, and not k/p.
    """
    if missing_treatment(sample) != "shrink":
        return 1.0
    seen, absorbed = math.sqrt(sample.n_effective / sample.n_weighted), k / (sample.n_features + 1)
    return (seen**2 * max(1 - absorbed / seen, LEAST_LEFT) / (1 - absorbed)) ** 2


def row_scalings(fits: Sequence[FactorModel], sample: Sample) -> list[Scalings | None]:
    """Return the scalings of each model and of the baseline, from one pass over the rows.

    Clusters need a second pass, for the model's scaling without them.

    They are None where the fitted sample has no rows or the fit no test. Pairs that were never
    observed together have no influence of their own, and the plain test then holds better.
    """
    scalings: list[Scalings | None] = [None] * len(fits)
    with blas_threads_for(sample.n_features**2):
        sizes = {
            place: ResidualSize.unabsorbed(*fit.standardized_solution[:2])
            for place, fit in enumerate(fits)
            if not (unseen_pairs(fit) or no_test(fit, fit.root.values, fit.dof))
        }
        if sample.rows is None or not sizes:
            return scalings
        baseline, *models = _rows_behind(sample) * expected_sizes(
            unit_influence(sample, standardize=True),
            [_baseline_size(sample.n_features), *sizes.values()],
        )
    alone: list[Scalings | None] = [None] * len(fits)
    if sample.clusters is not None:
        alone = row_scalings(fits, without_clusters(sample))
    for place, model in zip(sizes, models, strict=True):
        df, baseline_df = degrees_of_freedom(fits[place])
        scaling = float(model * noise_kept(sample, fits[place].k) / df)
        unclustered = plain[0] if (plain := alone[place]) else scaling
        scalings[place] = scaling, float(baseline / baseline_df), unclustered
    return scalings


def held_out_scalings(fit: FactorModel, sample: Sample) -> tuple[Scalings, float]:
    """Return the scalings of the fixed model, and that of a model fitted afresh.

    The estimate has its own error, in the directions that the model can absorb. There the
    discrepancy's mean is 1 + n_new/n times that of the new sample's error.
    """
    model, p = fit.standardized_solution[:2], sample.n_features
    influence, size = unit_influence(sample, standardize=True), ResidualSize.whole(*model)
    observed = matrix_of(sample, standardize=True)
    whole = sum(size(standardised(block, observed)).sum() for block in influence.matrices())
    left, baseline = expected_sizes(influence, [ResidualSize.unabsorbed(*model), _baseline_size(p)])
    absorbed = max(whole - left, 0) * (1 + sample.dof / fit.dof)
    left *= noise_kept(sample, fit.k)
    rows, pairs = _rows_behind(sample), math.comb(p, 2)
    fixed, own = (left + absorbed) / pairs, float(rows * left / degrees_of_freedom(fit)[0])
    alone = own if sample.clusters is None else held_out_scalings(fit, without_clusters(sample))[1]
    return (float(rows * fixed), float(rows * baseline / pairs), alone), own


def _baseline_size(p: int) -> ResidualSize:
    return ResidualSize.unabsorbed(np.zeros((p, 0)), np.ones(p))


def _rows_behind(sample: Sample) -> float:
    """Return what turns a variance into the mean of a statistic, with lavaan's divisor for rows."""
    if sample.rows is None or sample.clusters is not None:
        return sample.dof
    return (sample.dof + 1) * (sample.n_obs / (sample.n_obs - 1)) ** 2
