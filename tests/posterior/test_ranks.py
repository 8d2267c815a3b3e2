import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.posterior import average_covariance, compare_ranks, log_evidence
from spikefactor.posterior.chains.bridge import bridge
from spikefactor.posterior.over_k import _gathered
from spikefactor.sample import without_rows

SIMULATION = simulate_factor(200, simple_structure(8, 2, 0.7), random_seed=0)


def test_the_bridge_finds_the_constant_of_a_skewed_density():
    rng, law = np.random.default_rng(0), stats.loggamma(2)
    points = law.rvs((2, 500, 3), random_state=rng)
    found = bridge(lambda x: 7 + (2 * x - np.exp(x)).sum(), points, rng)
    assert found.log_evidence == pytest.approx(7, abs=3 * found.error)
    assert found.error < 0.03


@pytest.mark.parametrize("k", [0, 1, 2])
def test_evidence_is_the_prior_mean_of_the_likelihood(k):
    rng, count, p, n = np.random.default_rng(k), 200_000, 5, 5
    rows = simulate_factor(n, simple_structure(p, 1), random_seed=0).rows
    implied = rng.gamma(2, 1 / 4, (count, p, 1)) * np.eye(p)
    if k:
        mixing = stats.invwishart(4 + k - 1, 2 * np.eye(k)).rvs(count, random_state=rng)
        white = rng.standard_normal((count, p, k))
        implied += white @ mixing.reshape(count, k, k) @ white.mT
    misfit = np.linalg.solve(implied, rows.cov().to_numpy()).trace(axis1=1, axis2=2)
    densities = -n * (p * np.log(2 * np.pi) + np.linalg.slogdet(implied).logabsdet + misfit) / 2
    model = models.factor(rows, k, standardize=False, priors=models.Priors(variances=1.0))
    found = log_evidence(model, draws=1000, chains=2)
    assert found.log_evidence == pytest.approx(logsumexp(densities) - np.log(count), abs=0.15)


def test_the_semiparametric_model_has_no_evidence():
    with pytest.raises(sf.DataError, match="no evidence"):
        compare_ranks(SIMULATION.rows, [1], model=models.semiparametric)


def test_evidence_and_loo_find_the_true_k():
    result = compare_ranks(SIMULATION.rows, draws=200)
    table = result.to_pandas()
    assert list(table.index) == [1, 2, 3]
    assert result.choices["evidence"] == result.choices["k"] == 2
    assert table["loo_gap"][1] < -4 * table["loo_gap_error"][1]
    assert table["loo_gap"][2] > -2
    assert "evidence 2" in repr(result)


def test_without_rows_there_is_evidence_but_no_loo():
    result = compare_ranks(without_rows(sf.Sample.from_rows(SIMULATION.rows)), [1, 2], draws=200)
    assert result.choices["evidence"] == 2
    assert "elpd_loo" not in result.table
    assert "no LOO" in result.notes[0]


def test_the_averaged_covariance_covers_the_truth_in_the_datas_units():
    average = average_covariance(10 * SIMULATION.rows, ci_prob=0.9, draws=200)
    truth = 100 * SIMULATION.truth.covariance
    assert 0.75 < ((average["lower"] < truth) & (truth < average["upper"])).mean() <= 1
    assert average["weight"].sum() == pytest.approx(1)


def test_the_likeliest_values_of_k_take_the_weight_of_their_neighbours():
    spread = xr.DataArray([1, 2, 10, 10, 20, 30, 12, 9, 4, 2], {"k": range(10)})
    assert _gathered(spread).values.tolist() == [0, 0, 13, 10, 20, 30, 12, 15, 0, 0]


def test_the_average_is_linear_in_the_weights():
    def mean(*weights):
        probability = xr.DataArray(list(weights), {"k": [0, 2]})
        return average_covariance(SIMULATION.rows, probability=probability, draws=200)["mean"]

    np.testing.assert_allclose(mean(1, 3), mean(1, 0) / 4 + 3 * mean(0, 1) / 4, atol=0.02)
