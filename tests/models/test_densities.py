import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime

from spikefactor.models.kernels import axes as chart
from spikefactor.models.kernels.densities import matrix_t, row_terms
from spikefactor.models.kernels.statistics import root_statistics, row_statistics
from spikefactor.numerics.woodbury import ObservedRows

shapes = st.tuples(st.integers(3, 9), st.integers(1, 3), st.integers(0, 1000))
quickly = settings(max_examples=15, derandomize=True, deadline=None)


def random_model(p, k, seed):
    rng = np.random.default_rng(seed)
    return rng, rng.standard_normal((p, k)), rng.uniform(0.2, 2, p)


def total(loadings, unique, mean, correlation, df, statistics):
    terms, *gradients = row_terms(loadings, unique, mean, correlation, df, *statistics)
    return terms.sum(), gradients


@quickly
@given(shapes, st.sampled_from([2, 20]))
def test_a_root_has_the_likelihood_of_the_rows(shape, n):
    rng, loadings, unique = random_model(*shape)
    rows, p = rng.standard_normal((n, len(unique))), len(unique)
    law = stats.multivariate_normal(cov=loadings @ loadings.T + np.diag(unique))
    statistics = root_statistics(rows / np.sqrt(n), float(n), np.ones((1, p)), np.ones(1))
    value = total(loadings, unique, np.zeros((0, p)), np.eye(0), np.inf, statistics)[0]
    assert value == pytest.approx(law.logpdf(rows).sum())


@quickly
@given(shapes, st.sampled_from([4.5, np.inf]), st.just(0.3))
@example((24, 3, 0), np.inf, 0.02)
@example((60, 2, 0), 4.5, 0.02)
def test_missing_values_are_integrated_out_with_the_right_gradients(shape, df, share):
    rng, loadings, unique = random_model(*shape)
    (p, k), weights = loadings.shape, rng.uniform(0.5, 2, 40)
    rows, mean = rng.standard_normal((40, p)), rng.standard_normal((1, p))
    rows[20:, 1:][rng.random((20, p - 1)) < share] = np.nan
    correlation = 0.7 * np.eye(k) + 0.3
    scatter = loadings @ correlation @ loadings.T + np.diag(unique)
    expected = [
        stats.multivariate_t(mean[0, seen], scatter[np.ix_(seen, seen)], df).logpdf(row[seen])
        for row, seen in zip(rows, np.isfinite(rows), strict=True)
    ]
    common = loadings @ np.linalg.cholesky(correlation)
    np.testing.assert_allclose(
        ObservedRows(rows).log_density(common, unique, df, mean[0]), expected
    )
    statistics = row_statistics(rows, weights, sufficient=np.isinf(df))
    assert (len(statistics.values) < len(rows)) == np.isinf(df)
    point = [loadings, unique, mean, correlation, df]
    value, gradients = total(*point, statistics)
    assert value == pytest.approx(weights @ expected)
    for at, gradient in enumerate(gradients[: 4 + np.isfinite(df)]):
        step = 1e-6 * rng.standard_normal(np.shape(gradient))
        step = step + step.T if at == 3 else step
        sides = [[*point[:at], point[at] + sign * step, *point[at + 1 :]] for sign in (1, -1)]
        change = (total(*sides[0], statistics)[0] - total(*sides[1], statistics)[0]) / 2
        assert change == pytest.approx(np.sum(gradient * step), rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("share", [0, 0.01, 0.3])
@pytest.mark.parametrize("means", [0, 1, 300])
def test_a_long_table_has_the_sum_of_its_rows_terms(share, means):
    rng, loadings, unique = random_model(120, 3, 0)
    rows, mean = rng.standard_normal((300, 120)), rng.standard_normal((means, 120))
    rows[rng.random(rows.shape) < share] = np.nan

    def terms(part):
        own = mean[part] if means > 1 else mean
        statistics = row_statistics(rows[part], np.ones(300)[part], sufficient=False)
        return row_terms(loadings, unique, own, np.eye(0), 5.0, *statistics)

    each = zip(*(terms(slice(at, at + 1)) for at in range(300)), strict=True)
    for whole, parts in zip(terms(slice(None)), each, strict=True):
        is_by_row = np.shape(whole)[:1] == (300,)
        np.testing.assert_allclose(
            whole, np.concatenate(parts) if is_by_row else sum(parts), atol=1e-8
        )


@quickly
@given(shapes)
def test_matrix_t_is_a_normal_mixed_over_an_inverse_wishart(shape):
    """p(Λ) = p(Λ | Ω) p(Ω) / p(Ω | Λ) at any Ω."""
    _, loadings, scales = random_model(*shape)
    (p, k), white = loadings.shape, loadings / scales[:, None]
    expected = (
        stats.norm(0, scales[:, None]).logpdf(loadings).sum()
        + stats.invwishart(4 + k - 1, np.eye(k)).logpdf(np.eye(k))
        - stats.invwishart(4 + k - 1 + p, np.eye(k) + white.T @ white).logpdf(np.eye(k))
    )
    assert matrix_t(loadings, scales, 4.0)[0] == pytest.approx(expected)


def fold(loadings, axes):
    """Return the coordinates that `unfold` turns into a rotation of these loadings."""
    noise_scale, left, right, lengths, coupling, step = axes
    p, k = loadings.shape
    inner = loadings / noise_scale[:, None]
    inner = inner - right @ (left.T @ inner)
    rotation, upper = np.linalg.qr(inner[:k].T)
    inner = inner @ (rotation * np.sign(upper.diagonal()))
    mixing = np.diag(1 - coupling) + (coupling / lengths)[:, None] * inner[:k]
    units = np.array([chart._row_unit(length, step) for length in lengths])
    entries = np.vstack(
        [inner[:k] / units[:, None], np.linalg.solve(mixing.T, inner[k:].T).T / step]
    )
    diagonal = entries.diagonal()
    np.fill_diagonal(entries, diagonal + np.log(-np.expm1(-diagonal)) - lengths / units)
    return entries[np.tril_indices(p, m=k)]


@quickly
@given(shapes)
def test_every_common_covariance_has_coordinates(shape):
    rng, guide, unique = random_model(*shape)
    axes = chart.axes_of(guide, unique, 50, coupled=True)
    loadings = rng.standard_normal(guide.shape)
    again = chart.unfold(fold(loadings, axes), *axes)[0]
    np.testing.assert_allclose(again @ again.T, loadings @ loadings.T, atol=1e-9)


def test_the_origin_is_the_fit():
    _, guide, unique = random_model(9, 3, 0)
    axes = chart.axes_of(guide, unique, 500, coupled=True)
    origin = chart.unfold(np.zeros(chart.coordinate_count(9, 3)), *axes)[0]
    np.testing.assert_allclose(origin @ origin.T, guide @ guide.T, atol=1e-6)


def test_the_jacobian_is_that_of_coordinates_and_a_rotation():
    rng, guide, unique = random_model(5, 2, 1)
    axes = chart.axes_of(guide, unique, 50, coupled=True)

    def turned(point):
        cosine, sine = np.cos(point[0]), np.sin(point[0])
        return (chart.unfold(point[1:], *axes)[0] @ [[cosine, sine], [-sine, cosine]]).ravel()

    point = rng.standard_normal(10)
    numerical = np.linalg.slogdet(approx_fprime(point, turned, 1e-7)).logabsdet
    claimed = chart.unfold(point[1:], *axes)[1] + chart.log_volume(axes)
    # O(2) is two circles.
    assert claimed == pytest.approx(numerical + np.log(4 * np.pi), abs=1e-5)
