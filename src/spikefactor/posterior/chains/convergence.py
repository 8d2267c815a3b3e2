"""Run the sampler until its checks pass, within a limit on time."""

import logging
from typing import NamedTuple

import numpy as np
import xarray as xr

from spikefactor.arguments import proportion, whole_number
from spikefactor.memory import require_memory
from spikefactor.models.observation import observed_rows
from spikefactor.models.settings import UNSHRUNK, datum
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.chains.bridge import Evidence
from spikefactor.posterior.chains.modes import mix, total_evidence
from spikefactor.posterior.chains.sampler import Chains, Sampler
from spikefactor.posterior.confirmatory.factor_signs import with_steady_signs
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.diagnostics import LENIENT_RHAT, SMALLEST_ESS, Health, diagnose
from spikefactor.posterior.draws import Draws

# A run that diverged is repeated with the next of these acceptance rates, and so with shorter
# steps. There are as many repeats at most.
CAREFUL_ACCEPTANCE = (0.93, 0.98, 0.995)
# Chains that have not mixed get between these times the draws, as their ESS asks.
LENGTHENING = 2, 4
# So do those that pass narrowly, since some quantity that was not checked would then fail. Short
# chains, which only a costly model gets, need no more than this share of their draws.
AMPLE_ESS, AMPLE_SHARE = 2 * SMALLEST_ESS, 0.2
# The processor time that repeats are expected to take at most, in all.
REPEAT_SECONDS = 60.0
# Nor does a repeat hold more numbers than this, beside the earlier chains.
MOST_REPEATED_ENTRIES = 100_000_000
# The sampler's store, the loadings, their rotation and the work on them each hold every draw.
COPIES = 5
# A compiled gradient is quicker than the estimate has it, so that allows for this many a draw.
USUAL_STEPS = 31
# R-hat needs four draws in each half of a half-chain.
FEWEST_DRAWS = 16
# These are checked through Σ. Where the factors may rotate, so are the loadings, since those of
# a surplus factor are not identified.
OF_COVARIANCE = ("uniquenesses", "noise", "excess_df")
OF_LOADINGS = ("loadings", "raw_loadings", *UNSHRUNK.values())


class Run(NamedTuple):
    """The chains that were kept, those of each mode, their checks, and how they came about."""

    chains: Chains
    modes: list[Chains]
    health: Health
    notes: list[Note]
    log_units: float

    @property
    def draws(self) -> Draws:
        """The draws of Σ."""
        return self.chains.draws

    def evidence(self, rng: np.random.Generator) -> Evidence:
        """Return the marginal likelihood, in the model's own units."""
        value, error = total_evidence(self.modes, rng)
        return Evidence(value + self.log_units, error)

    def warn(self, *others: Note) -> list[Note]:
        """Log the checks that failed, as PyMC does, and other doubts. Return them all."""
        for doubt in (doubts := [*self.health.advice(), *others]):
            logging.getLogger("spikefactor").warning(doubt)
        return doubts


def effort_of(
    sampler: Sampler,
    draws: int | None = None,
    chains: int | None = None,
    tune: int | None = None,
    target_accept: float = Effort().target_accept,
    max_treedepth: int | None = None,
) -> Effort:
    """Check the sampler's options, and refuse a run that would not fit in memory."""
    sampler.try_surrogate()
    default = sampler.default_effort()
    depth = default.maxdepth if max_treedepth is None else max_treedepth
    effort = Effort(
        whole_number("draws", default.draws if draws is None else draws, FEWEST_DRAWS),
        default.tune if tune is None else whole_number("tune", tune, FEWEST_DRAWS),
        whole_number("chains", default.chains if chains is None else chains, 1),
        proportion("target_accept", target_accept),
        whole_number("max_treedepth", depth, 1),
    )
    require_memory(
        COPIES * effort.chains * effort.draws * sampler.size.parameters,
        f"{effort.chains * effort.draws:,} draws of {sampler.size.parameters:,} parameters",
        "Ask for fewer draws, chains or factors, or select fewer features.",
    )
    return effort


