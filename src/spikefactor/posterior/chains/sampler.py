"""Draw chains from a model: by its own sampler, straight from the kernels, or compiled."""

from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor.labels import factor_names
from spikefactor.models.gibbs.latent import MOST_FEATURES_REDUCED
from spikefactor.models.settings import UNSHRUNK, is_unchanged, read_settings
from spikefactor.models.starts import NEGLIGIBLE, Start
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.posterior.chains.copula_modes import copula_mass, pattern_starts
from spikefactor.posterior.chains.surrogate import Surrogate
from spikefactor.posterior.chains.target_chains import FarFromNormalError, draw_chains
from spikefactor.posterior.cost import DEEPEST_BUILT_IN, Effort, size_of
from spikefactor.posterior.draws import Draws, stacked
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget
from spikefactor.posterior.targets.exploratory_target import ExploratoryTarget
from spikefactor.posterior.targets.graph_target import GraphTarget, free_matrix, starts_from_rows
from spikefactor.posterior.targets.model_graph import ModelGraph, Variables
from spikefactor.posterior.targets.ridge_target import RidgeTarget, confirmatory_target
from spikefactor.posterior.targets.symmetry import Symmetry, matched, symmetries
from spikefactor.posterior.targets.target import Target

# Threads that take turns at the interpreter gain only if a gradient takes longer than this.
PARALLEL_FROM_SECONDS = 150e-6
# A run that is expected to take longer than this shows its progress.
PROGRESS_FROM_SECONDS = 10.0
# A mode is known to chains that spend this share of their time nearest to it.
VISITED = 0.01
# A model whose scales are unknown is tuned this many times as long.
LONGER_TUNING = 2
# A built-in model gets the first of these chains and draws that is expected to take no longer.
LENGTHS, AMPLE_SECONDS = ((4, 1000), (2, 1000), (2, 500)), 20.0
# NUTS is no more than a random walk unless it may double a path this often.
SHALLOWEST = 3
# These Gibbs draws tell a mode with no mass from one with some.
PILOT = Effort(draws=30, tune=20, chains=1)


class Chains(NamedTuple):
    """A model's variables, their draws of Σ, and the sampler's statistics.

    There are also the flat points and their target, or else the start of the model's own sampler
    and the log `mass` of its mode.
    """

    variables: xr.Dataset
    draws: Draws
    statistics: xr.Dataset
    points: Array | None = None
    target: Target | None = None
    start: Start | None = None
    mass: float = 0.0


class _Mode(NamedTuple):
    """A density, the optimum to start from if it has one, and the noise's shares there.

    A model's own sampler needs only the `start`.
    """

    target: Target | None
    centre: Array | None
    shares: Array
    start: Start | None = None
    surrogate: Surrogate | None = None


