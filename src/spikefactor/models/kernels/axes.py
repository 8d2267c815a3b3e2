"""Coordinates for the loadings that fix the rotation in a fit's own axes.

    Λ = W Q [T; B M]

W is diagonal and roughly whitens the noise. Q = I − UVᵀ is a product of k Householder reflections
whose first columns are the principal axes of W⁻¹Λ̂. T is k x k and lower triangular with a positive
diagonal, which removes the rotation. Every Λ has a rotation of this form, and the Jacobian holds
Π_j T_jj^(k−j), so a rotation-invariant prior gives the unconstrained posterior of ΛΛᵀ whatever
the axes are. They affect only the speed of sampling.

The error in a strong factor's direction grows with its length, which makes a funnel when p > n.
M = I + diag(a)(T̂⁻¹T − I) takes that out, with a_j near one for a strong factor and zero for one
that is lost in the noise. The coordinates are the entries of T − T̂ and B, in units of about
their standard errors.
"""

import math
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled
from spikefactor.numerics.random_matrix import noise_edge

# Where a uniqueness is below this share of the variance, the factors' own error sets the spread.
SMALLEST_NOISE_SHARE = 0.1
# A positive parameter is its unit times softplus(x)², and starts at x = START. So it moves like
# its square root near the fit, and like its logarithm only close to zero.
START = 4.0


class Axes(NamedTuple):
    """The constants W, U, V, diag T̂, a and 1/√n."""

    noise_scale: Array
    reflection_left: Array
    reflection_right: Array
    lengths: Array
    coupling: Array
    step: float


def axes_of(loadings: Array, uniquenesses: Array, dof: float, *, coupled: bool) -> Axes:
    """Return the axes of an orthogonal fit. Unless `coupled`, a = 0."""
    p, k = loadings.shape
    variances = uniquenesses + (loadings**2).sum(axis=1)
    noise_scale = np.sqrt(np.maximum(uniquenesses, SMALLEST_NOISE_SHARE * variances))
    directions, lengths, _ = np.linalg.svd(loadings / noise_scale[:, None], full_matrices=False)
    left, right = np.zeros((p, k)), np.zeros((p, k))
    for j in range(k):
        mirror = directions[:, j] - right @ (left.T @ directions[:, j])
        mirror[j] += math.copysign(1, mirror[j])
        right[:, j] = mirror * math.sqrt(2 / (mirror @ mirror))
        left[:, j] = right[:, j] - left @ (right.T @ right[:, j])
    step = 1 / math.sqrt(dof)
    lengths = np.maximum(lengths, step)
    # Noise alone gives squared lengths up to its edge, less one.
    coupling = np.clip(1 - 2 * (noise_edge(p / dof) - 1) / lengths**2, 0, None) * coupled
    return Axes(noise_scale, left, right, lengths, coupling, step)


def coordinate_count(p: int, k: int) -> int:
    """Return the number of free loadings once the rotation is fixed."""
    return p * k - k * (k - 1) // 2


def log_volume(axes: Axes) -> float:
    """Return the constant that `unfold` leaves out of the Jacobian, with the volume of O(k)."""
    p, k = axes.reflection_left.shape
    spheres = (math.log(2 * math.pi ** (j / 2)) - math.lgamma(j / 2) for j in range(1, k + 1))
    units = [_row_unit(length, axes.step) for length in axes.lengths]
    steps = (p - k) * k * math.log(axes.step) + np.arange(1, k + 1) @ np.log(units)
    return sum(spheres) + steps + k * np.log(axes.noise_scale).sum()


@compiled
def softplus(x: float) -> tuple[float, float]:
    """Return log(1 + eˣ) and its slope. Unlike eˣ it puts no steep wall in the sampler's way."""
    value = max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    return value, math.exp(x - value)


