"""Weigh chains that sit in separate modes, and mix them into draws of the whole posterior."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.chains.bridge import DRAWS_PER_PARAMETER, Evidence, bridge
from spikefactor.posterior.chains.sampler import Chains
from spikefactor.posterior.draws import Draws

# A mode with less of the mass than this is mixed in without a note.
NOTABLE = 0.01
# Where the draws are too few for a bridge, this many give the mean log-density.
DENSITY_DRAWS = 200


def total_evidence(modes: Sequence[Chains], rng: np.random.Generator) -> Evidence:
    """Add up the modes' masses."""
    values, errors = np.transpose([_mass(each, rng) for each in modes])
    return Evidence(float(logsumexp(values)), float(np.linalg.norm(softmax(values) * errors)))


def _mass(chains: Chains, rng: np.random.Generator) -> Evidence:
    """Return a mode's mass: by a bridge, or else as its mean log-density plus its entropy.

    Gibbs chains have no density at hand, so they bring an estimate of their own.
    """
    if chains.start:
        return Evidence(chains.mass, np.nan)
    density, points = chains.target, chains.points
    assert density is not None
    assert points is not None
    flat = points.reshape(-1, points.shape[-1])
    if len(flat) >= 2 * DRAWS_PER_PARAMETER * flat.shape[1]:
        return bridge(lambda point: density(point)[0], points, rng)
    values = [density(point)[0] for point in flat[:: max(len(flat) // DENSITY_DRAWS, 1)]]
    entropy = np.log(2 * np.pi * math.e * flat.var(axis=0)).sum() / 2
    return Evidence(float(np.mean(values) + entropy), np.nan)


def mix(
    modes: Sequence[Chains], features: Sequence[object], rng: np.random.Generator
) -> tuple[Chains, list[Note]]:
    """Take each draw from a mode chosen by its mass, and say so."""
    if len(modes) == 1:
        return modes[0], []
    weights = softmax([_mass(each, rng).log_evidence for each in modes])
    shape = modes[0].variables.sizes["chain"], modes[0].variables.sizes["draw"]
    chosen = xr.DataArray(rng.choice(len(modes), shape, p=weights), dims=("chain", "draw"))
    numbered = [it.statistics.assign(mode=xr.full_like(chosen, at)) for at, it in enumerate(modes)]
    variables, statistics = (
        xr.concat(parts, "rival").isel(rival=chosen)
        for parts in ([it.variables for it in modes], numbered)
    )
    places = chosen.values.ravel(), np.arange(chosen.size)
    draws = Draws(
        *(np.stack(part)[places] for part in zip(*(it.draws for it in modes), strict=True))
    )
    mixture = Chains(variables, draws, statistics)
    return mixture, _notes(modes, weights, features)


def _notes(modes: Sequence[Chains], weights: Array, features: Sequence[object]) -> list[Note]:
    notable = np.flatnonzero(weights > NOTABLE).tolist()
    if len(notable) < 2:
        return []
    shares = [modes[at].draws.standardized().uniquenesses.mean(axis=0) for at in notable]
    ranges = np.ptp(shares, axis=0)
    names = [features[at] for at in np.flatnonzero(ranges > ranges.max() / 2).tolist()]
    text = (
        f"The posterior has {len(notable)} separate modes, with the weights "
        f"{', '.join(f'{weight:.2f}' for weight in weights[notable])}. They differ most in "
        f"{list_names(names)}. The draws mix them, so a mean may describe none of them: "
        "sample_stats['mode'] tells them apart. The data probably have more factors."
    )
    return [Note(Kind.SEVERAL_MODES, text, names)]
