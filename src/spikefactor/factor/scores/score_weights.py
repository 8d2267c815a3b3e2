"""Weights that turn centred rows into factor scores, and the scores of incomplete rows.

With Φ = LLᵀ and C = ΛL, each method scores the uncorrelated factors g. The factors are f = Lg.
U is the diagonal matrix of uniquenesses.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spikefactor.factor.factor_model import FactorModel
from spikefactor.factor.rotation.rotations import Rotated
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.woodbury import ObservedRows

# A zero uniqueness counts as this share of its variance, which gives the limit of the weights.
SMALLEST_UNIQUENESS = 1e-9
# A direction with less than this share of the information of the best one has none.
NO_INFORMATION = 1e-13


class ScoreQuality(NamedTuple):
    """Each score's correlation with its factor under the model, and with the other scores."""

    determinacy: Array
    correlation: Array


def scored_model(fit: FactorModel) -> tuple[Array, Rotated, Array]:
    """Return the root, the factors and the uniquenesses of the values that scores are made from.

    An ordinal item enters as s = E[z | answer], and not as its latent z. With r = var(s), its
    loadings are rΛ, and its uniqueness is ru + r(1 − r)h².
    """
    root, uniquenesses = fit.root.values, fit.uniquenesses.values
    if fit.answers is None or fit.answers.score_root is None:
        return root, fit.rotated, uniquenesses
    kept = column_squares(fit.answers.score_root).clip(max=1)
    return (
        fit.answers.score_root * np.sqrt(column_squares(root)),
        fit.rotated._replace(loadings=kept[:, None] * fit.loadings.values),
        kept * (uniquenesses + (1 - kept) * fit.communalities.values),
    )


def _whitened(root: Array, common: Array, uniquenesses: Array) -> Array:
    """Return U⁻¹C."""
    return common / _positive(root, uniquenesses)[:, None]


def _positive(root: Array, uniquenesses: Array) -> Array:
    return np.maximum(uniquenesses, SMALLEST_UNIQUENESS * column_squares(root))


def _regression(root: Array, common: Array, uniquenesses: Array) -> Array:
    """Return Σ⁻¹C = U⁻¹C(I + CᵀU⁻¹C)⁻¹, the best linear prediction (Thurstone 1935)."""
    whitened = _whitened(root, common, uniquenesses)
    return whitened @ np.linalg.inv(np.eye(common.shape[1]) + common.T @ whitened)


def _bartlett(root: Array, common: Array, uniquenesses: Array) -> Array:
    """Return U⁻¹C(CᵀU⁻¹C)⁻¹, which is unbiased given the factors (Bartlett 1937)."""
    whitened = _whitened(root, common, uniquenesses)
    return whitened @ np.linalg.pinv(common.T @ whitened, NO_INFORMATION, hermitian=True)


def _ten_berge(root: Array, common: Array, uniquenesses: Array) -> Array:
    """Return Z(ZᵀSZ)^(−½), whose scores correlate as the factors do (ten Berge et al. 1999).

    Z is S⁻¹C, or Σ⁻¹C for p > n.
    """
    if len(root) < root.shape[1]:
        raw = _regression(root, common, uniquenesses)
    else:
        raw = np.linalg.pinv(root.T @ root, NO_INFORMATION, hermitian=True) @ common
    values, vectors = np.linalg.eigh((root @ raw).T @ (root @ raw))
    kept = values > NO_INFORMATION * values.max(initial=0)
    return raw @ (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T


WEIGHTS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "regression": _regression,
    "bartlett": _bartlett,
    "ten_berge": _ten_berge,
}


def score_weights(
    root: Array, rotated: Rotated, uniquenesses: Array, method: str = "regression"
) -> Array:
    """Return the p x k matrix W for which a centred row x has the scores xW."""
    cholesky = np.linalg.cholesky(rotated.factor_correlation)
    return WEIGHTS[method](root, rotated.orthogonal(), uniquenesses) @ cholesky.T


def score_quality(fit: FactorModel, method: str = "regression") -> ScoreQuality:
    """Return diag(WᵀΛΦ)/diag(WᵀΣW)^½, and WᵀSW scaled to correlations.

    Ordinal items covary by more than their linear relations to the factors, so S replaces Σ.
    """
    root, rotated, uniquenesses = scored_model(fit)
    weights, tiny = score_weights(root, rotated, uniquenesses, method), np.finfo(float).tiny
    observed = root @ weights
    variances = column_squares(observed)
    if fit.estimator != "polychoric":
        variances = column_squares(rotated.orthogonal().T @ weights) + uniquenesses @ weights**2
    structure = rotated.loadings @ rotated.factor_correlation
    determinacy = (weights * structure).sum(axis=0) / np.sqrt(variances + tiny)
    observed /= np.sqrt(column_squares(observed) + tiny)
    return ScoreQuality(determinacy.clip(max=1), observed.T @ observed)


def score_rows(
    centred: Array, root: Array, rotated: Rotated, uniquenesses: Array, method: str
) -> Array:
    """Score rows. An incomplete one is scored from the features that it has. An empty one is NaN.

    Regression and Bartlett scores use the model of the observed features alone. Ten Berge's
    weights have no such form, and are applied to the model's prediction of the others.
    """
    weights = score_weights(root, rotated, uniquenesses, method)
    scores, missing = centred @ weights, np.isnan(centred)
    partial = missing.any(axis=1)
    if not (partial.any() and scores.size):
        return scores
    common, k = rotated.orthogonal(), weights.shape[1]
    rows, noise = ObservedRows(centred[partial]), _positive(root, uniquenesses)
    information = rows.information(common, noise)[rows.pattern_of]
    information += (method != "bartlett") * np.eye(k)
    known = rows.sizes > 0
    known &= np.linalg.matrix_rank(information, rtol=NO_INFORMATION, hermitian=True) == k
    factors = np.full((len(known), k), np.nan)
    projected = (rows.values @ (common / noise[:, None]))[known, :, None]
    factors[known] = np.linalg.solve(information[known], projected)[..., 0]
    if method == "ten_berge":
        scores[partial] = np.where(missing[partial], factors @ common.T, rows.values) @ weights
    else:
        scores[partial] = factors @ np.linalg.cholesky(rotated.factor_correlation).T
    return scores


def matrix_scores(
    centred: Array, loadings: Array, psi2: Array, dof: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the F and E that minimise ‖X − FΛᵀ − EΨ‖², for any Λ and Ψ.

    Z = [F, E] has 1ᵀZ = 0 and ZᵀZ = nI. Z/√n is the polar factor of X[Λ, Ψ], whose rank is at most
    p. The other directions are free, and are drawn at random, orthogonal to the rest and to 1.
    """
    product = np.hstack([centred @ loadings, centred * np.sqrt(psi2)])
    left, singular, right = np.linalg.svd(product, full_matrices=False)
    rank = min(int((singular > NO_INFORMATION * singular[0]).sum()), len(psi2))
    free = rng.standard_normal((len(centred), len(right) - rank))
    basis, triangle = np.linalg.qr(np.column_stack([np.ones(len(centred)), left[:, :rank], free]))
    scores = np.sqrt(dof) * (basis * np.sign(triangle.diagonal()))[:, 1:] @ right
    return scores[:, : loadings.shape[1]], scores[:, loadings.shape[1] :]
