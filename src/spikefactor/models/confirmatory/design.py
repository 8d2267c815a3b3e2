"""Everything that defines a confirmatory model, as arrays: its pattern, its data and its priors."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.factor.key import Key
from spikefactor.models.confirmatory.identification import correlated_factors
from spikefactor.models.confirmatory.items import grouped, items_of, pattern_sample
from spikefactor.models.observation import (
    LIKELIHOODS,
    has_free_mean,
    likelihood_weights,
    reads_rows,
)
from spikefactor.models.priors import NOISE_SHARE, Priors, prior_variances
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample import Data, Sample, root_of, scale_of
from spikefactor.sample.resampling import group_samples
from spikefactor.suitability import require

# The priors, in a feature's standard deviations. A loading is near its direction times this.
LOADING_MEAN, LOADING_SD = 0.5, 1.0
INTERCEPT_SD = 2.0
# A uniqueness is exponential. A prior that vanished at zero would inflate a small one, which a
# factor with three items settles only loosely.
NOISE_SHAPE = 1.0
# Beside the first group's factors, which have mean 0 and variance 1.
FACTOR_MEAN_SD, LOG_FACTOR_SD = 2.0, 0.7
# Every matrix of factor correlations is equally likely.
LKJ_ETA = 1.0
# The prior sd of a difference between two groups, as Muthén and Asparouhov (2013) advise.
TOLERANCE = 0.1


class Level(NamedTuple):
    """What a level of invariance holds equal across the groups, and whether only nearly."""

    equal_loadings: bool
    equal_intercepts: bool
    is_approximate: bool = False


LEVELS = {
    "configural": Level(False, False),
    "metric": Level(True, False),
    "scalar": Level(True, True),
    "approximate": Level(True, True, is_approximate=True),
}


class Design(NamedTuple):
    """A confirmatory model before it is a graph.

    The model's units are (x − `sample.mean`) / `scale`, in which the priors take the features to
    have the standard deviations `sds`. `directions` is ±1 where the pattern has a loading. `parts`
    has each group's sample, or the one sample. `given` still has any rows without a group.
    """

    sample: Sample
    given: Sample
    signs: pd.DataFrame
    directions: Array
    cross_loadings: float
    standardize: bool
    scale: Array
    sds: Array
    likelihood: str
    parts: list[Sample]
    notes: tuple[Note, ...]
    membership: pd.Categorical | None = None
    invariance: str | None = None
    tolerance: float = TOLERANCE

    @property
    def level(self) -> Level:
        """What is equal across groups. One group shares nothing."""
        return LEVELS[self.invariance or "configural"]

    @property
    def listed(self) -> Any:
        """The features and factors of the pattern's loadings."""
        return np.nonzero(self.directions)

    @property
    def crossed(self) -> Any:
        """The features and factors of the other loadings, if those are free."""
        return np.nonzero((self.directions == 0) & (self.cross_loadings > 0))

    @property
    def correlated(self) -> np.ndarray:
        """The positions of the factors that may correlate."""
        return correlated_factors(self.directions)

    @property
    def has_mean(self) -> bool:
        """Whether the features' means are parameters, and not held at the sample's."""
        is_free = reads_rows(self.sample, self.likelihood) and has_free_mean(self.sample)
        return is_free or self.invariance is not None

    def normal_priors(self) -> dict[str, tuple[Any, Any, tuple[str, ...]]]:
        """Return the mean, the sd and the dimensions of each variable with a normal prior."""
        level, sds, apart = self.level, self.sds, self.tolerance / math.sqrt(2)
        listed, crossed = sds[self.listed[0]], sds[self.crossed[0]]
        by_group = ("group",) * (self.invariance is not None and not level.equal_loadings)
        centre = LOADING_MEAN * listed * self.directions[self.listed]
        priors = {"raw_loadings": (centre, LOADING_SD * listed, (*by_group, "loading"))}
        if len(crossed):
            spread = self.cross_loadings * crossed
            priors["raw_cross_loadings"] = 0, spread, (*by_group, "cross_loading")
        if self.has_mean:
            own = ("group",) * (self.invariance is not None and not level.equal_intercepts)
            priors["raw_intercepts"] = 0, INTERCEPT_SD * sds, (*own, "feature")
        if level.equal_loadings:
            priors["raw_log_factor_sd"] = 0, LOG_FACTOR_SD, ("later_group", "factor")
        if level.equal_intercepts:
            priors["raw_factor_mean"] = 0, FACTOR_MEAN_SD, ("later_group", "factor")
        if level.is_approximate:
            priors["raw_loading_shifts"] = 0, apart * listed, ("group", "loading")
            priors["raw_intercept_shifts"] = 0, apart * sds, ("group", "feature")
        return priors

    @property
    def noise_rate(self) -> Array:
        """The rate of each uniqueness's gamma prior."""
        return NOISE_SHAPE / (NOISE_SHARE * self.sds**2)

    def coords(self) -> dict[str, list[Any]]:
        """Return the labels of each dimension."""
        features, factors = self.signs.index, self.signs.columns
        coords = {"feature": list(features), "factor": list(factors), "factor_bis": list(factors)}
        for name, places in (("loading", self.listed), ("cross_loading", self.crossed)):
            if labels := [f"{factors[f]}: {features[j]}" for j, f in zip(*places, strict=True)]:
                coords[name] = labels
        if self.membership is not None:
            groups = self.membership.categories.tolist()
            coords |= {"group": groups, "later_group": groups[1:]}
        return coords

    def require_own(self, data: Data) -> Sample:
        """Return the model's sample, unless `data` are other rows."""
        own, other = self.given, items_of(data, list(self.given.features))
        if other.n_obs != own.n_obs or not np.allclose(other.mean, own.mean):
            raise DataError("data are not the model's own rows. For new ones, call predict.")
        return self.sample

    def row_weights(self) -> Array | float:
        """Return the likelihood's weights, by which each group counts as its own effective rows."""
        sample = self.sample
        if self.membership is None or (sample.weights is None and sample.clusters is None):
            return likelihood_weights(sample)
        weights = np.empty(sample.n_obs)
        for part, members in zip(self.parts, self.members(), strict=True):
            weights[members] = likelihood_weights(part)
        # The parts have no covariates, so each gives up the share that those cost the whole.
        return weights * np.mean(likelihood_weights(sample)) * sample.n_obs / sample.n_weighted

    def members(self) -> list[Any]:
        """Return what selects each group's rows."""
        if self.membership is None:
            return [slice(None)]
        return [self.membership.codes == code for code in range(len(self.parts))]


