"""`sample_posterior`: from a model to a labelled tree of aligned draws."""

import json
from typing import Unpack

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError
from spikefactor.factor.rotation.options import RotationOptions, rotation_settings
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotation
from spikefactor.memory import require_memory
from spikefactor.models.confirmatory.items import items_of
from spikefactor.models.kernels.ops import known_value
from spikefactor.models.margins import ordinal_levels
from spikefactor.models.observation import observed_rows
from spikefactor.models.settings import datum, read_settings
from spikefactor.notes import Kind, Note, notes_as_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.parallel import generator
from spikefactor.posterior.chains.convergence import (
    REPEAT_SECONDS,
    Run,
    effort_of,
    run_sampler,
)
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.confirmatory.pattern_groups import is_as_designed, pattern_groups
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.orientation import AUTO, Choice, choose_rotation, orient
from spikefactor.posterior.rows.arviz_backend import let_arviz_read_rows
from spikefactor.posterior.rows.own_distribution import (
    notes_on_means,
    observed_tables,
    own_distribution,
    require_column_order,
)
from spikefactor.posterior.rows.row_groups import FittedRows, Groups, outliers, row_groups
from spikefactor.sample import Data, Sample, as_sample
from spikefactor.suitability import unmet_need

# As many draws get a predicted table as fit in this many numbers, 16 MB.
PREDICTED_ENTRIES = 2_000_000
# Unless `data` asks for them, a confirmatory model keeps this many log-likelihoods at most, 200 MB.
MOST_LOG_LIKELIHOODS = 25_000_000
DEFAULT = Effort()
NOT_OWN = "data are not the model's own rows. For new ones, call predict."


def sample_posterior(
    model: pm.Model,
    *,
    rotation: str | None = AUTO,
    data: Data | None = None,
    draws: int | None = None,
    chains: int | None = None,
    tune: int | None = None,
    target_accept: float = DEFAULT.target_accept,
    max_treedepth: int | None = None,
    repeat_seconds: float = REPEAT_SECONDS,
    predictive_draws: int | None = None,
    progressbar: bool = True,
    random_seed: Seed = DEFAULT_SEED,
    **options: Unpack[RotationOptions],
) -> xr.DataTree:
    """Sample a factor model, rotate and align its draws, and check them.

    Parameters
    ----------
    model
        One of `spikefactor.models`, as it was built or changed, or any model on `FactorNormal` or
        `FactorStudentT`.
    rotation, **options
        As in `fit_factors`. Each draw is rotated by itself, and matched to the others. "auto" is
        oblimin, or varimax where other variables must rotate with the loadings. A model that is
        not invariant to rotation is never rotated.
    data
        The rows, for the groups `log_likelihood`, `log_prior`, `scores` and
        `posterior_predictive`.
    draws, chains, tune, target_accept
        The sampler's settings, by default four chains of 1,000 draws, and fewer for a large model.
        Unless `draws` is given, chains that fail their checks are lengthened, or replaced by more
        careful ones.
    max_treedepth
        How often NUTS may double a path. By default 10, or 7 for a model as it was built.
    repeat_seconds
        The processor time that repeats may take in all, as estimated from the model's size.
    predictive_draws
        How many draws of each chain get scores and a predicted table. By default 16 MB of them.
    progressbar
        Whether a long run shows its progress on standard error.
    random_seed
        The same seed gives the same draws.

    Returns
    -------
    xarray.DataTree
        `posterior` has `loadings`, `factor_correlation`, and `uniquenesses` or else `spikes` and
        `noise_variance`, beside the model's other variables. `attrs` has the scale, the rotation,
        `notes`, and the checks `rhat`, `ess` and `divergences`.

    Examples
    --------
    >>> from spikefactor import datasets, models
    >>> model = models.factor(datasets.holzinger_swineford().iloc[:, :9], 2)
    >>> sample_posterior(model)["posterior"]["loadings"].shape
    (4, 1000, 9, 2)
    """
    sampler = Sampler(model)
    settings, size = sampler.settings, sampler.size
    choice = choose_rotation(sampler, rotation, options)
    effort = effort_of(sampler, draws, chains, tune, target_accept, max_treedepth)
    sample = None if data is None else _own_rows(data, model)
    if sampler.graph:
        require_column_order(model, sample)
    on_means = notes_on_means(sampler)
    count = _predictive_count(sample, effort, predictive_draws)

    rng, spare = generator(random_seed), repeat_seconds * (draws is None)
    run = run_sampler(sampler, effort, rng, spare, progressbar=progressbar)
    with blas_threads_for(size.parameters):
        posterior, is_rotated = orient(sampler, run.chains, choice, rng)
        groups, findings = _groups(sampler, run, posterior, sample, count, rng)
    doubts = run.warn(*on_means)
    notes = [*settings.notes, *choice.notes, *run.notes, *doubts, *findings]
    attrs = {
        "model": settings.kind,
        "likelihood": settings.likelihood,
        "standardize": int(settings.standardize),
        "fixed_axes": int(not is_rotated),
        **(choice if is_rotated else Choice(None, {}, [])).attrs,
        **notes_as_attrs(notes),
        **run.health._asdict(),
    }
    if settings.design and settings.design.invariance:
        attrs["invariance"] = settings.design.invariance
    groups["posterior"].attrs = attrs
    let_arviz_read_rows()
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)


