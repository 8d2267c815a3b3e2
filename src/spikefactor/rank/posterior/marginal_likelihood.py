"""The marginal likelihood of k dimensions, with the noise and the misfit integrated out.

The whitened matrix is Wishart with ν degrees of freedom, where 1/ν = 1/n + ε². The misfit ε is
zero or log-uniform, and is summed over. log Ψ is flat, and is integrated by Laplace's method.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.rank.posterior.noise import SHORT_STEP, Noise, Whitened
from spikefactor.rank.posterior.spikes import Spikes, strength_behind, weigh_spikes
from spikefactor.rank.posterior.strengths import log_pooling

# The prior chance that the model holds exactly, and otherwise the range of ε, which is about the
# root mean square of the residual correlations.
EXACT_CHANCE = 0.8
MISFIT_RANGE = (0.005, 0.15)
# Values of log ν closer than this give the same evidence for one k against the next. The grid is
# no finer than the posterior of log ν either, whose sd is about 2/m.
FINEST_DOF_STEP = 0.04
# Values of ν whose log probability is this far below the best are left out.
NEGLIGIBLE = 6.0
# Ψ is settled once a step promises less log evidence than this for each feature.
SETTLED = 0.003
MOST_STEPS = 20
# A step that fails is tried at this share.
SHORTER_STEP = 0.3
# The quadratic approximation is trusted for this much further log evidence. Near the identified
# limit its curvature almost vanishes, and it would promise many times what a step gains.
TRUSTED_GAIN = 1.5
# A count is near the limit if (m − k)² is at most this many times the noise's parameters, which
# then take half of the bulk's degrees of freedom.
CRAMPED = 4
# A spike of this many times the detection limit needs no weighing to be counted.
CLEAR = 2.5
# An eigenvalue this many times the next is a cliff.
CLIFF = 1.5
# With more features, weighing all eigenvalues above the mean would take most of the time.
MOST_PROBED = 150


class Evidence(NamedTuple):
    """What the data say for one k. `dof` and `spikes` are those of the most probable ν."""

    log_evidence: float
    whitened: Whitened
    dof: float
    exact_chance: float
    spikes: Spikes


class SpikedModel:
    """The evidence for any k, up to a constant.

    Construction finds the `starts` of a search over k. One is the number of clear spikes. But many
    spikes of one size hide each other and pass for misfit, so the others are the last cliff among
    the eigenvalues and, if there seems to be misfit, the number above their mean.
    """

    def __init__(self, noise: Noise, floor: float) -> None:
        self.noise, self._floor = noise, floor
        self._dofs, self._log_dof_weights = _misfit_grid(noise.size, noise.dof)
        pilot, whitened = 0, noise.start
        while (count := self._clear_spikes(pilot, whitened)) > pilot:
            pilot, whitened = count, self._settle(count, whitened)
        self._settled, values = {pilot: whitened}, noise.start.values[: noise.largest_k + 1]
        self._cliff = int(np.flatnonzero(values[:-1] > CLIFF * values[1:]).max(initial=-1)) + 1
        self.starts = [pilot, max(pilot, self._cliff)]
        if noise.p <= MOST_PROBED and self._likeliest_dof(pilot, whitened) < noise.dof:
            self.starts.append(max(pilot, int(np.count_nonzero(values[:-1] > 1))))
        # log|S|/m. For p > n, W's determinant stands in for it, and varies a little with Ψ.
        self._log_volume = np.log(whitened.values).mean() + whitened.log_volume / noise.size

    def evidence(self, k: int) -> Evidence:
        """Return the evidence at the mode of log Ψ.

        Near the identified limit Ψ can bend to fit almost anything. There may then be one mode with
        much misfit and another with none, so the second is sought as well. In a large matrix a
        count short of a cliff has no chance at any Ψ, and is not worth a decomposition.
        """
        nearest = min(self._settled, key=lambda done: abs(done - k))
        if self.noise.is_large and k < self._cliff:
            return self._integrate(k, self._settled[nearest])
        found = self._integrate(k, self._settle(k, self._settled[nearest]))
        if found.dof < self.noise.dof and (self.noise.size - k) ** 2 <= CRAMPED * self.noise.spent:
            exact = self._integrate(k, self._settle(k, found.whitened, is_exact=True))
            found = max(found, exact, key=lambda each: each.log_evidence)
        self._settled[k] = found.whitened
        return found

    def _integrate(self, k: int, whitened: Whitened) -> Evidence:
        """Integrate over the spikes, over log Ψ around this mode, and over ν."""
        rough = self._rough(k, whitened)
        nodes = np.argsort(-rough)[: np.count_nonzero(rough > rough.max() - NEGLIGIBLE)]
        dofs = self._dofs[nodes]
        spikes = weigh_spikes(whitened.values, k, dofs, self._floor)
        slope, move, log_det = self.noise.scoring(whitened, spikes, dofs)
        # The mode of log Ψ was found for the first ν, and lies a little apart for the others.
        gain, settled = dofs / 4 * np.vecdot(slope, move), self._settled_gain(dofs[0])
        gain = (gain - max(gain[0] - settled, 0)).clip(0, settled + TRUSTED_GAIN)
        joint = (
            self._log_dof_weights[nodes]
            + dofs / 2 * self.noise.size * (1 + self._log_volume)
            + self._height(whitened, spikes, dofs)
            + spikes.log_orderings()
            + log_pooling(spikes, self._floor * np.sqrt(self.noise.size / dofs))
            + gain
            - (log_det + self.noise.spent * np.log(dofs)) / 2
        )
        total, best = np.logaddexp.reduce(joint), joint.argmax()
        exact_chance = np.exp(joint[nodes == 0] - total).sum()
        return Evidence(total, whitened, dofs[best], exact_chance, spikes.at(best))

    def _settled_gain(self, dof: float) -> float:
        """Return the log evidence below which a step in log Ψ is not worth taking.

        The quadratic approximation then gives what the step would gain.
        """
        if self.noise.is_large:
            return dof * self.noise.size / 4 * SHORT_STEP**2
        return SETTLED * self.noise.p

    def _height(self, whitened: Whitened, spikes: Spikes, dofs: Array) -> Array:
        """Return the log likelihood of Ψ, with the spikes integrated out."""
        null = whitened.log_volume + whitened.values.sum()
        return spikes.log_factor - dofs / 2 * null

    def _settle(self, k: int, whitened: Whitened, *, is_exact: bool = False) -> Whitened:
        """Climb to the mode of log Ψ by scoring, at the most probable ν or with no misfit."""
        dof: Array = np.zeros(1)
        for _ in range(MOST_STEPS):
            if (best := self._dofs[:1] if is_exact else self._likeliest_dof(k, whitened)) != dof:
                dof, spikes = best, weigh_spikes(whitened.values, k, best, self._floor)
            slope, move, _ = self.noise.scoring(whitened, spikes, dof)
            if dof / 4 * np.vecdot(slope, move) < self._settled_gain(dof[0]):
                break
            for share in (1, SHORTER_STEP):
                trial = self.noise.moved(whitened, share * move[0])
                tried = weigh_spikes(trial.values, k, dof, self._floor)
                if self._height(trial, tried, dof) > self._height(whitened, spikes, dof):
                    whitened, spikes = trial, tried
                    break
            else:
                break
        return whitened

    def _rough(self, k: int, whitened: Whitened) -> Array:
        """Approximate the log posterior of each ν from the bulk's spread, to choose among them."""
        bulk = whitened.values[k:]
        stein = len(bulk) * np.log(bulk.mean()) - np.log(bulk).sum()
        spent = k * self.noise.size - k * (k - 1) / 2 + self.noise.spent
        return self._log_dof_weights - self._dofs / 2 * stein - spent / 2 * np.log(self._dofs)

    def _likeliest_dof(self, k: int, whitened: Whitened) -> Array:
        return self._dofs[self._rough(k, whitened).argmax(keepdims=True)]

    def _clear_spikes(self, k: int, whitened: Whitened) -> int:
        ratio = self.noise.size / self._likeliest_dof(k, whitened)
        is_clear = strength_behind(whitened.values, ratio) > CLEAR * np.sqrt(ratio)
        return min(int(is_clear.sum()), self.noise.largest_k)


def _misfit_grid(size: int, n: float) -> tuple[Array, Array]:
    """Return values of ν that fall from n, and the log of their prior times Wishart's constant."""
    least, most = MISFIT_RANGE
    lowest = max(1 / (1 / n + most**2), size)
    step = max(FINEST_DOF_STEP, 2.5 / size)
    dofs = n * np.exp(-step * np.arange(max(np.log(n / lowest), 0) // step + 1))
    # Each value stands for the misfits up to halfway to the next.
    misfit = np.sqrt(np.exp(step / 2) / dofs - 1 / n)
    below = (np.log(misfit / least) / np.log(most / least)).clip(0, 1)
    below[-1] = 1
    chance = np.diff(EXACT_CHANCE + (1 - EXACT_CHANCE) * below, prepend=0)
    dofs, chance = dofs[chance > 0], chance[chance > 0]
    log_gamma = [sum(map(lgamma, ((dof - np.arange(size)) / 2).tolist())) for dof in dofs]
    return dofs, np.log(chance) + size * dofs / 2 * (np.log(dofs / 2) - 1) - log_gamma