def design_of(
    data: Data,
    pattern: Key,
    k: int | None,
    *,
    cross_loadings: float,
    groups: Any,
    invariance: str | None,
    tolerance: float,
    standardize: bool,
    likelihood: str,
    priors: Priors,
) -> Design:
    """Check the arguments of `models.factor`, and return the design that they describe."""
    look_up(LIKELIHOODS, likelihood, "likelihood")
    cross_loadings = _prior_sd("cross_loadings", cross_loadings)
    if not _prior_sd("tolerance", tolerance):
        raise DataError('A tolerance of 0 is exact invariance. Pass invariance="scalar".')
    if groups is None and (invariance is not None or tolerance != TOLERANCE):
        raise DataError("Invariance is between groups. Pass groups=, with a label for each row.")
    sample, signs, notes = pattern_sample(data, pattern, k)
    membership, parts, given = None, [sample], sample
    if groups is not None:
        look_up(LEVELS, invariance := invariance or "scalar", "level of invariance")
        sample, membership, more = grouped(sample, data, groups)
        notes, parts = notes + more, group_samples(sample, membership)
    if likelihood == "student":
        require("student_t", sample)
    scale = scale_of(sample, standardize=standardize)
    sds = np.sqrt(prior_variances(priors, (scale_of(sample, standardize=True) / scale) ** 2))
    if priors.loadings:
        raise DataError(
            "A pattern has its own prior on the loadings. For another, build the model on "
            "models.FactorNormal."
        )
    # Given variances ask for priors that owe nothing to the data.
    directions, against = item_directions(signs, parts if priors.variances is None else [])
    return Design(
        sample=sample,
        given=given,
        signs=signs,
        directions=directions,
        cross_loadings=cross_loadings,
        standardize=bool(standardize),
        scale=scale,
        sds=sds,
        likelihood=likelihood,
        parts=parts,
        notes=(*sample.notes, *notes, *against),
        membership=membership,
        invariance=invariance,
        tolerance=float(tolerance),
    )


def _prior_sd(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise DataError(f"{name} is {value!r}. Give a prior standard deviation, such as 0.1.")
    return float(value)


def latent_design(scores: Sample, signs: pd.DataFrame) -> Design:
    """Return the Gaussian model of a pattern for the correlations of normal scores."""
    ones, (directions, notes) = np.ones(len(signs)), item_directions(signs, [scores])
    return Design(
        scores, scores, signs, directions, 0.0, True, ones, ones, "gaussian", [scores], (*notes,)
    )


def item_directions(signs: pd.DataFrame, parts: list[Sample]) -> tuple[Array, list[Note]]:
    """Return the pattern's signs, reversed where an item clearly runs against its factor.

    A factor is read off the first principal axis of its items, and points as most of them do.
    """
    directions = np.array(signs, float)
    if not parts:
        return directions, []
    root = np.vstack([root_of(part, standardize=True) * math.sqrt(part.dof) for part in parts])
    chance = 3 / math.sqrt(sum(part.dof for part in parts))
    for column in directions.T:
        items = np.flatnonzero(column)
        axis = np.linalg.svd(root[:, items] * column[items], full_matrices=False).Vh[0]
        axis *= np.sign(np.sign(axis).sum()) or np.sign(axis[0])
        column[items[axis < -chance]] *= -1
    against = signs.index[(directions != signs).any(axis=1)]
    text = (
        f"These items run against the rest of their factor: {list_names(against)}. If they are "
        "worded in reverse, put a minus before their names in the pattern."
    )
    return directions, [Note(Kind.ASSUMPTION, text, against)] * bool(len(against))
