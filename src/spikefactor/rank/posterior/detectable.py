"""The first stage: the evidence for each number m of dimensions that can be told from noise."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from spikefactor.errors import DataError
from spikefactor.numerics.arrays import Array
from spikefactor.rank.posterior.lone_rows import lone_rows, uncounted_note
from spikefactor.rank.posterior.marginal_likelihood import Evidence, SpikedModel
from spikefactor.rank.posterior.noise import Noise, UnequalNoise
from spikefactor.rank.wishart_scatter import wishart_scatter
from spikefactor.sample import Sample

# Spikes start at this many times the detection limit. A weaker one cannot be told from none.
FLOOR = 1.7
# Each further dimension is this much less likely, and a half-normal tail of this sd keeps a long
# run of faint dimensions from standing in for misfit.
ODDS = 0.75
COUNT_SD = 7.0
# Pure noise has this many times the prior that the rest of the series would give it.
NOISE_ODDS = 2.5
# A count whose log posterior is this far below the best ends the search in its direction.
NEGLIGIBLE = 6.5


class Detection:
    """The evidence for the counts that have been visited, in `found`, on a prepared sample."""

    def __init__(self, sample: Sample, equal_noise: bool, without: Sequence[int] = ()) -> None:
        scatter = wishart_scatter(sample, standardize=not equal_noise, without=without)
        kind = Noise if equal_noise else UnequalNoise
        self.noise = kind(scatter.root, scatter.n, scatter.padding, sample.max_rank)
        self.notes, self.row_weights = scatter.notes, scatter.row_weights
        self.found: dict[int, Evidence] = {}
        model = SpikedModel(self.noise, FLOOR)
        self._starts, self._evidence = model.starts, cache(model.evidence)

    def log_posterior(self, prior: float | ArrayLike | None = None) -> Array:
        """Return log P(m) up to a constant, from m = 0 to the largest count visited."""
        usual, log_prior = (log_prior_of(each, self.noise.largest_k) for each in (None, prior))
        self._explore(log_prior)
        counts = sorted(self.found)
        visited = _without_dips(usual[counts] + [self.found[m].log_evidence for m in counts])
        heights = np.full(counts[-1] + 1, -np.inf)
        heights[counts] = visited + (log_prior - usual)[counts]
        return heights

    def _explore(self, log_prior: Array) -> None:
        """Climb from each plausible start, then visit the neighbours until they are negligible."""
        allowed = np.flatnonzero(np.isfinite(log_prior)).tolist()

        def height(place: int) -> float:
            if not 0 <= place < len(allowed):
                return -np.inf
            return self._evidence(allowed[place]).log_evidence + log_prior[allowed[place]]

        starts = np.searchsorted(allowed, self._starts).clip(max=len(allowed) - 1).tolist()
        least = max(map(height, starts)) - NEGLIGIBLE
        for best in (start for start in starts if height(start) > least):
            stride = best // 6
            while stride > 1:
                step = max(best, best + stride, best - stride, key=height)
                best, stride = step, stride // 2 if step == best else stride
            for direction in (1, -1):
                place = best
                while 0 <= place < len(allowed):
                    self.found[allowed[place]] = self._evidence(allowed[place])
                    if height(place) <= height(best) - NEGLIGIBLE:
                        break
                    best, place = max(best, place, key=height), place + direction


def detect(sample: Sample, *, equal_noise: bool) -> Detection:
    """Count the dimensions, and count again without any rows that hold one alone or in pairs."""
    detection = Detection(sample, equal_noise)
    m = int(detection.log_posterior().argmax())
    if not m or detection.row_weights is None:
        return detection
    noise, whitened = detection.noise, detection.found[m].whitened
    weights = (
        noise.directions(whitened, m)
        * np.sqrt(noise.variances * np.exp(-whitened.log_noise))[:, None]
    )
    if not (lone := lone_rows(sample, weights, detection.row_weights)):
        return detection
    del detection, noise, whitened  # The second count needs the memory of the first.
    detection = Detection(sample, equal_noise, lone)
    detection.notes += (uncounted_note(sample, lone),)
    return detection


def _without_dips(heights: Array) -> Array:
    """Fill each valley up to the lower of its sides, which leaves a single peak as it is.

    Faint dimensions of similar strength enter the model together, so the evidence dips between
    them. Which ones tie is an accident of the sample, and no reason to rule out a count.
    """
    return np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])


def log_prior_of(prior: float | ArrayLike | None, largest_k: int) -> Array:
    """Return the log prior of each count from 0 to the largest, up to a constant."""
    counts = np.arange(largest_k + 1)
    weights = np.asarray(ODDS if prior is None else prior)
    is_valid = weights.dtype.kind in "iuf" and weights.ndim <= 1 and np.isfinite(weights).all()
    if not (is_valid and (weights >= 0).all() and weights.ravel()[: len(counts)].any()):
        raise DataError(
            f"prior must be a positive number, the odds of each further dimension, or weights for "
            f"k = 0, 1, 2 and so on, with some weight on a k up to {largest_k}. It is {prior!r}."
        )
    if weights.ndim == 0:
        tail = (counts / COUNT_SD) ** 2 / 2
        return counts * np.log(weights) - tail + (counts == 0) * np.log(NOISE_ODDS)
    with np.errstate(divide="ignore"):
        return np.log(np.pad(weights, (0, len(counts)))[: len(counts)])
