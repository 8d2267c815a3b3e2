"""Factor analysis as a scikit-learn transformer."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from spikefactor.errors import look_up
from spikefactor.factor import factor_scores, fit_factors, largest_k
from spikefactor.factor.scores.ordinal_likelihood import latent_bounds, log_probability
from spikefactor.factor.scores.score_weights import SMALLEST_UNIQUENESS, WEIGHTS
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.roots import factor_precision
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.rank.posterior.lone_rows import without_lone_rows
from spikefactor.sample import Sample, dependent_features, table_of
from spikefactor.sample.columns.frames import as_frame
from spikefactor.sample.derived import dropping_columns
from spikefactor.sample.screening.square_matrix import refuse_square_matrix
from spikefactor.sample.table import FEWEST_ROWS

# A covariance needs a pair.
FEWEST_FEATURES = 2


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Factor analysis that can choose its own number of factors, and that accepts missing values.

    Parameters
    ----------
    n_components
        The number of factors. With "auto" or None, `rank_posterior` chooses it, and the fit is to
        the same prepared sample. More than the data identify are cut to that number with a warning,
        as in scikit-learn's own FastICA. The rows are never differenced, filtered or normalised.
    method, rotation, standardize
        As in `fit_factors`.
    scores
        What `transform` returns: "regression", "bartlett" or "ten_berge" scores.
    random_state
        Seeds the rotation's restarts.

    Attributes
    ----------
    fit_
        The `FactorFit`, with its tables and fit indices.
    rank_
        The `RankPosterior` that chose the number of factors, or None.
    n_components_
        The number of factors.
    components_, factor_correlation_, noise_variance_, mean_
        Λᵀ, Φ, the uniquenesses and the means, in the data's units. For ordinal items they are
        those of the answers' linear regression on the factors, and `fit_` has the latent model.
    notes_
        What was done to the data. A column that is constant, or an exact combination of others,
        is left out. It has no loadings, and no part in `transform` or `score`.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> FactorAnalysis(4).fit_transform(holzinger_swineford()).shape
    (301, 4)
    """

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        method: str = "mdfa",
        rotation: str | None = "oblimin",
        standardize: bool = True,
        scores: str = "regression",
        random_state: Any = DEFAULT_SEED,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.rotation = rotation
        self.standardize = standardize
        self.scores = scores
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the model to the rows of X. `y` is ignored."""
        look_up(WEIGHTS, self.scores, "kind of scores")
        table = self._table(X, ensure_min_samples=FEWEST_ROWS, ensure_min_features=FEWEST_FEATURES)
        refuse_square_matrix(table.to_numpy())
        sample = Sample.from_rows(table, transform="none", screen=False)
        while dependent := dependent_features(sample):
            sample = dropping_columns(
                sample, dependent[-1:], "Left out as a combination of other columns"
            )
        # Every n_components must score rows alike, whatever the automatic one makes of them.
        self._is_discrete = sample.estimator == "polychoric"
        sample = sample.prepared() if self._is_automatic else sample
        k = self._choose_k(sample)
        if self.rank_ is not None:
            sample = without_lone_rows(sample, self.rank_.notes)
        self.fit_ = fit_factors(
            sample,
            k,
            method=self.method,
            rotation=self.rotation,
            standardize=self.standardize,
            random_seed=self.random_state,
        )
        self._sample = sample if sample.estimator == "polychoric" else None
        self._used = table.columns.get_indexer(pd.Index(sample.features))
        self.n_components_ = self._n_features_out = self.fit_.k
        self.factor_correlation_, self.notes_ = self.fit_.factor_correlation.values, self.fit_.notes
        self.mean_, self.noise_variance_ = (
            table.mean().to_numpy(copy=True),
            table.var().to_numpy(copy=True),
        )
        self.components_ = np.zeros((k, table.shape[1]))
        if self._sample is None:
            self.mean_[self._used] = sample.mean
            self.components_[:, self._used] = self.fit_.exposures.values.T
            self.noise_variance_[self._used] = self.fit_.specific_variances.values
            return self
        # The regression of each answer on the factors, by way of its latent variable.
        assert self.fit_.answers is not None
        slopes = np.sqrt(self.noise_variance_[self._used]) * self.fit_.answers.series[:, 0]
        self.components_[:, self._used] = slopes * self.fit_.standardized_loadings.values.T
        explained = np.vecdot(self.components_.T @ self.factor_correlation_, self.components_.T)
        self.noise_variance_ = (self.noise_variance_ - explained).clip(0)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the rows' factor scores."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        return factor_scores(self.fit_, table, method=self.scores, sample=self._sample).values

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows that these scores predict."""
        check_is_fitted(self)
        scores = check_array(X, ensure_min_features=0, ensure_all_finite="allow-nan")
        return scores @ self.components_ + self.mean_

    def get_covariance(self) -> Array:
        """Return ΛΦΛᵀ + diag(uniquenesses)."""
        check_is_fitted(self)
        common = self.components_.T @ self.factor_correlation_ @ self.components_
        return common + np.diag(self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`, with zeros for a column that never varied."""
        check_is_fitted(self)
        common = self.components_.T @ np.linalg.cholesky(self.factor_correlation_)
        is_constant = ~common.any(axis=1) & ~(self.noise_variance_ > 0)
        return factor_precision(common, np.where(is_constant, np.inf, self.noise_variance_))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density of each row's observed values.

        It is Gaussian, except that binary answers have their probability under the latent model.
        """
        check_is_fitted(self)
        rows = self._table(X, reset=False).to_numpy()[:, self._used]
        if not self._is_discrete:
            common = self.components_.T[self._used] @ np.linalg.cholesky(self.factor_correlation_)
            noise = _positive(common, self.noise_variance_[self._used])
            return ObservedRows(rows - self.mean_[self._used]).log_density(common, noise)
        assert self._sample is not None
        common = self.fit_.rotated.orthogonal() * self.fit_.scale.values[:, None]
        noise = _positive(common, self.fit_.specific_variances.values)
        fitted, bounds = table_of(self._sample), np.array([rows - self.fit_.mean.values] * 2)
        assert fitted.ordinal is not None
        for item in np.flatnonzero(fitted.ordinal):
            bounds[:, :, item] = latent_bounds(fitted.values[:, item], rows[:, item])
        return log_probability(bounds[0], bounds[1], common, noise)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the rows' mean log-density. `y` is ignored."""
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _is_automatic(self) -> bool:
        return self.n_components in (None, "auto")

    def _choose_k(self, sample: Sample) -> int:
        k: Any = self.n_components
        largest, self.rank_ = largest_k(sample, self.method), None
        if self._is_automatic:
            from spikefactor.rank.posterior.probability import rank_posterior

            self.rank_ = rank_posterior(sample)
            return min(self.rank_.k, largest)
        if isinstance(k, Integral) and int(k) > largest:
            message = f"n_components={k} is not identified by these data, and is set to {largest}."
            warnings.warn(message, UserWarning, stacklevel=3)
            return largest
        return k

    def _table(self, X: ArrayLike, **checks: Any) -> pd.DataFrame:
        values = validate_data(
            self, X, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan", **checks
        )
        values = as_frame(values).to_numpy() if issparse(values) else values
        default = [f"x{column}" for column in range(values.shape[1])]
        return pd.DataFrame(values, columns=getattr(self, "feature_names_in_", default))


def _positive(common: Array, noise: Array) -> Array:
    return np.maximum(noise, SMALLEST_UNIQUENESS * np.vecdot(common, common))
