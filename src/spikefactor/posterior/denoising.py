"""Take the effect of noise out of an oblique rotation of many features.

Noise in the loadings makes the factors look less correlated, by an amount that more features do not
lessen: with 200 rows and ten factors, 0.3 becomes 0.14 in a draw. The draws vary about their mean
M as M does about the truth. So the criterion is averaged over M ± tE, with E a draw's deviation,
and extrapolated to the t² < 0 at which no noise is left (Cook and Stefanski 1994). For a quartic
criterion, such as oblimin, that average is quadratic in t², and the extrapolation is exact.
"""

import numpy as np
from scipy.linalg import eigvalsh

from spikefactor.factor.rotation.optimizer import descend, unit_variance
from spikefactor.factor.rotation.rotations import Rotated, Rotation
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.draws import rotate_near

# The extrapolation needs this many features. A longer step than the second number is no bias, but
# an undetermined rotation.
MANY_FEATURES, LONGEST_STEP = 100, 0.2
# A factor whose loadings vary by more than this share of their squares is surplus, and has no axis.
MOST_NOISE = 0.5


def denoised_axes(draws: Array, centre: Rotated, rule: Rotation | None) -> Array | None:
    """Return the pseudo-inverse of the pattern that the criterion would give without noise.

    The `centre` is the mean of these draws after their rotation. None says that the criterion
    should rotate each draw, as where its axes vary more between the draws than noise biases them.
    """
    count, p, k = draws.shape
    if not (rule and rule.oblique and p > MANY_FEATURES and count > 1 and k > 1):
        return None
    mean = centre.orthogonal()
    deviations = draws @ np.linalg.inv(np.linalg.pinv(mean) @ draws) - mean
    noise = (deviations.mT @ deviations).mean(axis=0)
    if eigvalsh(noise, mean.T @ mean)[-1] > MOST_NOISE:
        return None
    both = np.concatenate([deviations, -deviations])
    tables = np.concatenate([mean[None], mean + both, mean + 2**0.5 * both])
    # Lagrange's weights at t² = 0, 1 and 2. The mean of few draws keeps some of their noise.
    back = (count + 1) / (count - 1)
    weights = np.array([(back + 1) * (back + 2) / 2, -back * (back + 2), back * (back + 1) / 2])
    counts = np.array([1, len(both), len(both)])
    weights = np.repeat(weights / counts, counts)
    if rule.normalize:
        tables /= np.linalg.norm(mean, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    criterion, places = rule.criterion(tables, rule), np.arange(len(tables))

    def denoised(_: np.ndarray, transform: Array) -> tuple[Array, Array, Array]:
        value, gradient, curvature = criterion(places, transform.repeat(len(tables), axis=0))
        return (weights @ value)[None], np.tensordot(weights, gradient, 1)[None], curvature[:1]

    root = np.linalg.cholesky(centre.factor_correlation)
    found = descend(denoised, places[:1], np.linalg.inv(root)[None], oblique=True, rough=True)
    step = root @ found.transforms[0]
    bias = np.abs(step / step.diagonal() - np.eye(k)).max()
    own_steps = np.linalg.pinv(centre.loadings) @ rotate_near(draws, rule, centre).loadings
    spread = (own_steps.std(axis=0) * (1 - np.eye(k))).max()
    is_worthwhile = found.converged[0] and spread < bias < LONGEST_STEP
    return np.linalg.pinv(centre.loadings @ step) if is_worthwhile else None


def on_axes(draws: Array, axes: Array) -> Rotated:
    """Rotate each draw so that its regression on the denoised pattern is diagonal.

    A regression is not biased by noise in what it explains, as the criterion would be.
    """
    regressions = (axes.astype(draws.dtype) @ draws).astype(float)
    transforms, correlation = unit_variance(np.linalg.inv(regressions))
    return Rotated(draws @ transforms.astype(draws.dtype), correlation)
