"""Fit a factor model to labelled data, and rotate a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, look_up
from spikefactor.factor.cautions import estimation_notes, renew_notes, wandering_notes
from spikefactor.factor.estimators.registry import ESTIMATORS, estimator_named
from spikefactor.factor.estimators.solution import Solution, canonical_axes
from spikefactor.factor.fit import FactorFit, require_fit
from spikefactor.factor.inference.scalings import needs_rows, noise_kept, row_scalings
from spikefactor.factor.key import without_left_out
from spikefactor.factor.labels import factor_arrays, factor_names, labelled
from spikefactor.factor.rotation.options import RotationOptions, rotation_settings
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotated, rotate_loadings
from spikefactor.factor.scores.answers import answers_of
from spikefactor.notes import Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.spectra import largest_identified_k
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample import (
    Data,
    Sample,
    as_sample,
    is_recoded,
    is_wide,
    missing_treatment,
    pivots_of,
    root_of,
    scale_of,
    table_of,
)
from spikefactor.suitability import require

# A factor with less than this share of the strongest one's variance has no loadings.
EMPTY = 1e-13


def fit_factors(
    data: Data,
    k: int,
    *,
    method: str = "mdfa",
    rotation: str | None = "oblimin",
    standardize: bool = True,
    random_seed: Seed = DEFAULT_SEED,
    **options: Unpack[RotationOptions],
) -> FactorFit:
    """Fit k factors, and rotate them.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows.
    k
        The number of factors, from 0.
    method
        "mdfa", "ml", "minres", "principal_axis" or "ppca". Minres and principal axes need more
        rows than features.
    rotation
        "oblimin", "varimax", "quartimax", "promax", "geomin", "bifactor", "target" or None.
    standardize
        Whether to fit the correlations. Only ML gives the same answer either way.
    random_seed
        Seeds the rotation's restarts.
    **options
        The rotation's `normalize`, `oblique`, `gamma`, `delta`, `power`, `target` and `restarts`.

    Examples
    --------
    >>> from spikefactor.datasets import harman
    >>> round(fit_factors(harman(), 4).loss, 6)
    0.42179
    """
    sample = as_sample(data)
    fit = untested_fit(sample, k, method, standardize, rotation, random_seed, **options)
    if notes := wandering_notes(sample):
        fit = replace(fit, notes=(*fit.notes, *notes))
    return with_scalings([fit], sample)[0]


def untested_fit(
    sample: Sample,
    k: int,
    method: str = "mdfa",
    standardize: bool = True,
    rotation: str | None = None,
    random_seed: Seed = DEFAULT_SEED,
    **options: Unpack[RotationOptions],
) -> FactorFit:
    """Fit as `fit_factors` does, without the pass over the rows that `with_scalings` makes."""
    look_up(ESTIMATORS, method, "method")
    estimator, k = estimator_named(method), whole_number("k", k, 0)
    require(method, sample, estimator.needs)
    require_identified(sample, k, method)
    options = _for_features_kept(options, sample.notes)
    settings = rotation_settings(rotation, options, sample.features, k)
    root, factors = root_of(sample, standardize=standardize), _names(settings, k)
    with blas_threads_for(root.size):
        solution = estimator(root, k)
        rotated = _rotated(solution, method, rotation, settings, random_seed)
        is_discrepancy = estimator.is_likelihood and not is_wide(sample)
        loss = solution.loss - (_saturated_loss(root) if is_discrepancy else 0)
    arrays = {
        **factor_arrays(rotated),
        "uniquenesses": (("feature",), solution.uniquenesses),
        "psi2": (("feature",), solution.psi2),
        "mean": (("feature",), sample.mean),
        "scale": (("feature",), scale_of(sample, standardize=standardize)),
        "root": (("component", "feature"), root),
    }
    notes = [*sample.notes, *estimation_notes(root, solution, sample.features)]
    fit = FactorFit(
        **labelled(arrays, sample.features, factors),
        method=method,
        standardize=bool(standardize),
        rotation=rotation,
        rotation_settings=settings,
        estimator=sample.estimator,
        transform=sample.transform,
        answers=answers_of(sample),
        n_obs=sample.n_obs,
        dof=float(sample.dof),
        takes_raw_rows=not is_recoded(sample),
        codebook=() if sample.rows is None else table_of(sample).codebook,
        pivots=pivots_of(sample),
        has_means=sample.rows is not None
        or sample.estimator != "pearson"
        or bool(sample.mean.any()),
        loss=float(loss),
        converged=bool(solution.converged),
        notes=renew_notes(notes, root, rotated, solution.uniquenesses, sample.dof, factors),
    )
    return _signed_by_key(fit, options)


def with_scalings(fits: Sequence[FactorFit], sample: Sample) -> list[FactorFit]:
    """Return a sample's fits with their tests' scalings, where no test is valid without them.

    One pass over the rows serves all the fits.
    """
    if needs_rows(sample):
        scalings = row_scalings(fits, sample)
    elif missing_treatment(sample) == "shrink":
        scalings = [(kept := noise_kept(sample, fit.k), 1.0, kept) for fit in fits]
    else:
        return list(fits)
    return [replace(fit, scalings=each) for fit, each in zip(fits, scalings, strict=True)]


def rotate(
    fit: FactorFit,
    rotation: str | None = "oblimin",
    *,
    random_seed: Seed = DEFAULT_SEED,
    **options: Unpack[RotationOptions],
) -> FactorFit:
    """Return the same fit under another rotation. The options are those of `fit_factors`.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> fit = fit_factors(holzinger_swineford().iloc[:, :9], 2)
    >>> rotate(fit, "target", target={"spatial": "t0[1-4]*", "verbal": "t0[5-9]*"}).factors
    ('spatial', 'verbal')
    """
    require_fit(fit)
    options = _for_features_kept(options, fit.notes)
    settings = rotation_settings(rotation, options, fit.features, fit.k)
    root, solution, factors = fit.root.values, fit.solution, _names(settings, fit.k)
    with blas_threads_for(solution.loadings.size):
        rotated = _rotated(solution, fit.method, rotation, settings, random_seed)
    fit = replace(
        fit,
        **labelled(factor_arrays(rotated), fit.features, factors),
        rotation=rotation,
        rotation_settings=settings,
        notes=renew_notes(fit.notes, root, rotated, solution.uniquenesses, fit.dof, factors),
    )
    return _signed_by_key(fit, options)


def largest_k(sample: Sample, method: str = "mdfa") -> int:
    """Return the most factors that the method can fit to this sample.

    Examples
    --------
    >>> from spikefactor.datasets import harman
    >>> largest_k(harman())
    17
    """
    p = sample.n_features
    identified = p if estimator_named(method).equal_noise else largest_identified_k(p)
    # As many factors as S has dimensions leave no noise, which is right only if the data have none.
    is_noiseless = sample.max_rank < min(sample.dof, p) / 2
    return min(sample.max_rank - (not is_noiseless), identified)


def require_identified(sample: Sample, k: int, method: str = "mdfa") -> None:
    """Refuse more factors than `largest_k`."""
    if k > (largest := largest_k(sample, method)):
        raise DataError(
            f"k = {k} is not identified by {sample.n_features:,} features in {sample.n_obs:,} "
            f"rows. The largest k that is identified is {largest}: use that or fewer."
        )


def _names(settings: dict[str, Any], k: int) -> list[str]:
    return settings["target"]["factor"].values.tolist() if "target" in settings else factor_names(k)


def _for_features_kept(options: RotationOptions, notes: Sequence[Note]) -> RotationOptions:
    key = options.get("target")
    return (
        {**options, "target": without_left_out(key, notes)} if isinstance(key, Mapping) else options
    )


def _signed_by_key(fit: FactorFit, options: RotationOptions) -> FactorFit:
    """Take the factors' signs from a key, since its zeros alone leave them open."""
    key = options.get("target")
    return fit.align_to(key) if isinstance(key, Mapping) else fit


