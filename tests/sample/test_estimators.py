import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from spikefactor import DataError, Sample
from spikefactor.datasets.simulate import simple_structure, simulate_factor
from spikefactor.sample import matrix_of


def draw(n_obs, p, k=1, *, missing=0.0, df=None, seed=0):
    """Return rows from a factor model, and their population covariance."""
    rng, loadings = np.random.default_rng(seed), simple_structure(p, k, 0.7)
    rows = np.array(simulate_factor(n_obs, loadings, df=df, random_seed=rng).rows)
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows, loadings @ loadings.T + 0.51 * np.eye(p)


def items(rows, cuts=(-1, 0, 0.8)):
    return np.where(np.isnan(rows), np.nan, np.digitize(rows, cuts))


def test_student_estimate_maximises_scipys_likelihood():
    rows, _ = draw(300, 2, df=4)

    def unpack(point):
        factor = np.array([[point[2], 0], [point[3], point[4]]])
        return point[:2], factor @ factor.T, point[5]

    best = optimize.minimize(
        lambda point: -stats.multivariate_t.logpdf(rows, *unpack(point)).sum(), [0, 0, 1, 0, 1, 5]
    )
    mean, scatter, df = unpack(best.x)
    sample = Sample.from_rows(rows, estimator="student")
    assert sample.df == pytest.approx(df, rel=1e-3)
    assert_allclose(sample.mean, mean, atol=1e-4)
    assert_allclose(sample.covariance, scatter * df / (df - 2) * 300 / 299, rtol=1e-3)


@pytest.mark.parametrize(("n_obs", "p"), [(300, 8), (40, 400)])
def test_student_estimate_names_gross_outliers_and_ignores_them(n_obs, p):
    rows, _ = draw(n_obs, p, 2)
    clean = Sample.from_rows(rows[2:]).eigenvalues(standardize=True)
    rows[:2] = 1e5 * np.random.default_rng(1).standard_normal((2, p))
    sample = Sample.from_rows(pd.DataFrame(rows).add_prefix("day", axis=0), estimator="student")
    assert set(np.argsort(sample.row_weights)[:2]) == {0, 1}
    assert "day0 (" in " ".join(sample.notes)
    assert_allclose(sample.eigenvalues(standardize=True)[:2], clean[:2], rtol=0.3)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_wide_rows_tell_heavy_tails_from_factors(missing):
    heavy = Sample.from_rows(draw(100, 600, 3, df=5, missing=missing)[0], estimator="student")
    light = Sample.from_rows(draw(100, 600, 3, missing=missing)[0], estimator="student")
    assert 3.5 < heavy.df < 8
    assert light.df > 100


def test_days_without_trading_do_not_collapse_the_scatter():
    rows, truth = draw(600, 60, 2, df=5)
    rows[::20] = 0
    sample = Sample.from_rows(rows, estimator="student")
    assert np.abs(matrix_of(sample, standardize=True) - truth).mean() < 0.05
    assert 0.5 < sample.covariance.values.diagonal().mean() < 2


@pytest.mark.parametrize("estimator", ["pearson", "student"])
@pytest.mark.parametrize(("n_obs", "p"), [(200, 6), (60, 40), (30, 90)])
def test_units_signs_and_order_do_not_matter_with_gaps(estimator, n_obs, p):
    rows, _ = draw(n_obs, p, 2, missing=0.15, df=6)
    units = np.geomspace(1e-3, 1e3, p) * (-1) ** np.arange(p)
    expected = Sample.from_rows(rows, estimator=estimator).covariance.values
    moved = Sample.from_rows((rows * units + 5)[::-1, ::-1], estimator=estimator)
    assert_allclose(moved.covariance[::-1, ::-1] / np.outer(units, units), expected, atol=1e-5)


def test_likelihood_corrects_gaps_that_depend_on_observed_values():
    rows, truth = draw(20_000, 3)
    rows[rows[:, 0] > 0, 1] = np.nan
    assert_allclose(Sample.from_rows(rows).covariance, truth, atol=0.04)
    assert Sample.from_rows(rows, gaps="listwise").covariance[0, 1] < 0.25


@pytest.mark.parametrize(("n_obs", "p"), [(150, 50), (60, 600)])
def test_shrinking_where_the_likelihood_has_no_maximum_keeps_the_factors(n_obs, p):
    complete = Sample.from_rows(draw(n_obs, p, 3)[0])
    rows, _ = draw(n_obs, p, 3, missing=0.2)
    sample = Sample.from_rows(rows)
    assert sample.n_obs == n_obs
    assert "shrunk towards a factor structure of rank 3" in sample.notes[1]
    values, expected = (each.eigenvalues(standardize=False) for each in (sample, complete))
    assert_allclose(values[:3], expected[:3], rtol=0.1)
    assert values[3] < 1.1 * expected[3]
    assert sample.covariance.values.diagonal().mean() == pytest.approx(
        complete.covariance.values.diagonal().mean(), rel=0.03
    )
    with pytest.raises(DataError, match='gaps="ml"'):
        Sample.from_rows(rows, gaps="ml")


