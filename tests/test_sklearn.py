import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from spikefactor import factor_scores, fit_factors
from spikefactor.datasets import holzinger_swineford, simple_structure, simulate_factor
from spikefactor.sklearn import FactorAnalysis

ROWS = simulate_factor(
    400, simple_structure(12, 3, 0.7), factor_correlation=0.3, random_seed=0
).rows


@pytest.mark.filterwarnings("ignore:n_components=.* is not identified")
@parametrize_with_checks([FactorAnalysis(), FactorAnalysis(2, method="ml")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_chooses_its_own_k_and_gives_the_packages_scores():
    model = FactorAnalysis().set_output(transform="pandas")
    scores = model.fit_transform(ROWS)
    assert model.n_components_ == model.rank_.k == 3
    assert scores.index.equals(ROWS.index)
    assert_allclose(scores, factor_scores(fit_factors(ROWS, 3), ROWS), atol=1e-9)
    assert_allclose(model.get_covariance(), model.fit_.covariance)
    assert_allclose(model.get_covariance() @ model.get_precision(), np.eye(12), atol=1e-9)
    assert_allclose(model.inverse_transform(np.zeros((1, 3)))[0], ROWS.mean())


def test_the_score_is_the_log_density_of_the_observed_values():
    model, rows = FactorAnalysis(3).fit(ROWS), ROWS[:2].copy()
    mean, covariance = model.mean_, model.get_covariance()
    assert_allclose(model.score_samples(rows), multivariate_normal(mean, covariance).logpdf(rows))
    rows.iloc[:, :5] = np.nan
    marginal = multivariate_normal(mean[5:], covariance[5:, 5:]).logpdf(rows.iloc[:, 5:])
    assert_allclose(model.score_samples(rows), marginal)


def test_a_grid_search_finds_k():
    search = GridSearchCV(FactorAnalysis(method="ml"), {"n_components": [1, 2, 3]}, cv=3).fit(ROWS)
    assert search.best_params_ == {"n_components": 3}


def test_a_pipeline_with_redundant_and_constant_columns():
    features, classes = make_classification(
        300, 12, n_informative=3, n_redundant=4, n_clusters_per_class=1, random_state=0
    )
    features = np.column_stack([np.ones(300), features])
    pipeline = make_pipeline(FactorAnalysis(2), LogisticRegression())
    assert cross_val_score(pipeline, features, classes, cv=3).mean() > 0.6
    model = pipeline.fit(features, classes)[0]
    assert np.count_nonzero(~model.components_.any(axis=0)) == 5
    assert any("x0" in note for note in model.notes_)


def test_new_binary_rows_use_the_fitted_thresholds():
    binary = (ROWS > 0.2).astype(int)
    model = FactorAnalysis(3).fit(binary)
    assert_allclose(model.transform(binary[:1]), model.transform(binary)[:1])


def test_binary_items_stay_on_one_scale_however_they_are_coded():
    latent = simulate_factor(1500, simple_structure(15, 3, 0.75), random_seed=3).rows
    binary = (latent > np.linspace(-1.2, 1.2, 15)[np.arange(15) * 4 % 15]).astype(float)
    model, recoded = FactorAnalysis(3).fit(binary), FactorAnalysis(3).fit(binary * 4 + 1)
    assert_allclose(model.mean_, binary.mean())
    assert_allclose(recoded.score_samples(binary * 4 + 1), model.score_samples(binary))
    assert_allclose(recoded.components_, 4 * model.components_, atol=1e-6)
    assert_allclose(model.get_covariance(), binary.cov(), atol=0.025)
    search = GridSearchCV(FactorAnalysis(), {"n_components": [2, 3, 4, 5]}, cv=3).fit(binary)
    assert search.best_params_ == {"n_components": 3}


def test_the_probabilities_of_all_binary_rows_add_up_to_one():
    model = FactorAnalysis(2).fit((ROWS.to_numpy()[:, 2:8] > 0.3).astype(int))
    every_row = (np.arange(64)[:, None] >> np.arange(6)) % 2
    assert np.exp(model.score_samples(every_row)).sum() == pytest.approx(1)


def test_too_many_components_are_cut_with_a_warning():
    with pytest.warns(UserWarning, match="is set to 7"):
        assert FactorAnalysis(11, method="ml").fit(ROWS).n_components_ == 7


def test_the_automatic_choice_is_scored_as_a_given_number_is():
    rows = simulate_factor(800, simple_structure(12, 2, 0.7), random_seed=0).rows
    floored = np.digitize(rows, [0.8, 1.3, 1.8])
    automatic, given = FactorAnalysis().fit(floored), FactorAnalysis(2).fit(floored)
    assert automatic.fit_.estimator != given.fit_.estimator
    assert automatic.score(floored) == pytest.approx(given.score(floored), abs=0.15)


def test_a_correlation_table_is_refused():
    with pytest.raises(ValueError, match="correlation"):
        FactorAnalysis(2).fit(holzinger_swineford().corr())


def test_sparse_rows_fit_as_dense_ones_and_empty_rows_come_back_empty():
    rows = ROWS.to_numpy().clip(0)
    model = FactorAnalysis(3).fit(csr_array(rows))
    assert_allclose(model.components_, FactorAnalysis(3).fit(rows).components_)
    rows[0] = np.nan
    back = model.inverse_transform(model.transform(rows))
    assert np.isnan(back).any(axis=1).tolist() == [True] + [False] * 399
