"""Put the labels on a run: the groups of the tree that PyMC and ArviZ read."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from scipy import stats

from spikefactor.factor.labels import PATTERN, factor_names
from spikefactor.models.kernels.densities import matrix_t
from spikefactor.models.kernels.ops import UNCOMPILED, kernel_argument
from spikefactor.models.margins import normal_scores
from spikefactor.models.observation import row_labels
from spikefactor.models.priors import EXCESS_DF_RATE, GAMMA_SHAPE, LOADING_DF
from spikefactor.models.settings import datum
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior import rows as by_row
from spikefactor.posterior.chains.convergence import Run
from spikefactor.posterior.chains.sampler import Sampler, flat_variables
from spikefactor.posterior.draws import Draws
from spikefactor.posterior.orientation import Oriented
from spikefactor.sample import Sample, centred_rows
from spikefactor.suitability import unmet_need

type Groups = dict[str, xr.Dataset]

MEAN_PRIOR = ("location", "mean_spread")


def draw_groups(sampler: Sampler, run: Run, oriented: Oriented) -> Groups:
    """Return the draws. PyMC looks for the free variables in `posterior`, so they stay there."""
    model, posterior = sampler.model, with_labels(oriented.variables, sampler.model)
    free = [each.name for each in model.free_RVs if each.name in posterior]
    groups = {"posterior": posterior, "free_parameters": posterior[free]}
    return groups | {"sample_stats": run.chains.statistics}


def with_labels(group: xr.Dataset, model: pm.Model) -> xr.Dataset:
    """Add the model's coordinates where they fit, which `pm.observe` may have ended."""
    known = {dim: each for dim, each in model.coords.items() if each is not None}
    known = {"factor": factor_names(group.sizes.get("factor", 0))} | known
    known |= {f"{dim}_bis": each for dim, each in known.items() if f"{dim}_bis" not in known}
    sizes = group.sizes
    fitting = {dim: list(each) for dim, each in known.items() if len(each) == sizes.get(dim)}
    return group.assign_coords(fitting)


def data_groups(sampler: Sampler) -> Groups:
    """Return the data, by which PyMC knows that they have not changed.

    A built-in model's observations are left out, so that a saved posterior holds nobody's answers.
    """
    model, is_own = sampler.model, sampler.settings.kind == "custom"
    groups = {"constant_data": find_constants(model)}
    if is_own:
        groups["observed_data"] = find_observations(model)
    else:
        labelled = {*model.named_vars_to_dims, "noise_shape", "noise_rate", "dof"}
        constants = groups["constant_data"].items()
        groups["constant_data"] = {
            name: each
            for name, each in constants
            if name in labelled and "obs" not in model.named_vars_to_dims.get(name, ())
        }

    def dataset(arrays: dict[str, Array]) -> xr.Dataset:
        one = xr.Dataset(coords={"chain": [0], "draw": [0]})
        labelled = sampler.labelled({name: np.array(it)[None] for name, it in arrays.items()}, one)
        return with_labels(labelled.isel(chain=0, draw=0, drop=True), model)

    found = {name: dataset(arrays) for name, arrays in groups.items() if arrays}
    reading = sampler.settings.preprocessing
    return found if reading is None else found | {"preprocessing": reading}


def _model_rows(model: pm.Model, sample: Sample) -> ObservedRows:
    """Return a sample's rows in the model's units."""
    if "cutpoints" in model.named_vars and sample.rows is not None:
        return ObservedRows(normal_scores(sample.rows, sample.weights))
    centred = centred_rows(sample, standardize=False) + sample.mean - datum(model, "location")
    return ObservedRows(centred / datum(model, "scale"))


def _means(model: pm.Model, run: Run) -> Array:
    """Return each draw's mean in the model's units, which is zero unless it is a parameter."""
    if "mean" not in run.chains.variables or "mean_spread" not in model.named_vars:
        return np.broadcast_to(0.0, run.draws.uniquenesses.shape)
    means = flat_variables(run.chains.variables)["mean"]
    return (means - datum(model, "location")) / datum(model, "scale")


def row_log_likelihoods(model: pm.Model, run: Run, sample: Sample) -> Array:
    """Return each row's log-density at each draw of an exploratory model, times its weight."""
    rows, scale = _model_rows(model, sample), datum(model, "scale")
    densities = by_row.log_likelihoods(run.draws, _means(model, run), rows, scale)
    return densities * (1 if sample.weights is None else sample.weights)


