"""Convergence checks on identified quantities, so that a warning is never about rotation."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from spikefactor.errors import DataError
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.draws import Draws

# The limits that Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) recommend.
LARGEST_RHAT = 1.01
SMALLEST_ESS = 400
# With fewer draws than this, chance alone takes the worst of many R-hats past that limit, in
# inverse proportion. The limit follows, up to the older one of 1.05.
AMPLE_DRAWS = 4000
LENIENT_RHAT = 1.05
# With more quantities than draws, the worst estimate of ESS can fall to this share of the draws
# even if they are independent. The limit follows it, down to this many.
CHANCE_ESS_SHARE, LENIENT_ESS = 0.25, 100
# ΛΛᵀ has too many entries to check for wide data. Its diagonal and this many others are.
MOST_PAIRS = 1100
# Ranking the draws is slow, so it is done only for this many of the worst by each quick measure.
SUSPECTS = 8
BATCHES = 20
# A quantity that varies by less than this share of itself is a constant, such as Φ's diagonal.
ROUNDING = 1e-12


class Health(NamedTuple):
    """The worst R-hat and bulk effective sample size, the divergences, and the limits of both."""

    rhat: float
    ess: float
    divergences: int
    rhat_limit: float
    ess_limit: float = SMALLEST_ESS

    @property
    def mixed(self) -> bool:
        """Whether the chains agree and are long enough."""
        return self.rhat <= self.rhat_limit and self.ess >= self.ess_limit

    @property
    def healthy(self) -> bool:
        """Whether they also never diverged."""
        return self.mixed and not self.divergences

    def advice(self) -> list[Note]:
        """Say what is wrong, if anything, and what to do."""
        slow = (
            f"The chains have not mixed well: R-hat is up to {self.rhat:.4f} and ESS down to "
            f"{self.ess:.0f}, where {self.rhat_limit:.3g} and {self.ess_limit:.0f} are wanted. "
            "Take more draws, or fewer factors."
        )
        divergent = (
            f"{self.divergences} draws diverged, so a corner of the posterior may be missed. "
            "Raise the target acceptance rate, or take fewer factors."
        )
        texts = [slow] * (not self.mixed) + [divergent] * bool(self.divergences)
        return [Note(Kind.NOT_CONVERGED, text) for text in texts]


def health_of(posterior: xr.DataTree) -> Health:
    """Return the checks that `sample_posterior` recorded.

    Examples
    --------
    >>> from spikefactor import datasets, models, sample_posterior
    >>> model = models.factor(datasets.holzinger_swineford().iloc[:, :4], 1)
    >>> health_of(sample_posterior(model)).healthy
    True
    """
    if "rhat" not in posterior.attrs:
        raise DataError("These draws were not checked. Pass aligned_posterior(draws).")
    return Health(**{name: it for name, it in posterior.attrs.items() if name in Health._fields})


def diagnose(draws: Draws, others: list[Array], diverging: np.ndarray) -> Health:
    """Check the uniquenesses, the entries of ΛΛᵀ, and other arrays over chains and draws."""
    shape = diverging.shape
    parts = [draws.uniquenesses, *_common_entries(draws.loadings), *others]
    count = len(draws.df)
    is_crowded = sum(part.size for part in parts) > count**2
    # Chance would then supply the suspects. So half of each chain names them, and half judges them.
    length = shape[1] // 2 if is_crowded else shape[1]
    series = [_suspects(part.reshape(*shape, -1), length) for part in parts if part.size]
    if not any(each.size for each in series):
        return Health(1.0, np.inf, int(diverging.sum()), LARGEST_RHAT)
    worst = np.moveaxis(_suspects(np.concatenate(series, axis=-1), length), -1, 0)
    halves = worst if shape[0] > 1 else worst[..., : shape[1] // 2 * 2].reshape(len(worst), 2, -1)
    return Health(
        float(np.max(array_stats.rhat(halves), initial=1)),
        float(np.min(array_stats.ess(worst[..., -length:]), initial=np.inf)) * shape[1] / length,
        int(diverging.sum()),
        min(1 + (LARGEST_RHAT - 1) * max(AMPLE_DRAWS / count, 1), LENIENT_RHAT),
        min(max(CHANCE_ESS_SHARE * count, LENIENT_ESS) if is_crowded else np.inf, SMALLEST_ESS),
    )


def _common_entries(loadings: Array) -> list[Array]:
    """Return the diagonal of ΛΛᵀ, and the rest of it among a fixed random set of features."""
    p, k = loadings.shape[1:]
    if k == 0:
        return []
    chosen = np.random.default_rng(DEFAULT_SEED).permutation(p)[: int(np.sqrt(2 * MOST_PAIRS))]
    block = loadings[:, chosen]
    entries = (block @ block.mT)[:, *np.tril_indices(len(chosen), -1)]
    return [np.einsum("sjk,sjk->sj", loadings, loadings), entries]


def _suspects(series: Array, length: int) -> Array:
    """Keep the quantities whose means or spreads differ most among half-chains or batches.

    Only the first `length` draws of each chain have a say.
    """
    chains, _, count = series.shape
    gaps = series[:, :length] - series[:, :length].mean(axis=(0, 1))
    scores = []
    for values, batches in ((gaps, (2, BATCHES)), (np.abs(gaps), (2,))):
        flat = values.reshape(-1, count)
        variances = np.einsum("sq,sq->q", flat, flat) / len(flat) - flat.mean(axis=0) ** 2
        for number in batches:
            size = max(length // number, 1)
            means = values[:, : length // size * size].reshape(chains, -1, size, count).mean(axis=2)
            scores.append(means.var(axis=(0, 1)) / variances.clip(np.finfo(float).tiny))
    chosen = np.unique(np.argsort(scores)[:, -SUSPECTS:])
    kept = series[..., chosen]
    return kept[..., np.ptp(kept, axis=(0, 1)) > ROUNDING * np.abs(kept[0, 0])]
