"""From the draws of a confirmatory model to the tree that ArviZ reads."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Constant

from spikefactor.factor.labels import PATTERN
from spikefactor.models.confirmatory.design import Design
from spikefactor.models.distributions import UNCORRELATED
from spikefactor.models.kernels.densities import row_terms
from spikefactor.models.kernels.ops import UNCOMPILED
from spikefactor.models.kernels.statistics import row_statistics
from spikefactor.models.settings import read_settings
from spikefactor.notes import Kind, Note, notes_as_attrs
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior.chains.convergence import Run
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.confirmatory.bayesian_indices import Moments, bayesian_indices
from spikefactor.posterior.confirmatory.group_draws import GroupDraws, stacked
from spikefactor.posterior.confirmatory.modifications import modifications
from spikefactor.posterior.draws import Draws
from spikefactor.posterior.groups import data_groups, log_prior, with_labels
from spikefactor.posterior.rows import draw_predictions, draw_scores
from spikefactor.sample import centred_rows, root_of
from spikefactor.sample.preprocessing import preprocessing_of
from spikefactor.suitability import TALL

# Unless they are asked for, the rows' log-likelihoods are kept only up to this size, 200 MB.
MOST_LOG_LIKELIHOODS = 25_000_000
# Factors that correlate more than this are hardly two, and the fit rests on the prior's bound.
INDISTINCT = 0.95


def is_as_designed(model: pm.Model) -> bool:
    """Say whether a model keeps its parameters and its data, which `pm.do` and `pm.observe` end."""
    design, named = read_settings(model).design, {each.name for each in model.deterministics}
    wanted = {"loadings", "uniquenesses", "factor_correlation"}
    wanted |= {"intercepts", "factor_mean", "factor_sd"} if design.invariance else set()
    if design.reads_rows:
        own = [design.sample.rows[members] for members in design.members()]
    else:
        own = [root_of(design.sample, standardize=False) / design.scale]
    observed = [model.rvs_to_values[each] for each in model.observed_RVs]
    tables = [it.data if isinstance(it, Constant) else it.eval(mode=UNCOMPILED) for it in observed]
    is_kept = (any(np.array_equal(it, each, equal_nan=True) for it in tables) for each in own)
    return wanted <= named and all(is_kept)


def confirmatory_tree(
    sampler: Sampler, run: Run, count: int, rng: np.random.Generator, *, asked_rotation: bool
) -> xr.DataTree:
    """Return the posterior, with scores and predictions for `count` draws of each chain."""
    settings, design = sampler.settings, sampler.settings.design
    variables = with_labels(run.chains.variables, sampler.model)
    free = variables[[each.name for each in sampler.model.free_RVs]]
    groups = {"free_parameters": free, "sample_stats": run.chains.statistics} | data_groups(sampler)
    with blas_threads_for(sampler.size.parameters):
        found, notes = _pattern_groups(design, variables, wants_rows=count > 0)
        groups |= found
        if count:
            groups |= _predictive_groups(design, variables, count, rng)
        if count > 1:
            groups["log_prior"] = log_prior(sampler, groups)
    if asked_rotation:
        notes.append(
            Note(Kind.NOT_ROTATED, "The pattern fixes the factors, so they are not rotated.")
        )
    attrs = {
        "model": settings.kind,
        "likelihood": settings.likelihood,
        "standardize": int(settings.standardize),
        "rotation": "none",
        "fixed_axes": 1,
        "rotation_settings": "{}",
        **notes_as_attrs([*settings.notes, *run.notes, *run.health.advice(), *notes]),
        **run.health._asdict(),
    } | ({"invariance": design.invariance} if design.invariance else {})
    groups["posterior"].attrs = attrs
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)


def _pattern_groups(
    design: Design, variables: xr.Dataset, *, wants_rows: bool
) -> tuple[dict[str, xr.Dataset], list[Note]]:
    """Return the tree's groups, and notes on what the draws say or what is left out."""
    groups, sample = GroupDraws.of(variables), design.sample
    labels = {dim: variables[dim] for dim in PATTERN}
    tree = {
        "posterior": variables,
        "pattern": xr.Dataset(
            {"signs": (PATTERN, design.signs.to_numpy())},
            labels,
            {"cross_loadings": design.cross_loadings, "n_obs": sample.n_obs},
        ),
        "preprocessing": preprocessing_of(sample, standardize=design.standardize),
    }
    if design.membership is not None:
        standardized = np.stack([each.standardized_loadings for each in groups], axis=1)
        loadings = variables["loadings"].transpose("chain", "draw", "group", *PATTERN)
        shown = loadings.copy(data=standardized.reshape(loadings.shape))
        tree["posterior"] = variables.assign(standardized_loadings=shown)
        codes = design.membership.codes.astype(int)
        tree["groups"] = xr.Dataset(
            {"group_of": ("obs", codes), "n_obs": ("group", np.bincount(codes))},
            {"obs": design.row_labels(), "group": variables["group"]},
        )
    notes = _indistinct(variables)
    if all(map(TALL.is_met, design.parts)):
        moments = Moments.of(design)
        tree["fit_indices"] = bayesian_indices(groups, moments, variables, has_mean=design.has_mean)
        found = modifications(design, groups, moments)
        columns = {
            name: np.array(each, float if each.dtype == float else str)
            for name, each in found.items()
        }
        tree["modifications"] = xr.Dataset(
            {name: ("modification", each) for name, each in columns.items()}
        )
    else:
        text = f"There are no fit indices or modifications: they need {TALL.what}"
        notes.append(Note(Kind.NOT_COMPUTED, f"{text}{', in each group' * (len(groups) > 1)}."))
    if design.reads_rows:
        if wants_rows or len(groups[0].loadings) * sample.n_obs <= MOST_LOG_LIKELIHOODS:
            tree["log_likelihood"] = _log_likelihood(design, groups, variables)
        else:
            text = (
                "The rows' log-likelihoods would be large. Pass data= to sample_posterior for LOO."
            )
            notes.append(Note(Kind.NOT_COMPUTED, text))
    return tree, notes