def row_groups(
    sampler: Sampler,
    run: Run,
    oriented: Oriented,
    drawn: Groups,
    sample: Sample | None,
    count: int,
    rng: np.random.Generator,
) -> tuple[Groups, list[Note]]:
    """Return the groups that need rows, and why any is missing."""
    model, settings = sampler.model, sampler.settings
    if sample is None:
        if not (settings.exploratory and settings.likelihood == "student" and "rows" in model):
            return {}, []
        own = model.rvs_to_values[model["rows"]].eval(mode=UNCOMPILED) - datum(model, "location")
        outliers = _outliers(run.draws, ObservedRows(own / datum(model, "scale")))
        return {"outliers": with_labels(outliers, model)}, []
    if need := unmet_need("scores", sample):
        text = f"There are no scores or log-likelihoods: they need {need}."
        return {}, [Note(Kind.NOT_COMPUTED, text)]
    everything = xr.Dataset(coords=run.chains.statistics.coords)
    length = everything.sizes["draw"]
    thinned = everything.isel(draw=slice(None, None, math.ceil(length / count)))
    if not settings.exploratory:
        return _through_pymc(model, drawn, thinned, rng), []
    places = (length * thinned["chain"] + thinned["draw"]).values.ravel()
    labels = {"obs": row_labels(sample), **{dim: list(model.coords[dim]) for dim in PATTERN}}

    def group(like: xr.Dataset, name: str, dims: tuple[str, ...], values: Any) -> xr.Dataset:
        shaped = values.reshape((*like.sizes.values(), *values.shape[-len(dims) :]))
        return like.assign({name: ((*like.sizes, *dims), shaped)}).assign_coords(
            {dim: labels[dim] for dim in dims}
        )

    few, means, rows = (
        run.draws.take(places),
        _means(model, run)[places],
        _model_rows(model, sample),
    )
    # Scores on the rotated factors are f = Cg for uncorrelated g, where CCᵀ = Φ.
    roots = np.linalg.cholesky(oriented.rotated.factor_correlation[places])
    loadings = oriented.rotated.loadings[places] @ roots
    if settings.rescales_draws:
        loadings = loadings * np.sqrt(few.variances)[..., None]
    scores = by_row.draw_scores(few._replace(loadings=loadings), means, rows, rng) @ roots.mT
    groups = {"scores": group(thinned, "scores", ("obs", "factor"), scores)}
    reason = (need := unmet_need("loo", sample)) and f"they need {need}"
    if settings.likelihood not in ("gaussian", "student"):
        reason = f"the {settings.kind} model gives no law for the rows"
    if reason:
        text = f"There are no log-likelihoods or predictions: {reason}."
        return groups, [Note(Kind.NOT_COMPUTED, text)]
    predictions = by_row.draw_predictions(few, sample.n_obs, rng)
    predictions *= datum(model, "scale")
    predictions += (datum(model, "location") + datum(model, "scale") * means)[:, None]
    densities = row_log_likelihoods(model, run, sample)
    return groups | {
        "log_likelihood": group(everything, "rows", ("obs",), densities),
        "log_prior": log_prior(sampler, drawn),
        "posterior_predictive": group(thinned, "rows", ("obs", "feature"), predictions),
        "observed_data": group(xr.Dataset(), "rows", ("obs", "feature"), sample.rows),
        "outliers": _outliers(run.draws, rows).assign_coords(obs=labels["obs"]),
    }, []


def _through_pymc(
    model: pm.Model, drawn: Groups, thinned: xr.Dataset, rng: np.random.Generator
) -> Groups:
    """Return the log-likelihoods, the log-priors and some predictions of any model."""
    few = xr.DataTree.from_dict(drawn | {"posterior": drawn["posterior"].sel(draw=thinned["draw"])})
    predicted = pm.sample_posterior_predictive(few, model, random_seed=rng, **_uncompiled())
    return {
        "log_likelihood": _log_density(pm.stats.compute_log_likelihood, model, drawn),
        "log_prior": _log_density(pm.stats.compute_log_prior, model, drawn),
    } | {name: predicted[name].to_dataset() for name in ("posterior_predictive", "observed_data")}


def _log_density(compute: Callable[..., xr.Dataset], model: pm.Model, drawn: Groups) -> xr.Dataset:
    """Return what PyMC's `compute_log_likelihood` or `compute_log_prior` makes of the draws."""
    options = _uncompiled() | {"model": _with_plain_names(model), "extend_inferencedata": False}
    return compute(xr.DataTree.from_dict(drawn), **options)


def _with_plain_names(model: pm.Model) -> pm.Model:
    """Return a copy in which PyMC can undo every transform. It misreads the name of LKJCorr's."""
    copy = model.copy()
    for variable in copy.free_RVs:
        if copy.rvs_to_transforms[variable]:
            copy.rvs_to_values[variable].name = f"{variable.name}_transformed__"
    return copy


def _uncompiled() -> dict[str, Any]:
    return {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


def log_prior(sampler: Sampler, drawn: Groups) -> xr.Dataset:
    """Return each free variable's log-density, without a graph if the priors are the default."""
    model, free = sampler.model, drawn["free_parameters"]
    if sampler.graph or sampler.settings.design:
        return _log_density(pm.stats.compute_log_prior, model, drawn)

    def of_loadings(values: Array) -> Array:
        scales, stack = datum(model, "loading_scales"), values.reshape(-1, *values.shape[2:])
        found = [matrix_t(kernel_argument(it.astype(float)), scales, LOADING_DF)[0] for it in stack]
        return np.reshape(found, values.shape[:2])

    laws = {
        "raw_loadings": of_loadings,
        "noise": stats.gamma(datum(model, "noise_shape"), 0, 1 / datum(model, "noise_rate")).logpdf,
        "excess_df": stats.gamma(GAMMA_SHAPE, 0, 1 / EXCESS_DF_RATE).logpdf,
        "mean": lambda it: stats.norm.logpdf(it, *(datum(model, name) for name in MEAN_PRIOR)),
    }
    found = {name: laws[str(name)](each.values) for name, each in free.items()}
    variables = {name: (free[name].dims[: each.ndim], each) for name, each in found.items()}
    return with_labels(xr.Dataset(variables, {dim: free[dim] for dim in ("chain", "draw")}), model)


def _outliers(draws: Draws, rows: ObservedRows) -> xr.Dataset:
    return xr.Dataset({"outlyingness": ("obs", by_row.outlyingness(draws, rows))})