@compiled
def positives(
    points: Array, units: Array, shapes: Array, rates: Array
) -> tuple[Array, Array, Array, Array]:
    """Return positive parameters, their slopes, and their gamma priors with the gradient."""
    values, slopes = np.empty(len(points)), np.empty(len(points))
    priors, gradient = np.empty(len(points)), np.empty(len(points))
    for at in range(len(points)):
        j, (root, rise) = at % len(units), softplus(points[at])
        values[at], slopes[at] = units[j] * root * root, 2 * units[j] * root * rise
        scaled = rates[j] * values[at]
        priors[at] = shapes[j] * math.log(scaled) - scaled - math.lgamma(shapes[j])
        priors[at] += math.log(2 * rise / root)
        gradient[at] = (2 * (shapes[j] - scaled) - 1) * rise / root + 1 - rise
    return values, slopes, priors, gradient


@compiled
def _row_unit(length: float, step: float) -> float:
    """Return the unit of a row of T, whose error grows with its factor's length."""
    return step * (1 + length / 2)


@compiled
def _blocks(
    coordinates: Array, p: int, lengths: Array, coupling: Array, step: float
) -> tuple[Array, Array, Array, Array]:
    """Return T, the slopes of its diagonal, B below k rows of zeros, and M."""
    k = len(lengths)
    triangle, mixing = np.full((k, k), 0.0), np.full((k, k), 0.0)
    slopes, tail = np.empty(k), np.full((p, k), 0.0)
    at = 0
    for j in range(p):
        for a in range(min(j + 1, k)):
            if j >= k:
                tail[j, a] = step * coordinates[at]
            else:
                entry, unit = coordinates[at], _row_unit(lengths[j], step)
                if a == j:
                    entry, slopes[j] = softplus(lengths[j] / unit + entry)
                triangle[j, a] = unit * entry
                mixing[j, a] = coupling[j] * (triangle[j, a] / lengths[j] - (a == j)) + (a == j)
            at += 1
    return triangle, slopes, tail, mixing


@compiled
def unfold(
    coordinates: Array,
    noise_scale: Array,
    left: Array,
    right: Array,
    lengths: Array,
    coupling: Array,
    step: float,
) -> tuple[Array, float]:
    """Return Λ and the logarithm of the Jacobian, less `log_volume`."""
    p, k = left.shape
    triangle, slopes, tail, mixing = _blocks(coordinates, p, lengths, coupling, step)
    loadings = np.dot(tail, mixing)
    log_jacobian = 0.0
    for j in range(k):
        log_jacobian += (k - 1 - j) * math.log(triangle[j, j]) + math.log(slopes[j])
        log_jacobian += (p - k) * math.log(mixing[j, j])
        for a in range(k):
            loadings[j, a] = triangle[j, a]
    reflected = np.dot(left, np.dot(right.T, loadings))
    for j in range(p):
        for a in range(k):
            loadings[j, a] = noise_scale[j] * (loadings[j, a] - reflected[j, a])
    return loadings, log_jacobian


@compiled
def pull_back(
    by_loadings: Array,
    by_jacobian: float,
    coordinates: Array,
    noise_scale: Array,
    left: Array,
    right: Array,
    lengths: Array,
    coupling: Array,
    step: float,
) -> Array:
    """Turn a gradient by the two results of `unfold` into the gradient by the coordinates."""
    p, k = left.shape
    triangle, slopes, tail, mixing = _blocks(coordinates, p, lengths, coupling, step)
    inner = np.empty((p, k))
    for j in range(p):
        for a in range(k):
            inner[j, a] = noise_scale[j] * by_loadings[j, a]
    reflected = np.dot(right, np.dot(left.T, inner))
    for j in range(p):
        for a in range(k):
            inner[j, a] -= reflected[j, a]
    by_mixing = np.dot(tail.T, inner)
    gradient = np.empty(len(coordinates))
    at = 0
    for j in range(p):
        for a in range(min(j + 1, k)):
            if j >= k:
                total, unit = 0.0, step
                for b in range(a + 1):
                    total += inner[j, b] * mixing[a, b]
            else:
                total = inner[j, a] + by_mixing[j, a] * coupling[j] / lengths[j]
                unit = _row_unit(lengths[j], step)
            if a == j:
                logs = (k - 1 - j) / triangle[j, j]
                logs += (p - k) * coupling[j] / (lengths[j] * mixing[j, j])
                total = (total + by_jacobian * logs) * slopes[j]
                total += by_jacobian * (1 - slopes[j]) / unit
            gradient[at] = unit * total
            at += 1
    return gradient