def _rotated(
    solution: Solution, method: str, rotation: str | None, settings: dict[str, Any], seed: Seed
) -> Rotated:
    if rotation is None:
        return rotate_loadings(estimator_named(method).unrotated(*solution[:2]), None)
    rule = ROTATIONS[rotation].with_settings(settings)
    axes = canonical_axes(solution.loadings)
    strengths = column_squares(axes)
    used = int(np.count_nonzero(strengths > EMPTY * strengths.max(initial=0)))
    if used == len(strengths) or rule.target is not None:
        return rotate_loadings(axes, rule, random_seed=seed)
    # An oblique rotation would fill an empty factor with a near copy of another.
    pattern, correlation = axes, np.eye(len(strengths))
    rotated = rotate_loadings(axes[:, :used], rule, random_seed=seed)
    pattern[:, :used], correlation[:used, :used] = rotated[:2]
    return Rotated(pattern, correlation, rotated.converged)


def _saturated_loss(root: Array) -> float:
    """Return log|S| + p, the least that log|Σ| + tr Σ⁻¹S can be, or zero if S is singular."""
    rows, p = root.shape
    if rows != p:
        return 0.0
    # A Cholesky root, the usual kind, shows its determinant on its diagonal.
    if root.diagonal().all() and not np.tril(root, -1).any():
        return 2 * np.log(np.abs(root.diagonal())).sum() + p
    logdet = np.linalg.slogdet(root).logabsdet
    return 2 * logdet + p if np.isfinite(logdet) else 0.0