def test_stocks_that_never_traded_together_get_their_factors_covariance():
    rows, truth = draw(1500, 60, 2, df=5)
    rows[:800, ::3] = rows[700:, 1::3] = np.nan
    sample = Sample.from_rows(rows, estimator="student")
    assert sample.n_obs == 1500
    assert np.abs(matrix_of(sample, standardize=True) - truth)[::3, 1::3].mean() < 0.04
    pairwise = Sample.from_rows(rows, gaps="pairwise")
    assert np.abs(matrix_of(pairwise, standardize=True) - truth)[::3, 1::3].mean() < 0.05
    with pytest.raises(DataError, match="Only 0 rows are complete"):
        Sample.from_rows(rows, gaps="listwise")
    rows[0, 0] = 0.5
    with pytest.raises(DataError, match="rows have both 0 and 1"):
        Sample.from_rows(rows, gaps="pairwise")


def test_indefinite_pairwise_correlations_are_repaired_with_the_size_of_the_repair():
    rows, _ = draw(40, 20, missing=0.3)
    sample = Sample.from_rows(rows, gaps="pairwise")
    moved = np.abs(matrix_of(sample, standardize=True) - pd.DataFrame(rows).corr().to_numpy()).max()
    assert sample.eigenvalues(standardize=True)[-1] > 0
    assert sample.notes[-1].endswith(f"more than {moved:.2g}.")
    assert Sample.from_rows(rows).eigenvalues(standardize=True)[-1] > 0


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=4, max_size=4))
def test_polychorics_ignore_unused_categories_and_increasing_recoding(steps):
    codes = items(draw(200, 4)[0]).astype(int)
    codes[codes[:, 0] == 1, 0] = 2
    expected = Sample.from_rows(codes, estimator="polychoric").covariance
    recoded = Sample.from_rows(np.cumsum(steps)[codes], estimator="polychoric", screen=False)
    assert np.isfinite(expected).all()
    assert_allclose(recoded.covariance, expected)


@pytest.mark.parametrize("rho", [-0.98, -0.6, 0, 0.3, 0.9, 0.99])
def test_a_population_table_gives_back_its_correlation(rho):
    law = stats.multivariate_normal(cov=[[1, rho], [rho, 1]], abseps=1e-10)
    corners = np.stack(np.meshgrid([-9, -1, 0.2, 9], [-9, -0.4, 0, 1.5, 9], indexing="ij"), -1)
    cells = np.diff(np.diff(law.cdf(corners), axis=0), axis=1).clip(0)
    rows = np.tile(np.argwhere(cells >= 0), (50, 1))
    sample = Sample.from_rows(rows, weights=np.tile(cells.ravel(), 50), estimator="polychoric")
    assert sample.covariance[0, 1] == pytest.approx(rho, abs=1e-5)


def test_an_empty_cell_does_not_make_a_weak_pair_perfect():
    rows = np.repeat([[0, 0], [1, 0], [1, 1]], [10, 180, 10], axis=0)
    sample = Sample.from_rows(rows)
    assert 0 < sample.covariance[0, 1] < 0.5
    assert sample.notes[-1].endswith("0 with 1.")


@pytest.mark.parametrize("missing", [0, 0.1])
def test_wide_binary_items_of_unequal_difficulty_keep_their_latent_spectrum(missing):
    expected = Sample.from_rows(draw(100, 300, 2)[0]).eigenvalues(standardize=True)
    rows = items(draw(100, 300, 2, missing=missing)[0] + np.tile([-1.3, 0, 1.3], 100), [0])
    sample = Sample.from_rows(rows)
    assert "seeded draw" in sample.notes[0]
    assert_allclose(sample.eigenvalues(standardize=True)[:3], expected[:3], rtol=0.15)
    pearson = Sample.from_rows(rows, estimator="pearson").eigenvalues(standardize=True)
    assert pearson[2] > 2 * expected[2]


def test_other_wide_items_get_pearsons_correlations_or_a_refusal():
    rows = items(draw(20, 50)[0])
    rows[:, :3] = rows[:, :3] > 1
    assert "Tetrachoric correlations need more rows" in Sample.from_rows(rows).notes[0]
    with pytest.raises(DataError, match="more rows than features"):
        Sample.from_rows(rows, estimator="polychoric")


def test_reliability_predicts_the_variance_of_weak_correlations():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2000, 60)) > np.repeat([0, 1], 30)
    rows = np.where(rng.random(rows.shape) < 0.2, np.nan, rows)
    sample = Sample.from_rows(rows, weights=rng.uniform(0.2, 2, 2000))
    assert_allclose(sample.reliability[:30], 0.8 * 2 / np.pi, rtol=0.06)
    precision = sample.n_weighted * np.outer(sample.reliability, sample.reliability)
    scaled = (sample.covariance.values**2 * precision)[np.tril_indices(60, -1)]
    assert scaled.mean() == pytest.approx(1, abs=0.1)
    assert sample.n_effective == pytest.approx(precision.mean())


def test_near_copies_among_wide_rows_do_not_take_the_weight():
    rows = simulate_factor(60, simple_structure(1500, 3, 0.6), df=12, random_seed=0).rows.to_numpy(
        copy=True
    )
    rows[:4] = rows[4:8] + np.random.default_rng(0).normal(0, 0.25, (4, 1500))
    sample = Sample.from_rows(rows, estimator="student")
    assert sample.row_weights[:8].max() < 2
    variances = sample.covariance.values.diagonal()
    assert np.median(variances / rows.var(axis=0, ddof=1)) == pytest.approx(1, abs=0.1)