def _groups(
    sampler: Sampler,
    run: Run,
    posterior: xr.Dataset,
    sample: Sample | None,
    count: int,
    rng: np.random.Generator,
) -> tuple[Groups, list[Note]]:
    """Return the tree's groups, and notes on what they show or why some are missing.

    PyMC looks for the free variables in `posterior`, so they stay there too.
    """
    model, settings = sampler.model, sampler.settings
    free = posterior[[each.name for each in model.free_RVs if each.name in posterior]]
    groups = {
        "posterior": posterior,
        "free_parameters": free,
        "sample_stats": run.chains.statistics,
    }
    groups |= _data_groups(sampler)
    found, notes = pattern_groups(model, posterior)
    groups |= found
    if not ((is_designed := is_as_designed(model)) or settings.exploratory):
        groups |= own_distribution(sampler, posterior)
    if settings.exploratory and "rows" in model and (sample or settings.likelihood == "student"):
        groups["outliers"] = outliers(sampler, run.draws)
    if sample and (need := unmet_need("scores", sample)):
        text = f"There are no scores or log-likelihoods: they need {need}."
        notes.append(Note(Kind.NOT_COMPUTED, text))
    elif sample:
        is_built_in = is_designed or settings.exploratory
        rows = FittedRows(sampler, sample, posterior, run.draws) if is_built_in else None
        found, omissions = row_groups(sampler, groups, rows, sample, count, rng)
        return groups | found, notes + omissions
    elif is_designed and model.observed_RVs == [model.named_vars.get("rows")]:
        if len(run.draws.df) * settings.design.sample.n_obs <= MOST_LOG_LIKELIHOODS:
            rows = FittedRows(sampler, settings.design.sample, posterior, run.draws)
            return groups | {"log_likelihood": rows.log_likelihood()}, notes
        text = "The rows' log-likelihoods would be large. Pass data= to sample_posterior for LOO."
        notes.append(Note(Kind.NOT_COMPUTED, text))
    return groups, notes


def _data_groups(sampler: Sampler) -> Groups:
    """Return the data, by which PyMC knows that they have not changed.

    A built-in model's observations are left out, so that a saved posterior holds nobody's answers.
    """
    model, settings = sampler.model, sampler.settings
    constants, observed = find_constants(model), {}
    if settings.kind == "custom":
        observed = find_observations(model)
    else:
        shown = {name for name, dims in model.named_vars_to_dims.items() if "obs" not in dims}
        shown |= {"noise_shape", "noise_rate", "dof"}
        constants = {name: each for name, each in constants.items() if name in shown}
    groups = {
        group: sampler.labelled({name: np.array(it) for name, it in each.items()}, xr.Dataset())
        for group, each in (("constant_data", constants), ("observed_data", observed))
        if each
    }
    return groups | ({"preprocessing": settings.preprocessing} if settings.preprocessing else {})


def rotation_of(posterior: xr.DataTree) -> Rotation | None:
    """Return the rotation that a posterior records."""
    if (name := posterior.attrs["rotation"]) == "none":
        return None
    draws, options = (
        posterior["posterior"].dataset,
        json.loads(posterior.attrs["rotation_settings"]),
    )
    settings = rotation_settings(
        name, options, list(draws.indexes["feature"]), draws.sizes["factor"]
    )
    return ROTATIONS[name].with_settings(settings)


def _own_rows(data: Data, model: pm.Model) -> Sample:
    """Return the sample of `data`, unless a built-in model observes other rows."""
    settings = read_settings(model)
    if is_as_designed(model):
        return settings.design.require_own(data)
    sample = as_sample(
        items_of(data, [*model.coords["feature"]]) if settings.latent_design else data
    )
    if not settings.exploratory:
        tables = (np.atleast_2d(known_value(table)) for _, table in observed_tables(model))
        counts = [np.isfinite(table).any(axis=-1).sum() for table in tables]
        if counts and sample.n_obs not in (*counts, sum(counts)):
            raise DataError(NOT_OWN)
        return sample
    if settings.kind == "copula" and set(model.coords["feature"]) < set(sample.features):
        sample = sample.select(model.coords["feature"])
    if sample.features != model.coords["feature"]:
        raise DataError("data has other features than the model. Pass the data it was built from.")
    if settings.kind == "copula" and sample.rows is not None:
        if not np.array_equal(ordinal_levels(sample.rows)[0], datum(model, "observed_levels")):
            raise DataError(NOT_OWN)
    elif "rows" in model and sample.rows is not None:
        own = observed_rows(model)[0]
        if own.shape != sample.rows.shape or not np.allclose(own, sample.rows, equal_nan=True):
            raise DataError(NOT_OWN)
        if len(own) != len(model.coords["obs"]):
            raise DataError(
                "The model was built for another number of rows, so PyMC cannot predict these. "
                "Leave out data=, or build the model from them."
            )
    return sample


def _predictive_count(sample: Sample | None, effort: Effort, wanted: int | None) -> int:
    """Return how many draws of a chain get scores and predictions, if the rows' groups fit."""
    if sample is None or sample.rows is None:
        return 0
    each = effort.chains * sample.rows.size
    count = max(PREDICTED_ENTRIES // each, 1) if wanted is None else wanted
    count = whole_number("predictive_draws", count, 1)
    require_memory(
        2 * min(count, effort.draws) * each + effort.chains * effort.draws * sample.n_obs,
        f"The log-likelihoods and predictions of {sample.n_obs:,} rows",
        "Leave out data, or ask for fewer draws or predictive_draws.",
    )
    return count
