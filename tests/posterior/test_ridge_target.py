"""Small cross-loadings in large samples: other coordinates, and the same posterior."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import spikefactor as sf
from spikefactor.models.settings import read_settings
from spikefactor.posterior import health_of
from spikefactor.posterior.chains import target_chains
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.targets import ridge_target
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget
from spikefactor.posterior.targets.ridge_target import RidgeTarget, confirmatory_target

TESTS = sf.datasets.holzinger_swineford().iloc[:, :13]
PATTERN = {
    name: list(TESTS.columns[span])
    for name, span in {"visual": np.s_[:4], "textual": np.s_[4:9], "speed": np.s_[9:]}.items()
}


def model_of(data, spread=0.2, **options):
    model = sf.models.factor(data, pattern=PATTERN, cross_loadings=spread, **options)
    return read_settings(model).design, model


def central(point, function):
    return (approx_fprime(point, function, 1e-5) + approx_fprime(point, function, -1e-5)) / 2


@pytest.mark.parametrize("options", [{}, {"groups": TESTS.index % 2, "invariance": "configural"}])
def test_the_density_is_the_plain_one_times_the_jacobian(options):
    built = model_of(TESTS, **options)
    plain, straight = ConfirmatoryTarget(*built), confirmatory_target(*built)
    point = 2 * np.random.default_rng(0).standard_normal(plain.size)

    def bent(at):
        return straight._bent(at[None])[0][0]

    value, gradient = straight(point)
    jacobian = np.linalg.slogdet(central(point, bent)).logabsdet
    assert value == pytest.approx(plain(bent(point))[0] + jacobian, abs=1e-6)
    np.testing.assert_allclose(gradient, central(point, lambda at: straight(at)[0]), atol=1e-5)


def test_both_coordinates_give_one_posterior(monkeypatch):
    built = model_of(TESTS, 0.15)
    assert isinstance(confirmatory_target(*built), RidgeTarget)
    straight = sf.sample_posterior(built[1])["posterior"]
    monkeypatch.setattr(ridge_target, "THIN", np.inf)
    plain = sf.sample_posterior(built[1])["posterior"]
    for name in ("loadings", "factor_correlation", "uniquenesses"):
        ours, theirs = (it[name].stack(at=["chain", "draw"]) for it in (straight, plain))
        assert (abs(ours.mean("at") - theirs.mean("at")) <= 0.12 * theirs.std("at") + 1e-9).all()
        np.testing.assert_allclose(ours.std("at"), theirs.std("at"), rtol=0.1, atol=1e-9)


def test_a_huge_sample_takes_few_steps():
    model = model_of(sf.Sample.from_covariance(TESTS.cov(), n_obs=300_000), 0.1)[1]
    posterior = sf.sample_posterior(model, repeat_seconds=0)
    assert health_of(posterior).healthy
    assert posterior["sample_stats"]["n_steps"].mean() < 5


def test_factors_that_the_data_do_not_settle_keep_the_plain_coordinates():
    noise = TESTS * 0 + np.random.default_rng(0).standard_normal(TESTS.shape)
    assert not isinstance(confirmatory_target(*model_of(noise)), RidgeTarget)


def test_nuts_gets_the_plain_coordinates(monkeypatch):
    monkeypatch.setattr(target_chains, "hamiltonian_chains", lambda *_: None)
    built = model_of(TESTS, 0.15)
    assert isinstance(confirmatory_target(*built), RidgeTarget)
    effort, rng = Effort(draws=10, tune=10, chains=1), np.random.default_rng(0)
    [chains] = Sampler(built[1]).run(effort, rng, progressbar=False)
    assert type(chains.target) is ConfirmatoryTarget
