import numpy as np
import pytest

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.chains.surrogate import Surrogate
from spikefactor.posterior.chains.whitening import from_curvature

PATTERN = {"a": "x1:x6", "b": "x7:x12"}


def incomplete(n, share, p=12, k=2):
    """Return rows with scattered missing values, and one item that also depends on the next."""
    rows = simulate_factor(n, simple_structure(p, k), random_seed=1).rows
    rows.columns = [f"x{at + 1}" for at in range(p)]
    rows["x1"] = rows["x1"].mask(rows["x2"] < rows["x2"].quantile(2 * share))
    return rows.mask(np.random.default_rng(0).random(rows.shape) < share)


@pytest.mark.parametrize(
    ("n", "share", "options", "is_close"),
    [
        (1500, 0.08, {"k": 2}, True),
        (400, 0.25, {"k": 2}, False),
        (1500, 0.08, {"pattern": PATTERN}, True),
    ],
)
def test_the_draws_are_those_of_the_exact_density(n, share, options, is_close, monkeypatch):
    model, kept = models.factor(incomplete(n, share), **options), ["loadings", "uniquenesses"]
    assert Sampler(model)._built_in_modes()[0].surrogate.is_close == is_close
    quick = sf.sample_posterior(model)["posterior"].dataset[kept]
    monkeypatch.setattr(Surrogate, "of", lambda *_: None)
    exact = sf.sample_posterior(model, random_seed=1)["posterior"].dataset[kept]
    for name in kept:
        sds = exact[name].std(("chain", "draw")) + 1e-12
        assert (abs((quick - exact)[name].mean(("chain", "draw"))) < 0.12 * sds).all()
        assert (abs(quick[name].std(("chain", "draw")) - sds) <= 0.1 * sds + 1e-12).all()


def test_draws_that_reach_where_it_is_wrong_are_not_taken():
    surrogate = Sampler(models.factor(incomplete(1500, 0.08), 2))._built_in_modes()[0].surrogate
    white = np.random.default_rng(0).standard_normal((1, 200, surrogate.size))
    whitening = from_curvature(surrogate, surrogate.centre)
    assert surrogate.stands_in_at(whitening(white))
    assert not surrogate.stands_in_at(whitening(3 * white))
