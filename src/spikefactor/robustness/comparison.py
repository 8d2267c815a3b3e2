"""`Comparison`: a fit beside a posterior, and their agreement in words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import list_names
from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.notes import Note
from spikefactor.results import Result, Section
from spikefactor.robustness.parameter_gaps import (
    NEGLIGIBLE_GAP,
    as_table,
    differences,
    largest_of,
    standardized,
)

# Factors from a congruence of 0.95 are equal, and below 0.85 unlike (Lorenzo-Seva and ten Berge
# 2006). The line is drawn between the two.
SAME_FACTOR = 0.9
GAPS_SHOWN, FEATURES_NAMED = 6, 3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """A fit against a posterior.

    Attributes
    ----------
    model, likelihood, method
        The posterior's model and likelihood, and the fit's method.
    agree
        False if a factor differs, or if a gap is large enough to matter and it or the distance is
        beyond the posterior's spread.
    parameters
        For each of the posterior's variables, over `statistic`: the fit's `estimate`, the
        posterior's `mean`, `sd`, `lower` and `upper`, and their `gap` in standard deviations.
    gap_limit
        The largest gap that chance explains, given the number of parameters.
    congruence
        Tucker's coefficient between the fit and the posterior mean, for each factor.
    distance, distance_limit
        The Bures–Wasserstein distance from the posterior's centre to the fit, and the one within
        which 95% of the draws lie. It is taken between the joint distributions of the common and
        unique parts, so it needs no p x p matrix.
    features, rows
        The features whose estimates differ, and the outlying rows, the furthest first.
    heywood
        The features to which the fit gives a zero uniqueness.
    notes
        The posterior's notes.
    """

    model: str
    likelihood: str
    method: str
    agree: bool
    parameters: xr.Dataset
    gap_limit: float
    congruence: xr.DataArray
    distance: float
    distance_limit: float
    features: tuple[str, ...]
    rows: tuple[str, ...]
    heywood: tuple[str, ...]
    notes: tuple[Note, ...]

    @property
    def title(self) -> str:
        """The posterior's name in a sentence."""
        return posterior_title(self.model, self.likelihood)

    @property
    def same_factors(self) -> bool:
        """Whether each factor has the same pattern in both, whatever its size."""
        return bool((self.congruence >= SAME_FACTOR).all())

    @property
    def is_independent(self) -> bool:
        """Whether agreement is evidence. The semiparametric posterior has MDFA's own loss."""
        return (self.model, self.method) != ("semiparametric", "mdfa")

    @property
    def largest_difference(self) -> float:
        """The largest difference between the fit and the posterior mean, standardised."""
        return largest_of(abs(differences(self.parameters)))

    @property
    def sizes_text(self) -> str:
        """How the posterior's loadings differ from the fit's, and where."""
        loadings = standardized(self.parameters)["loadings"]
        fit, mean = (abs(loadings.sel(statistic=name).values) for name in ("estimate", "mean"))
        shift = float(np.mean(mean.max(axis=1, initial=0) - fit.max(axis=1, initial=0)))
        if abs(shift) >= NEGLIGIBLE_GAP / 2:
            way = "larger" if shift > 0 else "smaller"
            return f"the main loadings are {way} by {abs(shift):.2f} on average"
        where = f", most for {list_names(self.features[:FEATURES_NAMED])}" * bool(self.features)
        return f"the estimates differ by up to {self.largest_difference:.2f}{where}"

    @property
    def largest_gap(self) -> float:
        """The largest gap, in posterior standard deviations."""
        return largest_of(abs(self.parameters.sel(statistic="gap")))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each parameter, with the columns of `parameters`."""
        return as_table(self.parameters)

    @property
    def standardized_table(self) -> pd.DataFrame:
        """`table` in the units in which the fit's variances are one."""
        return as_table(standardized(self.parameters))

    @property
    def verdict(self) -> str:
        """The comparison in words."""
        posterior, fit = self.title, method_title(self.method)
        figures = (
            f"the largest difference is {self.largest_gap:.1f} posterior standard deviations "
            f"(limit {self.gap_limit:.1f}) and the distance is {self.distance:.3g} (limit "
            f"{self.distance_limit:.3g})"
        )
        if not self.agree:
            how = "give the same factors, but differ in size" if self.same_factors else "disagree"
            return f"The {posterior} posterior and {fit} {how}: {figures}. {self.diagnosis}"
        words = [f"The {posterior} posterior and {fit} agree: {figures}."]
        if self.largest_gap > self.gap_limit or self.distance > self.distance_limit:
            words.append(f"No difference past a limit reaches {NEGLIGIBLE_GAP}, so none matters.")
        if not self.is_independent:
            words.append(
                "This posterior rests on MDFA's own loss, so that is no independent evidence."
            )
        return " ".join(words)

    @property
    def diagnosis(self) -> str:
        """What a disagreement touches, what drives it, and which estimate to trust."""
        changed = self.congruence["factor"].values[self.congruence.values < SAME_FACTOR]
        words = [f"In the posterior {self.sizes_text}."] * bool(self.congruence.size)
        if len(changed):
            words = [f"The pattern of {list_names(changed)} changes."]
        if self.features:
            words.append(f"The features that differ most are {list_names(self.features)}.")
        if self.rows:
            words.append(f"These rows lie far from the rest: {list_names(self.rows)}.")
        return " ".join([*words, self._advice()])

    def _advice(self) -> str:
        fit = method_title(self.method)
        if self.likelihood == "student" and self.rows:
            return f"Trust the Student-t posterior, which gives such rows less weight than {fit}."
        if self.rows:
            return "Both rest on the covariance, which such rows sway. Refit without them."
        if zero := [name for name in self.heywood if name in self.features]:
            return (
                f"{fit} leaves {list_names(zero)} no noise at all, which is rarely true. Trust the "
                "posterior, and try fewer factors."
            )
        if self.model == "copula":
            return (
                "The copula's loadings are those of the normal variables behind the features. "
                "Report them for coarse or skewed features, whose correlations are too small."
            )
        if self.likelihood == "student":
            return (
                f"No row is an outlier, so skew or coarse scales are the likelier cause. Trust "
                f"{fit}, and check it with models.copula."
            )
        return (
            "The data settle these parameters weakly, or k factors do not fit them exactly. Trust "
            "the posterior, which allows for the first, and check k."
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return `table`."""
        return self.table

    def sections(self) -> list[Section]:
        """Return the verdict, the largest gaps and the congruences."""
        table = self.table
        largest = table.iloc[np.argsort(-table["gap"].abs().to_numpy())[:GAPS_SHOWN]]
        listed = ", ".join(f"{name} {c:.3f}" for name, c in self.congruence.to_series().items())
        return [self.verdict, largest, *[f"Congruence: {listed}."] * bool(listed), *self.notes]


def posterior_title(model: str, likelihood: str) -> str:
    """Name a posterior in a sentence."""
    if model in ("semiparametric", "copula", "confirmatory"):
        return model
    return f"{'Student-t' if likelihood == 'student' else 'Gaussian'} {model}"


def method_title(method: str) -> str:
    """Name a fit's method in a sentence."""
    return estimator_named(method).title