class Sampler:
    """A model that is ready to sample. Only one that was changed or built by hand is compiled.

    `nuts` passes over a sampler that the model brings. `graph` is None where the model is as it
    was built, and otherwise `symmetries` says what may be done to each set of its factors. It
    `has_pattern` if it is as it was built with one.
    """

    def __init__(self, model: pm.Model, *, nuts: bool = False) -> None:
        self.model, self.settings, self.size = model, read_settings(model), size_of(model)
        if masked := [it.name for it in model.data_vars if _is_masked(it)]:
            raise DataError(
                f"pm.Data cannot hold missing values, as {list_names(masked)} now does. Build the "
                "model anew, with that table passed directly as observed."
            )
        unchanged, own = is_unchanged(model), None if nuts else self.settings.sampler
        self.own = own if own and (unchanged or own.takes_changes) else None
        self._fallback = self.settings.fallback if unchanged and not (nuts or own) else None
        self.has_pattern = unchanged and bool(self.settings.design or self.settings.latent_design)
        self.graph: ModelGraph | None = None
        self.symmetries: list[Symmetry] = []
        self._modes: list[_Mode] = []
        if self.own or (unchanged and self.settings.has_default_priors):
            return
        if model.discrete_value_vars:
            raise DataError("NUTS cannot move the model's discrete variables. Call pm.sample.")
        if not model.free_RVs:
            raise DataError("The model has nothing left to infer. Call pm.sample_prior_predictive.")
        self.graph = ModelGraph(model)
        start = {name: each[None] for name, each in self.graph.start(0).items()}
        self.somewhere = self.graph.constrained(start)
        self.symmetries = symmetries(self.graph, self.somewhere)

    def try_surrogate(self) -> None:
        """Give up Gibbs steps that were chosen for the missing values, if a surrogate will serve.

        It is not tried where merely fitting it would take longer than they do.
        """
        size, is_gibbs = self.size, self.own and self.settings.kind == "factor"
        fitting = 2 * size.parameters * size.gradient_seconds()
        if (
            is_gibbs
            and size.p <= MOST_FEATURES_REDUCED
            and fitting < self.seconds(self.default_effort())
        ):
            modes = self._built_in_modes()
            if all(each.surrogate for each in modes):
                self.own, self._modes = None, modes

    def default_effort(self) -> Effort:
        """Return the effort that usually passes the checks."""
        if self.own:
            return Effort(self.own.draws, self.own.tune, self.own.chains)
        if self.graph:
            return Effort(tune=LONGER_TUNING * Effort().tune)
        efforts = [
            Effort(draws, chains=count, maxdepth=DEEPEST_BUILT_IN) for count, draws in LENGTHS
        ]
        return next((it for it in efforts if self.seconds(it) <= AMPLE_SECONDS), efforts[-1])

    def seconds(self, effort: Effort) -> float:
        """Estimate the processor time of a run."""
        if self.own:
            return self._runs() * self.own.seconds(**effort.lengths)
        each = [self.size.seconds(effort, by_surrogate=bool(it.surrogate)) for it in self._modes]
        return sum(each) or self._runs() * self.size.seconds(effort)

    def fallback_seconds(self, effort: Effort, steps: float) -> float:
        """Estimate what the fallback adds to that, or else NUTS with this many steps for a draw."""
        if self._fallback:
            return self._runs() * self._fallback.seconds(**effort.lengths)
        return 0.0 if self.own else self.stepping_seconds(effort, steps)

    def stepping_seconds(self, effort: Effort, steps: float) -> float:
        """Estimate the time of a run that takes this many gradients for each draw."""
        return (
            self._runs()
            * effort.chains
            * (effort.tune + effort.draws)
            * steps
            * self.size.step_seconds()
        )

    def within(self, effort: Effort, seconds: float) -> Effort | None:
        """Cut NUTS's paths so that even its longest run fits in this time, or return None."""
        left = seconds - self.seconds(effort)
        depths = range(effort.maxdepth, SHALLOWEST - 1, -1)
        fitting = (it for it in depths if self.fallback_seconds(effort, 2**it - 1) <= left)
        return next((effort._replace(maxdepth=it) for it in fitting), None)

    def _runs(self) -> int:
        starts = self.settings.starts
        likely = [it for it in starts if it.log_mass > starts[0].log_mass - 2 * NEGLIGIBLE]
        return len(self._modes or likely) or 1

    def run(self, effort: Effort, rng: np.random.Generator, *, progressbar: bool) -> list[Chains]:
        """Draw a set of chains in each mode that the chains of the others do not reach."""
        # Each chain has a thread of its own, so BLAS gets no more.
        with blas_threads_for(0):
            self._modes = self._modes or self._find_modes(rng)
            shares, visits = np.array([it.shares for it in self._modes]), np.zeros(len(self._modes))
            found: list[Chains] = []
            for at, mode in enumerate(self._modes):
                if visits[at] > VISITED:
                    continue
                try:
                    chains = self._run(mode, effort, rng, progressbar)
                except FarFromNormalError:
                    if isinstance(mode.target, RidgeTarget):
                        self._modes = self._built_in_modes(plain=True)
                    else:
                        self.own, self._fallback, self._modes = self._fallback, None, []
                    return self.run(effort, rng, progressbar=progressbar)
                visited = _visits(chains.draws, shares)
                if not found or visited.argmax() == at:
                    found.append(chains)
                    visits = np.maximum(visits, visited)
        return found

    def _built_in_modes(self, *, plain: bool = False) -> list[_Mode]:
        if design := self.settings.design:
            only = (ConfirmatoryTarget if plain else confirmatory_target)(design, self.model)
            modes: list[tuple[Target, Array, Array]] = [(only, *it) for it in only.modes()]
        else:
            each = [(ExploratoryTarget(self.model, it), it) for it in self.settings.starts]
            modes = [(target, target.origin, start.noise_shares) for target, start in each]
        with blas_threads_for(0):
            return [_Mode(*it, surrogate=Surrogate.of(*it[:2])) for it in modes]

    def _find_modes(self, rng: np.random.Generator) -> list[_Mode]:
        if self.own:
            design = self.settings.latent_design
            own = pattern_starts(design) if design else [*self.settings.starts]
            own = self._after_pilots(own, rng) if self._weighs(own) else own
            modes = [_Mode(None, None, it.noise_shares, it) for it in own]
            return modes or [_Mode(None, None, np.zeros(self.size.p))]
        if self.graph is None:
            return self._built_in_modes()
        starts = dict(filter(None, map(self._starts_of, self.symmetries)))
        first = {name: each[0] for name, each in starts.items()}
        choices = [first] + [first | {name: it} for name in starts for it in starts[name][1:]]
        modes = []
        for target in (GraphTarget(self.graph, choice) for choice in choices):
            for centre in target.modes(rng)[: 1 if starts else None]:
                draws = self._draws(target.variables(centre[None]))
                modes.append(_Mode(target, centre, draws.standardized().uniquenesses[0]))
            modes = modes or [_Mode(target, None, np.zeros(self.size.p))]
        return modes

    def _weighs(self, rivals: Sized) -> bool:
        """Say whether there are several modes whose masses only their draws can give."""
        return self.settings.kind == "copula" and len(rivals) > 1

    def _after_pilots(self, starts: list[Start], rng: np.random.Generator) -> list[Start]:
        """Keep the starts where a short chain stays and finds some mass, the most first."""
        pilots = [self._run_own(start, PILOT, rng, weighs=True) for start in starts]
        shares, masses = np.array([it.noise_shares for it in starts]), [it.mass for it in pilots]
        order = np.argsort(np.negative(masses))
        kept = [
            starts[at]
            for at in order
            if masses[at] > max(masses) - 2 * NEGLIGIBLE
            and _visits(pilots[at].draws, shares).argmax() == at
        ]
        return kept or [starts[order[0]]]

    def _starts_of(self, symmetry: Symmetry) -> tuple[str, list[Start]] | None:
        """Return the variable that fixes a structure's rotation, with the optima of its values."""
        assert self.graph is not None
        [[loadings]] = self.graph.evaluate([symmetry.structure.loadings], self.somewhere)
        if not (name := free_matrix(symmetry, self.somewhere, loadings.shape)):
            return None
        starts = list(self.settings.starts)
        if symmetry.structure.variable is not None:
            sizes = np.linalg.norm([self.somewhere[name][0], loadings], axis=-1)
            starts = (
                starts_from_rows(self.graph, symmetry, np.divide(*sizes)) if sizes.all() else []
            )
        return (name, starts) if starts else None

    def _run(self, mode: _Mode, effort: Effort, rng: np.random.Generator, progress: bool) -> Chains:
        if (target := mode.target) is None:
            return self._run_own(mode.start, effort, rng, weighs=self._weighs(self._modes))
        is_slow = self.size.gradient_seconds() > PARALLEL_FROM_SECONDS * self.size.groups
        progress = progress and self.size.seconds(effort) > PROGRESS_FROM_SECONDS
        has_fallback = bool(self._fallback) or isinstance(target, RidgeTarget)
        options = {"is_slow": is_slow, "progress": progress, "has_fallback": has_fallback}
        found = mode.surrogate.draw(effort, rng) if mode.surrogate else None
        points, statistics = found or draw_chains(target, mode.centre, effort, rng, **options)
        arrays = target.variables(points.reshape(-1, target.size))
        if self.graph:
            arrays = matched(self.graph, self.symmetries, arrays)
        variables = self.labelled(arrays, statistics)
        first_group = variables.isel(group=0, missing_dims="ignore")
        draws = self._draws(arrays) if self.graph else Draws.of(first_group, self.size.p)
        return Chains(variables, draws, statistics, points, target)

    def _run_own(
        self, start: Start | None, effort: Effort, rng: np.random.Generator, *, weighs: bool
    ) -> Chains:
        assert self.own is not None
        empty = xr.Dataset(coords={"chain": range(effort.chains), "draw": range(effort.draws)})
        arrays = self.own.draw(self.model, start, rng=rng, **effort.lengths)
        variables = self.labelled(arrays, empty)
        for name, own in UNSHRUNK.items():
            if own in arrays:
                variables[own] = variables[name].dims, arrays[own].reshape(variables[name].shape)
        draws, mass = Draws.of(variables, self.size.p), start.log_mass if start else 0.0
        mass = copula_mass(self.model, variables, draws) if weighs else mass
        return Chains(variables, draws, empty, start=start, mass=mass)

    def labelled(self, arrays: Variables, like: xr.Dataset) -> xr.Dataset:
        """Label the model's variables, whose first axis is that of all of `like`'s draws."""
        lead, variables = {dim: like.sizes[dim] for dim in ("chain", "draw") if dim in like}, {}
        for name, values in arrays.items():
            shape = values.shape[bool(lead) :]
            dims = (self.model.named_vars_to_dims.get(name) or [None] * len(shape))[: len(shape)]
            dims = [
                dim if dim and dim not in dims[:at] else f"{dim}_bis" if dim else f"{name}_dim_{at}"
                for at, dim in enumerate(dims)
            ]
            if name in self.model.named_vars:
                variables[name] = (*lead, *dims), values.reshape((*lead.values(), *shape))
        return self.with_coords(xr.Dataset(variables, {dim: like[dim] for dim in lead}))

    def with_coords(self, group: xr.Dataset) -> xr.Dataset:
        """Add the model's coordinates where they fit, which `pm.observe` may have ended."""
        known = {dim: each for dim, each in self.model.coords.items() if each is not None}
        known = {"factor": factor_names(group.sizes.get("factor", 0))} | known
        known |= {f"{dim}_bis": each for dim, each in known.items() if f"{dim}_bis" not in known}
        fitting = {dim: list(it) for dim, it in known.items() if len(it) == group.sizes.get(dim)}
        return group.assign_coords(fitting)

    def _draws(self, free: Variables) -> Draws:
        """Return the draws of the first structure's Σ."""
        assert self.graph is not None
        return self.graph.draws(self.graph.structures[0], free)


def _is_masked(data: Any) -> bool:
    return hasattr(data, "get_value") and np.ma.isMaskedArray(data.get_value(borrow=True))


def flat_variables(variables: xr.Dataset) -> Variables:
    """Return the arrays, with all draws along one axis."""
    return {str(name): stacked(each) for name, each in variables.items()}


def _visits(draws: Draws, shares: Array) -> Array:
    """Return the share of the draws whose uniquenesses are nearest to each mode's."""
    if len(shares) == 1:
        return np.ones(1)
    nearness = 2 * (draws.uniquenesses / draws.variances) @ shares.T - (shares**2).sum(axis=1)
    return np.bincount(nearness.argmax(axis=1), minlength=len(shares)) / len(nearness)
