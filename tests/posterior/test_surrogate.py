import numpy as np
import pytest

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.chains.surrogate import EVEN, Surrogate
from spikefactor.posterior.cost import Effort

PATTERN = {"a": "x1:x6", "b": "x7:x12"}


def incomplete(n, share, df=1000):
    """Return rows with scattered missing values, and one item that also depends on the next."""
    rows, rng = (
        simulate_factor(n, simple_structure(12, 2), random_seed=1).rows,
        np.random.default_rng(0),
    )
    rows = rows.set_axis([f"x{at + 1}" for at in range(12)], axis=1) / np.sqrt(
        rng.chisquare(df, (n, 1)) / df
    )
    rows["x1"] = rows["x1"].mask(rows["x2"] < rows["x2"].quantile(2 * share))
    return rows.mask(rng.random(rows.shape) < share)


def surrogate_of(model):
    return Sampler(model)._built_in_modes()[0].surrogate


@pytest.mark.parametrize(
    ("rows", "options", "is_even"),
    [
        ((1500, 0.08), {"k": 2}, True),
        ((400, 0.25), {"k": 2}, False),
        ((1500, 0.08), {"pattern": PATTERN}, True),
        ((400, 0, 4), {"k": 2, "likelihood": "student"}, False),
    ],
)
def test_the_draws_are_those_of_the_exact_density(rows, options, is_even, monkeypatch):
    model = models.factor(incomplete(*rows), **options)
    assert (surrogate_of(model).error < EVEN) == is_even
    quick = sf.sample_posterior(model)["posterior"].dataset
    monkeypatch.setattr(Surrogate, "of", lambda *_: None)
    exact = sf.sample_posterior(model, random_seed=1)["posterior"].dataset
    for name in {"loadings", "uniquenesses", "df", "mean"} & set(exact):
        sds = exact[name].std(("chain", "draw")) + 1e-12
        assert (abs((quick - exact)[name].mean(("chain", "draw"))) < 0.12 * sds).all()
        assert (abs(quick[name].std(("chain", "draw")) - sds) <= 0.1 * sds + 1e-12).all()


def test_the_weights_undo_a_small_error_and_refuse_a_large_one():
    surrogate, rng = (
        surrogate_of(models.factor(incomplete(1500, 0.08), 2)),
        np.random.default_rng(0),
    )

    def first_coordinate():
        found = surrogate.draw(Effort(tune=100), rng)
        return found and found[0][..., 0].mean() / surrogate.sds[0]

    right = first_coordinate()
    # This moves the surrogate's own mean by half an sd, and then by two.
    surrogate._slope[0] += 0.5 / surrogate.sds[0]
    assert first_coordinate() == pytest.approx(right, abs=0.1)
    surrogate._slope[0] += 1.5 / surrogate.sds[0]
    assert first_coordinate() is None