def _indistinct(variables: xr.Dataset) -> list[Note]:
    sizes = np.abs(variables["factor_correlation"].mean(("chain", "draw")).values)
    largest, names = sizes.reshape(-1, *sizes.shape[-2:]).max(axis=0), variables["factor"].values
    return [
        Note(
            Kind.ASSUMPTION,
            f"The factors {names[a]} and {names[b]} correlate {largest[a, b]:.2f} in size, and can "
            "hardly be told apart. Try them as one.",
            names[[a, b]],
        )
        for a, b in np.argwhere(np.triu(largest, 1) > INDISTINCT)
    ]


def _log_likelihood(design: Design, groups: list[GroupDraws], variables: xr.Dataset) -> xr.Dataset:
    """Return each row's log-density at each draw, in the data's units, times its case weight."""
    sample, count = design.sample, len(groups[0].loadings)
    assert sample.rows is not None
    rows, result = (sample.rows - sample.mean) / design.scale, np.empty((count, sample.n_obs))
    dfs: Array = stacked(variables["df"]) if "df" in variables else np.full(count, np.inf)
    ratios = 1 - 2 / dfs
    for draws, members in zip(groups, design.members(), strict=True):
        statistics = row_statistics(rows[members], np.ones(sample.n_obs)[members], sufficient=False)
        scatter = (
            draws.common * np.sqrt(ratios)[:, None, None],
            draws.uniquenesses * ratios[:, None],
        )
        each_draw: Any = zip(*scatter, draws.mean[:, None].copy(), dfs, strict=True)
        for at, (loadings, noise, mean, df) in enumerate(each_draw):
            result[at, members] = row_terms(loadings, noise, mean, UNCORRELATED, df, *statistics)[0]
    result -= ~np.isnan(rows) @ np.log(design.scale)
    result *= 1 if sample.weights is None else sample.weights
    labels = {"chain": variables["chain"], "draw": variables["draw"], "obs": design.row_labels()}
    shape = variables.sizes["chain"], variables.sizes["draw"], sample.n_obs
    return xr.Dataset({"rows": (("chain", "draw", "obs"), result.reshape(shape))}, labels)


def _predictive_groups(
    design: Design, variables: xr.Dataset, count: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """Return scores and a predicted table for `count` draws of each chain, and the rows."""
    sample, few = design.sample, variables.thin(draw=-(-variables.sizes["draw"] // count))
    groups, shape = GroupDraws.of(few), (few.sizes["chain"], few.sizes["draw"], sample.n_obs)
    rows = centred_rows(sample, standardize=False) / design.scale
    size = len(groups[0].loadings)
    dfs = stacked(few["df"]) if "df" in few else np.full(size, np.inf)
    scores, tables = (np.empty((size, sample.n_obs, few.sizes[dim])) for dim in PATTERN[::-1])
    for own, members in zip(groups, design.members(), strict=True):
        draws, seen = Draws(own.common, own.uniquenesses, dfs), ObservedRows(rows[members])
        white = draw_scores(draws, own.mean, seen, rng)
        scores[:, members] = own.factor_mean[:, None] + white @ own.root.mT
        tables[:, members] = own.mean[:, None] + draw_predictions(draws, len(seen.values), rng)

    def labelled(name: str, values: Array, last: str) -> xr.Dataset:
        dims = ("chain", "draw", "obs", last)[-values.ndim :]
        labels = {dim: design.row_labels() if dim == "obs" else few[dim] for dim in dims}
        return xr.Dataset({name: (dims, values)}, labels)

    found = {"scores": labelled("scores", scores.reshape(*shape, -1), "factor")}
    if sample.rows is not None and sample.estimator != "polychoric":
        predicted = (sample.mean + design.scale * tables).reshape(*shape, -1)
        found["posterior_predictive"] = labelled("rows", predicted, "feature")
        found["observed_data"] = labelled("rows", sample.rows, "feature")
    return found