def run_sampler(
    sampler: Sampler,
    effort: Effort,
    rng: np.random.Generator,
    spare_seconds: float,
    *,
    progressbar: bool = False,
) -> Run:
    """Sample once, and again with more care while the checks fail and the spare time lasts.

    Chains that are merely too short are kept, and the new ones follow them.
    """
    kept: list[Chains] = []
    for repeats in range(len(CAREFUL_ACCEPTANCE) + 1):
        modes = _following(kept, sampler.run(effort, rng, progressbar=progressbar))
        if sampler.has_pattern:
            modes = [it._replace(variables=with_steady_signs(it.variables)) for it in modes]
        length, care = modes[0].variables.sizes["draw"], effort.target_accept
        health = _worst([_health(sampler, each) for each in modes])
        ample = 0 if sampler.own else min(AMPLE_ESS, AMPLE_SHARE * effort.chains * length)
        wanted = max(health.ess_limit, ample)
        is_ample = health.mixed and health.ess >= wanted
        if (is_ample and health.healthy) or repeats == len(CAREFUL_ACCEPTANCE):
            break
        times = 1 if is_ample else int(np.clip(np.ceil(wanted / max(1, health.ess)), *LENGTHENING))
        # Each run of a compiled model settles its factors' order and signs anew.
        is_sound = not (health.divergences or sampler.graph) and health.rhat <= LENIENT_RHAT
        kept = modes if is_sound else []
        effort = effort._replace(draws=length * (times - is_sound))
        if health.divergences:
            rates = (rate for rate in CAREFUL_ACCEPTANCE if rate > care)
            effort = effort._replace(target_accept=next(rates, care))
        spare_seconds -= spent_seconds(sampler, effort, modes[0].statistics)
        held = effort.chains * length * times * sampler.size.parameters
        if spare_seconds < 0 or held > MOST_REPEATED_ENTRIES:
            break
    rate = "" if sampler.own else f" with a target acceptance rate of {care}"
    text = f"The first chains did not clearly pass their checks, so these have {length:,} draws"
    notes = [Note(Kind.SAMPLING, f"{text}{rate}.")] if repeats else []
    features = sampler.model.coords.get("feature") or ()
    features = features if len(features) == sampler.size.p else range(sampler.size.p)
    chains, on_modes = mix(modes, features, rng)
    return Run(chains, modes, health, notes + on_modes, _log_units(sampler))


def _following(earlier: list[Chains], later: list[Chains]) -> list[Chains]:
    """Append the later chains to the earlier ones, if both sampled the same modes in one way."""
    first, second = (
        [(id(it.target), id(it.start), set(it.statistics)) for it in run]
        for run in (earlier, later)
    )
    return list(map(_joined, earlier, later)) if first == second else later


def _joined(first: Chains, second: Chains) -> Chains:
    count, start = first.variables.sizes["chain"], first.variables.sizes["draw"]

    def by_chain(*parts: Array) -> Array:
        whole = np.concatenate([np.stack(np.split(it, count)) for it in parts], axis=1)
        return whole.reshape(sum(map(len, parts)), *whole.shape[2:])

    variables, statistics = (
        xr.concat([before, after.assign_coords(draw=after["draw"] + start)], "draw")
        for before, after in (
            (first.variables, second.variables),
            (first.statistics, second.statistics),
        )
    )
    points = [it.points for it in (first, second) if it.points is not None]
    return first._replace(
        variables=variables,
        draws=Draws(*map(by_chain, first.draws, second.draws)),
        statistics=statistics,
        points=np.hstack(points) if points else None,
    )


def _log_units(sampler: Sampler) -> float:
    """Return the Jacobian from the data's units, in which a built-in graph observes its rows."""
    model = sampler.model
    if not (sampler.graph and sampler.settings.exploratory and "rows" in model):
        return 0.0
    rows, weights = observed_rows(model)
    return float(weights @ ~np.isnan(rows) @ np.log(datum(model, "scale")))


def spent_seconds(sampler: Sampler, effort: Effort, statistics: xr.Dataset) -> float:
    """Estimate the time of a run whose chains take as many steps as these did."""
    usual = sampler.seconds(effort)
    steps = float(statistics["n_steps"].mean()) if "n_steps" in statistics else 0.0
    if sampler.graph:
        return usual * max(steps / USUAL_STEPS, 1)
    if steps and "depth" not in statistics:
        return min(usual, sampler.stepping_seconds(effort, steps))
    return usual + sampler.fallback_seconds(effort, steps)


def _health(sampler: Sampler, chains: Chains) -> Health:
    variables, skipped = chains.variables, sampler.settings.names.intersection(OF_COVARIANCE)
    if sampler.graph is None and "factor_correlation" not in variables:
        skipped |= set(OF_LOADINGS)
    elif sampler.graph and (first := sampler.symmetries[0]).rotates:
        behind = sampler.graph.behind(first.structure.loadings)
        skipped |= behind.intersection(first.axes) | set(OF_LOADINGS)
    others = [each.values for name, each in variables.items() if name not in skipped]
    none = np.zeros((variables.sizes["chain"], variables.sizes["draw"]), bool)
    return diagnose(chains.draws, others, np.asarray(chains.statistics.get("diverging", none)))


def _worst(healths: list[Health]) -> Health:
    rhat, ess, divergences, rhat_limit, ess_limit = zip(*healths, strict=True)
    return Health(max(rhat), min(ess), sum(divergences), min(rhat_limit), max(ess_limit))
