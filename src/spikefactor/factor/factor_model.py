"""The parameters of a fitted factor model, and what follows from them by algebra."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.factor.estimators.solution import Solution, heywood_cases
from spikefactor.factor.labels import BETWEEN_FEATURES, labelled
from spikefactor.factor.rotation.alignment import variance_explained
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotated, Rotation
from spikefactor.factor.scores.answers import Answers
from spikefactor.memory import require_square
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.roots import factor_precision
from spikefactor.sample.columns.frames import Codebook

type Scalings = tuple[float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class FactorModel:
    """An estimate of Σ = ΛΦΛᵀ + diag(uniquenesses).

    Everything is on the fit's scale, on which each feature is divided by `scale`, except
    `exposures`, `specific_variances` and `covariance`, which are in the data's units. What is not
    listed here is computed when it is asked for.

    Attributes
    ----------
    loadings, factor_correlation, uniquenesses
        The pattern Λ, Φ, and the variances that the factors leave.
    psi2
        The Ψ² in the estimator's loss. It differs from `uniquenesses` only for MDFA, where it is
        biased low.
    mean, scale
        What is subtracted from each feature, and what it is then divided by.
    root
        R with RᵀR the matrix that was fitted. It is not the rows.
    method, standardize, rotation, rotation_settings
        How the fit was made.
    estimator, transform, n_obs, dof
        The sample's covariance estimator, its transform, its rows and its degrees of freedom.
    takes_raw_rows
        False if the sample reversed, transformed or scored its items, or removed covariates.
    codebook
        The sample's worded answers and missing codes, by which new rows are read.
    has_means
        False if the sample was a matrix, so that `mean` is only taken to be zero.
    pivots
        For each reverse-keyed feature, the number that its values were subtracted from.
    loss
        d²_BW for MDFA. For ML and PPCA, log|Σ| + tr Σ⁻¹S, less log|S| + p unless p > n. For minres
        and principal axes, the sum of the squared residuals below the diagonal.
    converged
        Whether the estimator reached an optimum.
    notes
        What was done to the data, and what is doubtful about the fit.
    answers
        For ordinal items, what `reliability` and `determinacy` need of the values as recorded.
    scalings
        What the tests of this model and of the baseline are divided by, and the first of those
        if the rows had no clusters. They are kept where no test is valid without them: for
        polychoric or pairwise correlations, for clusters and for many missing values.
    """

    loadings: xr.DataArray
    factor_correlation: xr.DataArray
    uniquenesses: xr.DataArray
    psi2: xr.DataArray
    mean: xr.DataArray
    scale: xr.DataArray
    root: xr.DataArray
    method: str
    standardize: bool
    rotation: str | None
    rotation_settings: dict[str, Any]
    estimator: str
    n_obs: int
    dof: float
    takes_raw_rows: bool
    loss: float
    converged: bool
    notes: tuple[Note, ...]
    transform: str = "none"
    answers: Answers | None = None
    codebook: Codebook = ()
    scalings: Scalings | None = None
    pivots: dict[str, float] = field(default_factory=dict)
    has_means: bool = True

    @property
    def k(self) -> int:
        """The number of factors."""
        return self.loadings.shape[1]

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The features' names."""
        return tuple(self.loadings["feature"].values.tolist())

    @property
    def factors(self) -> tuple[str, ...]:
        """The factors' names."""
        return tuple(self.loadings["factor"].values.tolist())

    @property
    def rotated(self) -> Rotated:
        """The pattern and the factor correlations, as plain arrays."""
        return Rotated(self.loadings.values, self.factor_correlation.values)

    @property
    def solution(self) -> Solution:
        """The estimate on uncorrelated factors, as plain arrays."""
        unique = self.uniquenesses.values, self.psi2.values
        return Solution(self.rotated.orthogonal(), *unique, self.loss, self.converged, 0)

    @property
    def rotation_rule(self) -> Rotation | None:
        """The rotation with its settings, as `rotate_loadings` takes it."""
        if self.rotation is None:
            return None
        return ROTATIONS[self.rotation].with_settings(self.rotation_settings)

    @property
    def pattern(self) -> xr.DataArray:
        """Another name for `loadings`: the features' regression weights on the factors."""
        return self.loadings

    @property
    def standardized_loadings(self) -> xr.DataArray:
        """The loadings in units of each feature's standard deviation."""
        return self.loadings.copy(data=self._standardized)

    @property
    def structure(self) -> xr.DataArray:
        """ΛΦ, the covariances between features and factors."""
        structure = self.loadings.values @ self.factor_correlation.values
        return self.loadings.copy(data=structure).rename("structure")

    @property
    def communalities(self) -> xr.DataArray:
        """The variance of each feature that the factors explain, diag ΛΦΛᵀ."""
        common = column_squares(self.rotated.orthogonal().T)
        return self.uniquenesses.copy(data=common).rename("communalities")

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Each factor's variance, diag ΦΛᵀΛ, and its share of the features' total."""
        variance = variance_explained(*self.rotated[:2])
        share = variance / self._variances.sum()
        columns = {"variance": variance, "share": share, "cumulative": share.cumsum()}
        return pd.DataFrame(columns, index=pd.Index(self.factors, name="factor"))

    @property
    def standardized_solution(self) -> Solution:
        """`solution`, in units of each feature's standard deviation."""
        loadings, uniquenesses, psi2 = self.solution[:3]
        variances = self._variances
        return self.solution._replace(
            loadings=loadings / np.sqrt(variances)[:, None],
            uniquenesses=uniquenesses / variances,
            psi2=psi2 / variances,
        )

    @property
    def heywood(self) -> tuple[str, ...]:
        """The features whose uniqueness is at its lower bound, and under 1% of their variance."""
        zero = heywood_cases(self.root.values, self.solution)
        return tuple(self.features[feature] for feature in np.flatnonzero(zero))

    @property
    def implied_covariance(self) -> xr.DataArray:
        """ΛΦΛᵀ + diag(uniquenesses), on the fit's scale."""
        return self._square("implied_covariance", self._implied())

    @property
    def implied_precision(self) -> xr.DataArray:
        """The inverse of `implied_covariance`."""
        require_square(len(self.features))
        return self._square("implied_precision", factor_precision(*self.solution[:2]))

    @property
    def residuals(self) -> xr.DataArray:
        """The fitted matrix less `implied_covariance`. `factor_residuals` has the rows' own."""
        implied, root = self._implied(), self.root.values
        return self._square("residuals", root.T @ root - implied)

    @property
    def exposures(self) -> xr.DataArray:
        """The loadings in the data's units."""
        return (self.loadings * self.scale).rename("exposures")

    @property
    def specific_variances(self) -> xr.DataArray:
        """The uniquenesses in the data's units."""
        return (self.uniquenesses * self.scale**2).rename("specific_variances")

    @property
    def covariance(self) -> xr.DataArray:
        """The implied covariance in the data's units."""
        scale = self.scale.values
        return self._square("covariance", self._implied() * scale * scale[:, None])

    def has_note(self, *kinds: Kind) -> bool:
        """Whether any of `notes` is of one of these kinds."""
        return any(note.kind in kinds for note in self.notes)

    @cached_property
    def _variances(self) -> Array:
        return column_squares(self.root.values)

    @property
    def _standardized(self) -> Array:
        return self.loadings.values / np.sqrt(self._variances)[:, None]

    def _implied(self) -> Array:
        require_square(len(self.features))
        return self.solution.covariance()

    def _square(self, name: str, matrix: Array) -> xr.DataArray:
        return self._label(name, BETWEEN_FEATURES, matrix)

    def _label(self, name: str, dims: tuple[str, ...], values: Array) -> xr.DataArray:
        return labelled({name: (dims, values)}, self.features, self.factors)[name]
