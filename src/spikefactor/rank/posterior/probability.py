"""The posterior over the number of dimensions. docs/choosing-k.md sets out the model."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from spikefactor.arguments import interval_level
from spikefactor.errors import DataError
from spikefactor.notes import Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.rank.posterior.detectable import detect, log_prior_of
from spikefactor.rank.posterior.keeping import joint_distribution
from spikefactor.rank.posterior.level_measures import measure
from spikefactor.rank.posterior.marginal_likelihood import Evidence
from spikefactor.rank.posterior.noise import Noise
from spikefactor.results import Result, Section, chance_text
from spikefactor.sample import Data, as_sample

# The sensitivity check multiplies the odds of each further dimension, or of there being minor ones.
OTHER_PRIORS = {
    "as given": (1.0, 1.0),
    "fewer dimensions": (1 / 3, 1.0),
    "more dimensions": (3.0, 1.0),
    "minor ones rare": (1.0, 0.1),
    "minor ones common": (1.0, 10.0),
}
SMALLEST_SHOWN = 0.005


@dataclass(frozen=True, eq=False, repr=False)
class RankPosterior(Result):
    """How many dimensions the data have, and how sure that is.

    Attributes
    ----------
    k, probability
        The most probable number of dimensions worth keeping, and P(k) over `k` from 0. In clean
        data that is all that are detectable. Otherwise it is the number of scales that the
        features form, or of axes that carry over to new rows.
    k_detectable, probability_detectable
        The same for all dimensions that can be told from noise, minor ones included. It is
        never below `k`.
    strength
        Each detectable dimension's variance in units of the noise, over `spike`, with its
        interval in the coordinates `lower` and `upper`.
    sensitivity
        `k`, its `probability` and `k_detectable` under other priors, over `prior`.
    misfit
        The root mean square correlation that the detectable dimensions leave, beyond chance.
    at_limit
        Whether `k_detectable` is the largest count that the features and the rows identify.
    notes
        What was done to the data.
    """

    k: int
    k_detectable: int
    probability: xr.DataArray
    probability_detectable: xr.DataArray
    strength: xr.DataArray
    sensitivity: xr.Dataset
    misfit: float
    at_limit: bool
    notes: tuple[Note, ...]

    def credible_set(self, prob: float = 0.9, *, detectable: bool = False) -> list[int]:
        """Return the fewest values of k that together have at least this probability."""
        if not 0 < prob <= 1:
            raise DataError(f"prob must be above 0 and at most 1, not {prob!r}.")
        chances = (self.probability_detectable if detectable else self.probability).values
        return sorted(smallest_set(chances, prob).tolist())

    def to_pandas(self) -> pd.DataFrame:
        """Return both probabilities for each k."""
        both = {name: getattr(self, name) for name in ("probability", "probability_detectable")}
        return xr.Dataset(both).to_dataframe()

    def table(self, *, smallest: float = SMALLEST_SHOWN) -> pd.DataFrame:
        """Return P(k) and P(k detectable) for each k at which either reaches `smallest`."""
        table = self.to_pandas().set_axis(["P(k)", "P(k detectable)"], axis=1)
        return table[table.max(axis=1) >= smallest]

    def sections(self) -> list[Section]:
        """Return the answer, its probabilities, and how far it depends on the prior."""
        lines = [f"Worth keeping: {self._claim(self.k, detectable=False)}"]
        lines.append(f"Detectable: {self._claim(self.k_detectable, detectable=True)}")
        others = self.sensitivity["k"].to_series()
        changed = [f"{k} with {prior}" for prior, k in others.items() if k != self.k]
        lines.append(
            f"Other priors change k: {', '.join(changed)}."
            if changed
            else "k stays the same under priors that favour fewer, more or minor dimensions."
        )
        if self.at_limit:
            lines.append(
                "So few features or rows cannot identify more dimensions, if there are any."
            )
        return [*lines, self.table(), *self.notes]

    def _claim(self, k: int, *, detectable: bool) -> str:
        chance = float((self.probability_detectable if detectable else self.probability)[k])
        members = ", ".join(map(str, self.credible_set(detectable=detectable)))
        figure = chance_text(chance)
        return f"k = {k}, with probability {figure} (90% credible set: {members})."


def smallest_set(chances: Array, prob: float) -> np.ndarray:
    """Return the positions of the fewest chances that together reach `prob`."""
    order = np.argsort(-chances, kind="stable")
    before = np.cumsum(chances[order]) - chances[order]
    return order[(before < prob) & (chances[order] > 0)]


def rank_posterior(
    data: Data,
    *,
    equal_noise: bool = False,
    prior: float | ArrayLike | None = None,
    ci_prob: float | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> RankPosterior:
    """Return the posterior over the number of dimensions, with no MCMC.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows.
    equal_noise
        Assume one noise variance for all features, as PCA does. The answer then depends on the
        features' units.
    prior
        The prior on the number of detectable dimensions: the odds of each further one, or weights
        for k = 0, 1, 2 and so on.
    ci_prob
        The level of the strengths' intervals. By default ArviZ's.
    random_seed
        Has no effect, since nothing here is random. It lets studies call all methods alike.

    Examples
    --------
    >>> import spikefactor as sf
    >>> rank = sf.rank_posterior(sf.datasets.holzinger_swineford())
    >>> rank.k in rank.credible_set(0.9), rank.k <= rank.k_detectable
    (True, True)
    """
    sample, level = as_sample(data).prepared(), interval_level(ci_prob)
    with blas_threads_for(min(sample.n_obs, sample.n_features) * sample.n_features):
        detection = detect(sample, equal_noise=equal_noise)
        measures = measure(sample, detection)
        log_posterior = detection.log_posterior(prior)
    noise, found = detection.noise, detection.found
    allowed = np.isfinite(log_prior_of(prior, noise.largest_k)[: len(log_posterior)])

    answers = {}
    for name, (further, minor) in OTHER_PRIORS.items():
        lift, keeping = joint_distribution(measures, allowed, minor_odds=minor)
        tilt = np.arange(len(allowed)) * np.log(further)
        answers[name] = _marginals(log_posterior + lift + tilt, keeping)
    kept, detectable = answers["as given"]
    k, m = _modes(kept, detectable)
    counts = {"k": np.arange(len(kept))}
    sensitivity = {
        "k": [_modes(*each)[0] for each in answers.values()],
        "probability": [each.max() for each, _ in answers.values()],
        "k_detectable": [_modes(*each)[1] for each in answers.values()],
    }
    return RankPosterior(
        k=k,
        k_detectable=m,
        probability=xr.DataArray(kept, counts, name="probability"),
        probability_detectable=xr.DataArray(detectable, counts, name="probability_detectable"),
        strength=_strength(noise, found[m], level),
        sensitivity=xr.Dataset(
            {name: ("prior", values) for name, values in sensitivity.items()},
            {"prior": list(answers)},
        ),
        misfit=float(np.sqrt(max(1 / found[m].dof - 1 / noise.dof, 0))),
        at_limit=m == noise.largest_k,
        notes=(*sample.notes, *detection.notes),
    )


def _marginals(log_posterior: Array, keeping: Array) -> tuple[Array, Array]:
    """Return P(k) and P(m), from log P(m) up to a constant and P(k | m) with m in rows."""
    detectable = np.exp(log_posterior - log_posterior.max())
    detectable /= detectable.sum()
    return detectable @ keeping, detectable


def _modes(kept: Array, detectable: Array) -> tuple[int, int]:
    """Return the most probable k, and the most probable m that allows it."""
    k = int(kept.argmax())
    return k, k + int(detectable[k:].argmax())


def _strength(noise: Noise, found: Evidence, level: float) -> xr.DataArray:
    """Return each h with a log-normal interval."""
    centre = found.spikes.typical * noise.unit
    # For p > n the spikes are those of the rows at hand, which vary around the population's.
    spread = np.sqrt(found.spikes.spread**2 + noise.is_wide * 2 / noise.size)
    reach = np.exp(NormalDist().inv_cdf((1 + level) / 2) * spread)
    coords = {
        "spike": np.arange(1, len(centre) + 1),
        "lower": ("spike", centre / reach),
        "upper": ("spike", centre * reach),
    }
    return xr.DataArray(centre, coords, "spike", name="strength", attrs={"ci_prob": level})
