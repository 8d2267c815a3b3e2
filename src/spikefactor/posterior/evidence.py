"""The marginal likelihood of a model."""

import math

import pymc as pm

from spikefactor.errors import DataError
from spikefactor.models.settings import read_settings
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.parallel import generator
from spikefactor.posterior.chains.bridge import DRAWS_PER_PARAMETER, Evidence
from spikefactor.posterior.chains.convergence import REPEAT_SECONDS, effort_of, run_sampler
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.cost import Effort

DEFAULT = Effort()


def log_evidence(
    model: pm.Model,
    *,
    draws: int | None = None,
    chains: int = DEFAULT.chains,
    target_accept: float = DEFAULT.target_accept,
    random_seed: Seed = DEFAULT_SEED,
) -> Evidence:
    """Sample a spiked or factor model, and estimate the evidence of its rows in its own units.

    Examples
    --------
    >>> from spikefactor import datasets, models
    >>> model = models.factor(datasets.holzinger_swineford().iloc[:, :4], 1)
    >>> log_evidence(model, draws=500, chains=2).error < 0.1
    True
    """
    sampler, effort = evidence_sampler(model, draws, chains, target_accept)
    rng = generator(random_seed)
    run = run_sampler(sampler, effort, rng, REPEAT_SECONDS * (draws is None), progressbar=True)
    run.warn()
    return run.evidence(rng)


def evidence_sampler(
    model: pm.Model,
    draws: int | None,
    chains: int = DEFAULT.chains,
    target_accept: float = DEFAULT.target_accept,
) -> tuple[Sampler, Effort]:
    """Refuse a model with no evidence, or a run too short for it."""
    if (kind := read_settings(model).kind) in ("semiparametric", "copula"):
        raise DataError(
            f"The {kind} model gives no density for the rows, so it has no evidence and no LOO. "
            "Use models.factor or models.spiked."
        )
    sampler = Sampler(model, nuts=True)
    if kind == "confirmatory" or any(
        it.flips.any() and not it.rotates for it in sampler.symmetries
    ):
        raise DataError(
            "The model has a mirror image of each mode, so the chains do not see all its evidence. "
            "Compare it by LOO, or give one loading of each factor a positive prior."
        )
    draws = DEFAULT.draws if draws is None else draws
    effort, count = effort_of(sampler, draws, chains, None, target_accept), sampler.size.parameters
    if effort.draws < (needed := math.ceil(2 * DRAWS_PER_PARAMETER * count / effort.chains)):
        raise DataError(
            f"The evidence of {count:,} parameters needs draws={needed} or more. "
            "Ask for that, or use rank_posterior, which needs no draws."
        )
    return sampler, effort
