"""Posteriors whose scales span many orders, and the limit on the work that any may take."""

import numpy as np
import pytest

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.models.settings import read_settings
from spikefactor.posterior import health_of
from spikefactor.posterior.chains import target_chains
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.chains.whitening import Whitened, Whitening, at_mode
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget
from spikefactor.posterior.targets.target import Target
from spikefactor.robustness.posteriors import planned_run


class Ridges(Target):
    """A normal density whose sds fall from 1 to 1e-5, in directions that mix all coordinates."""

    size = 30
    root = (
        np.geomspace(1, 1e5, 30)[:, None]
        * np.linalg.qr(np.sin(np.arange(900.0) ** 2).reshape(30, 30)).Q
    )

    def __call__(self, point):
        white = self.root @ (point - 1)
        return -white @ white / 2, -white @ self.root

    def variables(self, points):
        return {}


def test_the_whitening_finds_the_mode_and_the_widths_of_narrow_ridges():
    whitening = at_mode(Ridges(), np.zeros(30))
    assert Whitened(Ridges(), whitening)(np.zeros(30))[0] > -0.2
    np.testing.assert_allclose(np.linalg.svdvals(whitening.root @ Ridges.root.T), 1, rtol=0.01)


@pytest.mark.parametrize("invariance", ["configural", "scalar", "approximate"])
def test_whitening_group_by_group_gives_the_covariance_of_the_whole_hessian(invariance):
    rows = simulate_factor(80_000, simple_structure(8, 2), random_seed=0).rows
    pattern = {"a": list(rows.columns[:4]), "b": list(rows.columns[4:])}
    model = models.factor(rows, pattern=pattern, groups=rows.index % 4, invariance=invariance)
    target = ConfirmatoryTarget(read_settings(model).design, model)
    by_groups, axes = at_mode(target, np.zeros(target.size)), np.eye(target.size)
    assert len(by_groups.own) == 3
    root = by_groups(axes) - by_groups.centre
    np.testing.assert_allclose(by_groups.by_white(axes), root.T, atol=1e-9)
    below, above = (target.stacked(by_groups.centre + it * root)[1] for it in (-0.5, 0.5))
    np.testing.assert_allclose(np.linalg.svdvals((below - above) @ root.T), 1, rtol=0.1)


def test_the_slowest_run_stays_within_the_seconds_allowed(monkeypatch):
    rows = simulate_factor(200, simple_structure(8, 2), random_seed=0).rows
    sample = sf.Sample.from_rows(rows.mask(np.eye(200, 8, dtype=bool)))
    # Unwhitened ridges make NUTS take every step that it may.
    scales = np.linalg.inv(Ridges.root[:23, :23]).T
    monkeypatch.setattr(target_chains, "at_mode", lambda _, start: Whitening(start, scales))
    posterior, spent = planned_run("factor", sample, sf.fit_factors(sample, 2), 2.0, 0)()
    steps, sampler = posterior["sample_stats"]["n_steps"], Sampler(models.factor(sample, 2))
    assert steps.median() == steps.max() == 15
    assert sampler.seconds(Effort(500, chains=2)) * 3 < spent <= 2.0
    assert sampler.within(Effort(), 0.5) is None


def test_a_curved_ridge_is_sampled_by_gibbs_steps():
    # The second factor is all but the first item's own, so only λ² + u of that item is known.
    pattern = [[0.7, 0.6, 0.7, 0.5, 0.6, 0.5], [0.7, 0.15, 0.1, 0, 0, -0.1]]
    model = models.factor(simulate_factor(500, np.transpose(pattern), random_seed=0).rows, 2)
    posterior = sf.sample_posterior(model, repeat_seconds=0)
    assert health_of(posterior).healthy
    assert not posterior["sample_stats"].data_vars


def test_thinned_gibbs_steps_and_paths_give_one_posterior(monkeypatch):
    model = models.factor(sf.datasets.holzinger_swineford().iloc[:80, :9], 2)
    by_paths = sf.sample_posterior(model)["posterior"].dataset
    monkeypatch.setattr(target_chains, "hamiltonian_chains", lambda *_: None)
    by_gibbs = sf.sample_posterior(model)
    assert not by_gibbs["sample_stats"].data_vars
    for name in ("loadings", "uniquenesses"):
        first, second = (
            it[name].stack(at=["chain", "draw"]) for it in (by_paths, by_gibbs.posterior)
        )
        assert (abs(first.mean("at") - second.mean("at")) < 0.12 * first.std("at")).all()
        np.testing.assert_allclose(first.std("at"), second.std("at"), rtol=0.12)


@pytest.mark.parametrize("build", [models.spiked, models.factor])
def test_a_posterior_too_large_to_whiten_is_the_same_by_its_coordinates(build, monkeypatch):
    model = build(simulate_factor(300, simple_structure(20, 2), random_seed=0).rows, 2)
    whitened = sf.sample_posterior(model)["posterior"]["loadings"]
    monkeypatch.setattr(target_chains, "MOST_WHITENED", 0)
    scaled = sf.sample_posterior(model)
    assert "depth" not in scaled["sample_stats"]
    first, second = (
        it.stack(at=["chain", "draw"]) for it in (whitened, scaled["posterior/loadings"])
    )
    assert (abs(first.mean("at") - second.mean("at")) < 0.15 * first.std("at")).all()
    np.testing.assert_allclose(first.std("at"), second.std("at"), rtol=0.15)


def test_the_depth_is_a_whole_number():
    model = models.factor(sf.datasets.holzinger_swineford().iloc[:, :4], 1)
    with pytest.raises(sf.DataError, match="max_treedepth"):
        sf.sample_posterior(model, max_treedepth=0)
