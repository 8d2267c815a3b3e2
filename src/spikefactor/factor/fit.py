"""`FactorFit`, the result of a factor analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError
from spikefactor.factor import loading_tables
from spikefactor.factor.cautions import renew_notes
from spikefactor.factor.factor_model import FactorModel
from spikefactor.factor.inference.fit_indices import FitIndices, fit_indices
from spikefactor.factor.inference.held_out import log_likelihood
from spikefactor.factor.inference.matching import fitted_sample
from spikefactor.factor.key import Key, key_signs, without_left_out
from spikefactor.factor.labels import (
    BETWEEN_FACTORS,
    PATTERN,
    factor_arrays,
    factor_names,
    labelled,
)
from spikefactor.factor.rotation.alignment import congruence, match
from spikefactor.factor.rotation.rotations import Rotated
from spikefactor.factor.scores.answers import Answers
from spikefactor.factor.scores.reliability import reliability_table
from spikefactor.factor.scores.schmid_leiman import Hierarchy, schmid_leiman
from spikefactor.factor.scores.score_weights import score_quality
from spikefactor.notes import Kind
from spikefactor.numerics.arrays import Array
from spikefactor.results import MOST_ROWS_SHOWN, Result, Section
from spikefactor.sample import Data, Sample


@dataclass(frozen=True, eq=False, repr=False)
class FactorFit(FactorModel, Result):
    """The result of `fit_factors`: a `FactorModel` with its fit, reliability and tables.

    Examples
    --------
    >>> from spikefactor import datasets, fit_factors
    >>> fit = fit_factors(datasets.holzinger_swineford(), 4)
    >>> fit.loadings.dims, round(fit.fit_indices().srmr, 3)
    (('feature', 'factor'), 0.03)
    """

    @property
    def determinacy(self) -> xr.DataArray:
        """The correlation between each factor and its regression score."""
        return self._label("determinacy", ("factor",), score_quality(self).determinacy)

    @property
    def score_correlation(self) -> xr.DataArray:
        """The correlations of the regression scores, which are not those of the factors."""
        return self._label("score_correlation", BETWEEN_FACTORS, score_quality(self).correlation)

    @property
    def reliability(self) -> pd.DataFrame:
        """Alpha and omega of the sum of each factor's items, and of all if they share a factor."""
        own, versions = Answers.continuous(self.root.values), {}
        if self.answers or self.estimator != "polychoric":
            versions[""] = self.answers or own
        if self.estimator == "polychoric":
            versions["latent_"] = own
        shares = 1 - self.uniquenesses.values / self._variances
        pattern = self.standardized_loadings.to_pandas()
        return reliability_table(pattern, shares, self._hierarchy if self.k else None, versions)

    @property
    def schmid_leiman(self) -> xr.DataArray:
        """The standardised loadings on a `general` factor, and on what it leaves of each factor."""
        general, groups, _ = self._hierarchy
        names = ["general", *self.factors[self.k - groups.shape[1] :]]
        arrays = {"schmid_leiman": (PATTERN, np.column_stack([general, groups]))}
        return labelled(arrays, self.features, names)["schmid_leiman"]

    @property
    def explained_common_variance(self) -> float:
        """The general factor's share of the squared loadings in `schmid_leiman`."""
        return self._hierarchy.explained_common_variance

    def fit_indices(self, data: Data | None = None, *, statistic: str | None = None) -> FitIndices:
        """Return the test of fit, RMSEA with its interval, TLI, CFI and SRMR, where each is valid.

        Parameters
        ----------
        data
            The fitted data, whose rows scale the test so that it holds without normality. Or
            held-out data, against which the model is tested with every parameter as it was fitted.
        statistic
            "bartlett", as in psych and `factanal`, is the default for ML. "likelihood_ratio" is
            lavaan's. "residual" is valid for every estimator and matrix. It is the default for the
            other estimators, and for polychoric, repaired or shrunk correlations.
        """
        return fit_indices(self, data, statistic)

    def log_likelihood(self, data: Data) -> float:
        """Return the Gaussian log-likelihood of the average row, in the data's units.

        On held-out rows it is highest at the k that predicts best. A row with missing values counts
        the values that it has. For polychoric correlations it is that of the latent variables.

        Examples
        --------
        >>> from spikefactor import datasets, fit_factors
        >>> pupils = datasets.holzinger_swineford()
        >>> one, four = (fit_factors(pupils[::2], k).log_likelihood(pupils[1::2]) for k in (1, 4))
        >>> four > one
        True
        """
        return log_likelihood(self, data)

    def table(self, *, sort: bool = True, cutoff: float = 0.0) -> pd.DataFrame:
        """Return `to_pandas` for a paper: grouped by factor, and blank below the cutoff."""
        return loading_tables.loading_table(
            self.to_pandas(), self._standardized, sort=sort, cutoff=cutoff
        )

    def top_features(self, count: int = 10) -> pd.DataFrame:
        """Return each factor's features with the largest standardised loadings."""
        return loading_tables.top_features(self.loadings.to_pandas(), self._standardized, count)

    def align_to(self, reference: "FactorFit | Key") -> Self:
        """Return this fit with the order, signs and names of another's factors, or a key's.

        They are matched on the features that both have. If k differs, factors with no
        counterpart come last, under new names.
        """
        own, other, known = self._shared(reference)
        order, partners = match(own, other)
        fresh = [name for name in factor_names(self.k + len(known)) if name not in known]
        names = [*(known[each] for each in partners), *fresh][: self.k]
        settings = dict(self.rotation_settings)
        if "target" in settings:
            target = order.columns(settings["target"].values)
            settings["target"] = self.loadings.copy(data=target).assign_coords(factor=names)
        pattern, correlation, _ = self.rotated
        converged = not self.has_note(Kind.ROTATION_NOT_CONVERGED)
        rotated = Rotated(order.columns(pattern), order.square(correlation), converged)
        model = self.root.values, rotated, self.uniquenesses.values, self.dof
        return replace(
            self,
            **labelled(factor_arrays(rotated), self.features, names),
            rotation_settings=settings,
            notes=renew_notes(self.notes, *model, names),
        )

    def congruence(self, reference: "FactorFit | Key") -> xr.DataArray:
        """Return Tucker's congruence of each factor with its counterpart in another fit or a key.

        A key counts as loadings of 1, −1 and 0. Features that it does not name are left out.
        """
        own, other, _ = self._shared(reference)
        order, partners = match(own, other)
        matched = len(partners)
        cosines = np.full(self.k, np.nan)
        cosines[order.order[:matched]] = congruence(
            order.columns(own)[:, :matched], other[:, partners]
        )
        return self._label("congruence", ("factor",), cosines)

    def fitted_sample(self, data: Data) -> Sample:
        """Return the `Sample` that was fitted, plain or prepared, and refuse any other data."""
        return fitted_sample(self, data)

    def to_pandas(self) -> pd.DataFrame:
        """Return the loadings, communalities and uniquenesses."""
        return self.loadings.to_pandas().assign(
            communality=self.communalities.values, uniqueness=self.uniquenesses.values
        )

    def sections(self) -> list[Section]:
        """Return the printout."""
        rule = self.rotation_rule
        rotation = (
            "unrotated"
            if rule is None or self.k < 2
            else f"{self.rotation} rotation ({rule.describe()})"
        )
        sections: list[Section] = [
            f"{self.k} factor{'s' * (self.k != 1)} by {self.method} from the "
            f"{'correlations' if self.standardize else 'covariances'} of {len(self.features):,} "
            f"features in {self.n_obs:,} rows, {rotation}. Loss {self.loss:.6g}."
        ]
        if self.k and len(self.features) <= MOST_ROWS_SHOWN:
            sections.append(self.table().rename_axis(index=None, columns=None))
        elif self.k:
            sections += [
                "Largest loadings:",
                loading_tables.summary(self.top_features(loading_tables.TOP_SHOWN)),
            ]
        if self.k:
            correlation = self.factor_correlation.values
            sections.append(loading_tables.factor_table(self.variance_explained, correlation))
        return [*sections, self.fit_indices().summary(), *self.notes]

    @property
    def _hierarchy(self) -> Hierarchy:
        is_bifactor = bool(self.rotation_rule and self.rotation_rule.general)
        rotated = Rotated(self._standardized, self.factor_correlation.values)
        return schmid_leiman(rotated, is_bifactor=is_bifactor)

    def _shared(self, reference: "FactorFit | Key") -> tuple[Array, Array, list[str]]:
        """Return both standardised loadings on the shared features, and the reference's factors."""
        if isinstance(reference, Mapping):
            signs = key_signs(without_left_out(reference, self.notes), self.features, self.pivots)
            other = signs[signs.any(axis=1)] / np.sqrt(signs.abs().sum())
        else:
            require_fit(reference)
            other = reference.standardized_loadings.to_pandas()
        rows = other.index.get_indexer(pd.Index(self.features))
        if (shared := np.count_nonzero(rows >= 0)) < max(self.k, other.shape[1]):
            raise DataError(
                f"The fits share {shared} features, too few to match their factors. "
                "Give the same features the same names in both."
            )
        return self._standardized[rows >= 0], other.to_numpy()[rows[rows >= 0]], list(other.columns)


def require_fit(fit: object) -> None:
    """Refuse anything but a fit, as when the data were passed in its place."""
    if not isinstance(fit, FactorFit):
        raise DataError(f"Expected the result of fit_factors, and got a {type(fit).__name__}.")
