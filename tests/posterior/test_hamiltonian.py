import numpy as np
import pytest
from scipy import stats

from spikefactor.posterior.chains import hamiltonian
from spikefactor.posterior.cost import Effort


def log_gamma(points):
    """Return the density of z, where 4 exp(z/2) has a gamma law of shape 4."""
    return (2 * points - 4 * np.exp(points / 2)).sum(axis=1), 2 - 2 * np.exp(points / 2)


# At the lower rate the steps are long, and many paths are tried again.
@pytest.mark.parametrize("target_accept", [0.2, 0.8])
def test_the_chains_keep_a_skewed_law(target_accept, monkeypatch):
    monkeypatch.setattr(hamiltonian, "STICKY", 1)
    effort = Effort(1500, 100, 16, target_accept)
    points, _ = hamiltonian.hamiltonian_chains(log_gamma, 6, effort, np.random.default_rng(0))
    values = 4 * np.exp(points[:, ::10].ravel() / 2)
    assert stats.kstest(values, stats.gamma(4).cdf).pvalue > 0.01


def test_a_density_far_from_normal_is_left_to_nuts():
    def narrow(points):
        return -500 * (points**2).sum(axis=1), -1000 * points

    assert hamiltonian.hamiltonian_chains(narrow, 3, Effort(), np.random.default_rng(0)) is None
