"""The posteriors that `analyze` holds a fit against, each sampled within a limit on time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pymc as pm
import xarray as xr

from spikefactor import models
from spikefactor.errors import DataError
from spikefactor.factor import FactorFit
from spikefactor.models.bootstrap.refitting import refit_seconds
from spikefactor.models.gibbs.latent import sweep_seconds
from spikefactor.models.settings import require_no_open_model
from spikefactor.notes import Kind, Note
from spikefactor.posterior.chains.convergence import spent_seconds
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.diagnostics import LENIENT_RHAT, health_of
from spikefactor.posterior.sampling import sample_posterior
from spikefactor.sample import Sample, has_bounded_items
from spikefactor.suitability import unmet_need

# Draws a chain, of which the first that the time allows is taken. They are enough to place a
# posterior's centre and its intervals, which is all that the verdict reads.
LENGTHS, CHAINS = (500, 200), 2
# Only the shortest chain holds more loadings than this. Large models mix best.
MOST_LOADINGS = 1_000_000
# This many effective draws place a mean within a tenth of a posterior standard deviation.
ESS_FOR_CENTRE = 100

# Returns a posterior and its estimated time.
type Run = Callable[[], tuple[xr.DataTree, float]]


class Posterior(NamedTuple):
    """A posterior: its title, its model, and the fits that it is held against.

    By default it may take this `share` of the time. Its model is not even built if the
    `draw_seconds` of n rows, p features and k factors rule it out.
    """

    title: str
    build: Callable[..., pm.Model]
    methods: tuple[str, ...]
    share: float = 1.0
    draw_seconds: Callable[[int, int, int], float] = lambda n, p, k: 0.0

    def keys(self, name: str) -> dict[str, str]:
        """Return the key of each of its comparisons in an analysis, with the fit's method."""
        return {f"{name}_vs_{method}": method for method in self.methods}


# The first is always sampled. The copula is the one independent check. The semiparametric posterior
# can disagree with MDFA only through a boundary or a second mode, which matter in small problems,
# where it is cheap.
POSTERIORS = {
    "factor": Posterior("Gaussian factor", models.factor, ("mdfa", "ml")),
    "copula": Posterior(
        "copula",
        lambda data, k, standardize: models.copula(data, k),
        ("mdfa",),
        0.06,
        draw_seconds=sweep_seconds,
    ),
    "semiparametric": Posterior(
        "semiparametric",
        models.semiparametric,
        ("mdfa",),
        0.02,
        draw_seconds=lambda n, p, k: refit_seconds(min(n, p), p),
    ),
    "student": Posterior(
        "Student-t factor", partial(models.factor, likelihood="student"), ("mdfa", "ml")
    ),
    "spiked": Posterior("Gaussian spiked", models.spiked, ("ppca",)),
}
# Heavy tails are already weighted in the prepared sample, and the spiked model has other factors
# by design. So neither of those two posteriors can change the verdict.
DECISIVE = ("factor", "copula", "semiparametric")
TOO_SLOW = "It would take longer than is allowed. Allow more sampling seconds."


def obstacle(name: str, sample: Sample) -> str | None:
    """Return why a posterior does not suit the sample, or None."""
    if need := unmet_need("student_t" if name == "student" else name, sample):
        return f"It needs {need}."
    if name == "student" and has_bounded_items(sample):
        return "Bounded items have no heavy tails, and their extremes are no outliers."
    return None


def planned_run(name: str, sample: Sample, fit: FactorFit, seconds: float, seed: int) -> Run:
    """Build one of `POSTERIORS` on the fit's terms, and return the call that samples it.

    PyTensor builds graphs under global settings, so only that call may go to another thread.
    """
    if reason := obstacle(name, sample):
        raise DataError(reason)
    require_no_open_model("A comparison")
    entry = POSTERIORS[name]
    if seconds <= CHAINS * LENGTHS[-1] * entry.draw_seconds(sample.n_obs, sample.n_features, fit.k):
        raise DataError(TOO_SLOW)
    model = entry.build(sample, fit.k, standardize=fit.standardize)
    sampler = Sampler(model)
    usual = sampler.default_effort()
    most = max(MOST_LOADINGS // sampler.size.parameters, LENGTHS[-1])
    efforts = (usual._replace(draws=each, chains=CHAINS) for each in LENGTHS if each <= most)
    if not (effort := next(filter(None, (sampler.within(it, seconds) for it in efforts)), None)):
        raise DataError(TOO_SLOW)

    def run() -> tuple[xr.DataTree, float]:
        with _without_warnings():
            posterior = sample_posterior(
                model,
                rotation=fit.rotation,
                draws=effort.draws,
                chains=effort.chains,
                max_treedepth=effort.maxdepth,
                progressbar=False,
                random_seed=seed,
            )
        return posterior, spent_seconds(sampler, effort, posterior["sample_stats"].dataset)

    return run


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Hold back the sampler's warnings, which ask for longer chains than the verdict needs."""
    logger, silence = logging.getLogger("spikefactor"), logging.Filter("none")
    logger.addFilter(silence)
    try:
        yield
    finally:
        logger.removeFilter(silence)


def doubts_of(name: str, posterior: xr.DataTree) -> list[Note]:
    """Return a note if a posterior's chains do not even settle its centre."""
    health = health_of(posterior)._replace(rhat_limit=LENIENT_RHAT, ess_limit=ESS_FOR_CENTRE)
    text = (
        f"The {POSTERIORS[name].title} posterior is rough: R-hat {health.rhat:.2f}, effective "
        f"sample size {health.ess:.0f}, {health.divergences} divergences. Take its intervals "
        "from sample_posterior, which runs longer chains."
    )
    return [] if health.healthy else [Note(Kind.SAMPLING, text)]
