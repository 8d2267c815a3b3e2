"""The groups of a posterior that need its rows: log-likelihoods, scores, predictions, outliers."""

import math
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import chdtri

from spikefactor.factor.rotation.alignment import procrustes
from spikefactor.models.covariance_root import CovarianceRootRV
from spikefactor.models.margins import normal_scores
from spikefactor.models.observation import likelihood_weights, observed_rows, row_labels
from spikefactor.models.settings import datum
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior.chains.sampler import Sampler, flat_variables
from spikefactor.posterior.draws import Draws
from spikefactor.posterior.rows.row_distribution import RowDistribution
from spikefactor.posterior.targets.model_graph import ModelGraph
from spikefactor.sample import Sample, centred_rows
from spikefactor.suitability import unmet_need

type Groups = dict[str, xr.Dataset]

# The chance that any row of a Gaussian sample is called an outlier.
FALSE_OUTLIER_RATE = 0.01


class FittedRows:
    """A built-in model's rows, and their distribution in each group and draw, in its units."""

    def __init__(self, sampler: Sampler, sample: Sample, variables: xr.Dataset, draws: Draws):
        self._sampler, self._sample, self._variables = sampler, sample, variables
        model, settings = sampler.model, sampler.settings
        self._members: list[Any] = [slice(None)]
        units = None
        if settings.kind == "copula":
            assert sample.rows is not None
            self._rows = normal_scores(sample.rows, sample.weights)
        else:
            self._location, self._scale = datum(model, "location"), datum(model, "scale")
            centred = centred_rows(sample, standardize=False) + sample.mean - self._location
            self._rows = centred / self._scale
        if "mean_spread" in model:
            units = xr.Dataset({"location": self._location, "scale": self._scale})
        if settings.design:
            self._members, self._groups = settings.design.members(), RowDistribution.of(variables)
        else:
            shown = RowDistribution.exploratory(variables, units)
            # The draws may be shown standardised or unshrunk, so only their axes are taken.
            scaled = shown.common * np.sqrt(draws.variances / shown.variances)[..., None]
            axes = procrustes(draws.loadings, scaled) @ np.linalg.inv(shown.root)
            own = {"loadings": draws.loadings @ axes, "uniquenesses": draws.uniquenesses}
            self._groups = [shown._replace(**own)]

    def _by_group(self, method: Any, draws: slice) -> tuple[Array, xr.Dataset]:
        """Apply a method of the distribution to each group's rows, at some draws, with labels."""
        sizes = self._variables.sizes
        like = xr.Dataset(coords={dim: self._variables[dim] for dim in ("chain", "draw")})
        places = np.arange(sizes["chain"] * sizes["draw"]).reshape(sizes["chain"], -1)[:, draws]
        parts = [
            method(distribution.take(places.ravel()), self._rows[members])
            for distribution, members in zip(self._groups, self._members, strict=True)
        ]
        values = parts[0]
        if len(parts) > 1:
            order = np.concatenate([np.flatnonzero(each) for each in self._members]).argsort()
            values = np.concatenate(parts, axis=1).take(order, axis=1)
        like = like.isel(draw=draws).assign_coords(obs=row_labels(self._sample))
        return values.reshape(*places.shape, *values.shape[1:]), like

    def log_likelihood(self) -> xr.Dataset:
        """Return each row's log-density in the data's units, times its weight."""
        values, like = self._by_group(RowDistribution.log_densities, slice(None))
        values -= ~np.isnan(self._rows) @ np.log(self._scale)
        design = self._sampler.settings.design
        values *= design.row_weights() if design else likelihood_weights(self._sample)
        return like.assign(rows=(("chain", "draw", "obs"), values))

    def scores(self, draws: slice, rng: np.random.Generator) -> xr.Dataset:
        """Draw the rows' factors."""
        values, like = self._by_group(lambda it, rows: it.draw_scores(rows, rng), draws)
        group = like.assign(scores=(("chain", "draw", "obs", "factor"), values))
        return group.assign_coords(factor=self._variables["factor"])

    def predictions(self, draws: slice, rng: np.random.Generator) -> Groups:
        """Draw new tables, and return them with the observed one."""
        values, like = self._by_group(lambda it, rows: it.draw_rows(len(rows), rng), draws)
        values *= self._scale
        values += self._location
        like = like.assign_coords(feature=list(self._sample.features))
        observed = like.drop_dims(["chain", "draw"])
        return {
            "posterior_predictive": like.assign(rows=(("chain", "draw", "obs", "feature"), values)),
            "observed_data": observed.assign(rows=(("obs", "feature"), self._sample.rows)),
        }


def row_groups(
    sampler: Sampler,
    tree: Groups,
    rows: FittedRows | None,
    sample: Sample,
    count: int,
    rng: np.random.Generator,
) -> tuple[Groups, list[Note]]:
    """Return the groups that `data=` asks for, with `count` predictions a chain, or why not.

    What a user has changed or built is computed from the graph, so that it is PyMC's own.
    """
    settings, posterior = sampler.settings, tree["posterior"]
    draws = slice(None, None, math.ceil(posterior.sizes["draw"] / count))
    groups = {"scores": rows.scores(draws, rng)} if rows else {}
    reason = rows and (need := unmet_need("loo", sample)) and f"they need {need}"
    if settings.likelihood not in ("gaussian", "student"):
        reason = f"the {settings.kind} model gives no density for the rows"
    if reason:
        text = f"There are no log-likelihoods or predictions: {reason}."
        return groups, [Note(Kind.NOT_COMPUTED, text)]
    graph, free = sampler.graph or ModelGraph(sampler.model), flat_variables(posterior)
    groups["log_prior"] = sampler.labelled(graph.log_densities([*graph.free], free), posterior)
    if rows and (sampler.graph is None or "rows" not in sampler.model):
        groups |= {"log_likelihood": rows.log_likelihood()} | rows.predictions(draws, rng)
    observed = sampler.model.observed_RVs if sampler.graph else []
    if names := [it.name for it in observed if not isinstance(it.owner.op, CovarianceRootRV)]:
        few = xr.DataTree.from_dict(tree | {"posterior": posterior.isel(draw=draws)})
        options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        drawn = pm.sample_posterior_predictive(
            few, sampler.model, var_names=names, random_seed=rng, **options
        )
        found = {
            name: drawn[name].to_dataset() for name in ("posterior_predictive", "observed_data")
        }
        found["log_likelihood"] = sampler.labelled(graph.log_densities(names, free), posterior)
        groups |= {name: it.merge(groups.get(name, {})) for name, it in found.items()}
    return groups, []


def outliers(sampler: Sampler, draws: Draws) -> xr.Dataset:
    """Return each row's squared distance over the largest that a Gaussian sample would have.

    The distances are first scaled to the Gaussian median, which the outliers do not inflate.
    """
    model = sampler.model
    rows = ObservedRows(
        (observed_rows(model)[0] - datum(model, "location")) / datum(model, "scale")
    )
    distances, sizes = rows.given(*draws.centre())[2], rows.sizes
    inflation = np.median(distances / chdtri(sizes, 0.5))
    limits = inflation * chdtri(sizes, FALSE_OUTLIER_RATE / len(sizes))
    return sampler.with_coords(xr.Dataset({"outlyingness": ("obs", distances / limits)}))
