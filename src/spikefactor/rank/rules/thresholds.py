"""Rules that hold each eigenvalue against a threshold in closed form."""

import math

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.random_matrix import edge_location, marchenko_pastur_median, noise_edge
from spikefactor.rank.rules.choice import (
    Choice,
    Options,
    first_failure,
    positive_spectrum,
    tail_sums,
)
from spikefactor.sample import Sample

# Kritchman and Nadler's level, and its Tracy-Widom quantile by the tail formula that they use.
EDGE_LEVEL = 0.005
EDGE_QUANTILE = (-1.5 * math.log(4 * math.sqrt(math.pi) * EDGE_LEVEL)) ** (2 / 3)
# The noise variance settles within a few steps, and matters to no more digits than these.
NOISE_STEPS, NOISE_TOLERANCE = 30, 1e-5


def empirical_kaiser(sample: Sample, options: Options) -> Choice:
    """Apply the empirical Kaiser criterion (Braeken and van Assen 2017) to the correlations.

    The threshold of ℓ_j is max{1, (1 + √(p/N))² (p − Σ_{i<j} ℓ_i)/(p − j + 1)}.
    """
    values, p = sample.eigenvalues(standardize=True), sample.n_features
    k = np.arange(options.limit(len(values) - 1) + 1)
    edge = noise_edge(p / (sample.dof + 1))
    return first_failure(values, np.maximum(1, edge * tail_sums(values)[k] / (p - k)))


def gavish_donoho(sample: Sample, options: Options) -> Choice:
    """Apply the optimal hard threshold for an unknown noise level (Gavish and Donoho 2014).

    With β ≤ 1 the ratio of the matrix's sides and μ the Marchenko-Pastur median, the threshold
    of a singular value is their median times √(λ²/μ), where

        λ² = 2(β + 1) + 8β/(β + 1 + √(β² + 14β + 1)).
    """
    values = positive_spectrum(sample, standardize=False)
    beta = min(sample.n_features / sample.dof, sample.dof / sample.n_features)
    optimum = 2 * (beta + 1) + 8 * beta / (beta + 1 + math.sqrt(beta**2 + 14 * beta + 1))
    median = np.sqrt(values[[(len(values) - 1) // 2, len(values) // 2]]).mean()
    threshold = median**2 * optimum / marchenko_pastur_median(beta)
    return first_failure(values, np.full(options.limit(len(values) - 1) + 1, threshold))


def kritchman_nadler(sample: Sample, options: Options) -> Choice:
    """Test each eigenvalue in turn against a Tracy-Widom quantile (Kritchman and Nadler 2008).

    ℓ_j is a spike if it exceeds σ²_j (μ + sσ), where μ and σ are those of p − j features, and
    σ²_j is the noise variance given j spikes.
    """
    values = positive_spectrum(sample, standardize=False)
    p, dof = sample.n_features, sample.dof
    if len(values) == 1:
        return first_failure(values, values)
    thresholds = []
    for j in range(1, options.limit(len(values) - 2) + 2):
        centre, scale = edge_location(dof, p - j)
        thresholds.append(_noise_variance(values, j, p, dof) * (centre + EDGE_QUANTILE * scale))
        if values[j - 1] <= thresholds[-1]:
            break
    return first_failure(values, np.array(thresholds))


def _noise_variance(values: Array, k: int, p: int, dof: float) -> float:
    """Solve (p − k)σ² = Σ_{i>k} ℓ_i + Σ_{i≤k} (ℓ_i − ρ_i), with ρ_i the spike behind ℓ_i.

    ρ_i is the larger root of ρ² − ρ(ℓ_i + σ² − σ²(p − k)/n) + ℓ_i σ².
    """
    spikes, rest = values[:k], values[k:].sum()
    noise = rest / (p - k) / (1 - k / max(dof, len(values)))
    for _ in range(NOISE_STEPS):
        middle = spikes + noise * (1 - (p - k) / dof)
        discriminant = middle**2 - 4 * spikes * noise
        if discriminant[-1] < 0 or middle[-1] < 0:
            break
        updated = (rest + (spikes - (middle + np.sqrt(discriminant)) / 2).sum()) / (p - k)
        if abs(updated - noise) < NOISE_TOLERANCE * noise:
            break
        noise = updated
    return float(noise)
