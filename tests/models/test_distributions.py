import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Constant, graph_inputs
from scipy import stats

import spikefactor as sf
from spikefactor.models import FactorNormal, FactorStudentT

RNG = np.random.default_rng(0)
LOADINGS, NOISE = RNG.standard_normal((5, 2)), RNG.uniform(0.5, 1, 5)
PHI = np.array([[1, 0.4], [0.4, 1]])
SIGMA = LOADINGS @ PHI @ LOADINGS.T + np.diag(NOISE)
ROWS, MEANS = RNG.standard_normal((2, 30, 5))
UNCOMPILED = {"mode": "FAST_COMPILE"}


@pytest.mark.parametrize("k", [1, 2, 3])
def test_rounding_makes_no_false_peak_where_a_uniqueness_is_almost_zero(k):
    rng, inputs = np.random.default_rng(k), [pt.matrix(), pt.vector()]
    total = pm.logp(FactorNormal.dist(*inputs), ROWS).sum()
    density = pytensor.function(inputs, total, **UNCOMPILED)
    for exponent in rng.uniform(-30, -6, 200):
        loadings, noise = rng.standard_normal((5, k)), np.array([10**exponent, 1, 1, 1, 1])
        exact = stats.multivariate_normal(cov=loadings @ loadings.T + np.diag(noise))
        assert density(loadings, noise) < exact.logpdf(ROWS).sum() + 0.01


@pytest.mark.parametrize("mu", [0, MEANS[0], MEANS])
@pytest.mark.parametrize("nu", [np.inf, 4])
def test_each_row_has_scipys_density(mu, nu):
    law = FactorNormal.dist(LOADINGS, NOISE, mu, PHI)
    law = law if np.isinf(nu) else FactorStudentT.dist(LOADINGS, NOISE, mu, PHI, nu=nu)
    expected = stats.multivariate_t(shape=SIGMA, df=nu).logpdf(ROWS - mu)
    np.testing.assert_allclose(pm.logp(law, ROWS).eval(**UNCOMPILED), expected)
    stacked = pm.logp(law, np.stack([ROWS, ROWS])).eval(**UNCOMPILED)
    np.testing.assert_allclose(stacked, [expected, expected])


def test_draws_have_the_mean_and_the_covariance():
    normal = FactorNormal.dist(LOADINGS, NOISE, MEANS[0], PHI, size=40_000)
    student = FactorStudentT.dist(LOADINGS, NOISE, MEANS[0], PHI, nu=10, size=40_000)
    for law, inflation in ((normal, 1), (student, 10 / 8)):
        rows = pm.draw(law, random_seed=0, **UNCOMPILED)
        np.testing.assert_allclose(rows.mean(axis=0), MEANS[0], atol=0.04)
        np.testing.assert_allclose(np.cov(rows.T), inflation * SIGMA, atol=0.1)


def test_the_gradient_of_any_function_of_the_rows_densities_is_mvnormals():
    inputs = [pt.as_tensor(each).type() for each in (LOADINGS, NOISE, MEANS[0], ROWS)]
    (loadings, noise, mu, rows), r = inputs, pt.dscalar()
    phi = pt.eye(2) + r * (1 - pt.eye(2))
    laws = (
        FactorNormal.dist(loadings, noise, mu, phi),
        pm.MvNormal.dist(mu, loadings @ phi @ loadings.T + pt.diag(noise)),
    )
    ours, theirs = (
        pytensor.function(
            [*inputs, r], pt.grad(pt.sin(pm.logp(law, rows)).sum(), [*inputs, r]), **UNCOMPILED
        )(LOADINGS, NOISE, MEANS[0], ROWS, 0.4)
        for law in laws
    )
    for first, second in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)


def test_missing_values_are_not_imputed_and_an_empty_row_counts_nothing():
    table = pd.DataFrame(ROWS).astype("Float64")
    table.iloc[0, 2:], table.iloc[1] = pd.NA, pd.NA
    with pm.Model() as model:
        FactorNormal("rows", LOADINGS, NOISE, factor_correlation=PHI, observed=table)
    assert not model.free_RVs
    densities = model.logp(sum=False)[0].eval(**UNCOMPILED)
    expected = stats.multivariate_normal(cov=SIGMA[:2, :2]).logpdf(ROWS[0, :2])
    np.testing.assert_allclose(densities[:2], [expected, 0], atol=1e-12)


def test_the_gradient_reads_nothing_that_grows_with_complete_rows():
    rows = RNG.standard_normal((5000, 5))
    with pm.Model() as model:
        FactorNormal("rows", LOADINGS, NOISE, pm.Flat("mu", shape=5), PHI, observed=rows)
    density = rewrite_pregrad(model.logp())
    constants = [it for it in graph_inputs([density]) if isinstance(it, Constant)]
    assert max(np.size(each.data) for each in constants) <= 6 * 5
    expected = stats.multivariate_normal(MEANS[0], SIGMA).logpdf(rows).sum()
    assert density.eval({"mu": MEANS[0]}, **UNCOMPILED) == pytest.approx(expected)


def test_wide_rows_need_no_square_matrix():
    law = FactorNormal.dist(np.ones((4000, 2)), 1.0, size=5)
    tracemalloc.start()
    density = pm.logp(law, pm.draw(law, **UNCOMPILED)).eval(**UNCOMPILED)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(density).all()
    assert peak < 8 * 4000**2 / 4


@pytest.mark.parametrize(
    ("noise", "phi"), [(-NOISE, PHI), (NOISE, 2 - PHI), (NOISE, np.linalg.cholesky(PHI))]
)
def test_impossible_parameters_have_no_density(noise, phi):
    law = FactorNormal.dist(LOADINGS, noise, 0, phi)
    assert (pm.logp(law, ROWS).eval(**UNCOMPILED) == -np.inf).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loadings": LOADINGS.T}, "5 in uniquenesses and 2 in loadings"),
        ({"loadings": LOADINGS[:, 0]}, "as a matrix"),
        ({"factor_correlation": np.eye(3)}, "number of factors"),
        ({"mu": np.zeros(4)}, "4 in mu"),
        ({"observed": ROWS.T}, "30 in rows"),
        ({"observed": ROWS + np.inf}, "infinite"),
        ({"observed": pd.DataFrame(ROWS).assign(name="a")}, "must all be numbers"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pm.Model(), pytest.raises(sf.DataError, match=message):
        FactorNormal("rows", **{"loadings": LOADINGS, "uniquenesses": NOISE} | options)
