"""Choose k through the PyMC models, and average over it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import softmax
from tqdm import tqdm

from spikefactor import models
from spikefactor.arguments import interval_level
from spikefactor.errors import DataError
from spikefactor.factor.fitting import largest_k
from spikefactor.factor.labels import BETWEEN_FEATURES, labelled
from spikefactor.memory import require_memory
from spikefactor.models.settings import require_no_open_model
from spikefactor.notes import Kind, Note, notes_as_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.parallel import generator
from spikefactor.posterior.chains.convergence import REPEAT_SECONDS, effort_of, run_sampler
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.draw_summary import STATISTICS, summarise_values
from spikefactor.posterior.draws import Draws, stacked
from spikefactor.posterior.evidence import evidence_sampler
from spikefactor.posterior.rows.row_groups import FittedRows
from spikefactor.rank.posterior.probability import rank_posterior
from spikefactor.results import Result, Section
from spikefactor.sample import Data, as_sample
from spikefactor.sample.influence.clusters import sums_by_cluster
from spikefactor.suitability import unmet_need

type Builder = Callable[..., pm.Model]

# Importance sampling for a left-out row is unreliable past this Pareto shape (Vehtari et al. 2024).
LARGEST_PARETO_SHAPE = 0.7
# Weights whose effective number is this share of the draws need no smoothing.
EVEN_WEIGHTS = 0.75
# The average leaves out the values of k that together hold less than one less this.
AVERAGED_MASS = 0.99
# P(k detectable) spreads over more values than this only where dimensions are faint. Neighbouring
# values then give nearly the same covariance, and the highest are by far the slowest to sample.
MOST_AVERAGED = 6
# An unlikely k gets fewer chains, since each must be tuned, and be this long to be checked.
SHORTEST_CHAIN = 250


@dataclass(frozen=True, eq=False, repr=False)
class RankComparison(Result):
    """The evidence and LOO of each k, beside the closed-form posterior.

    Attributes
    ----------
    table
        Over `k`. `closed_form` and `closed_form_detectable` are `rank_posterior`'s probabilities.
        `log_evidence` has its `evidence_error`, and gives `probability` under equal prior odds.
        With rows, `elpd_loo` has its `loo_gap` from the best, that gap's `loo_gap_error`, and the
        number of `unreliable_rows`.
    choices
        The k that each of those favours.
    notes
        What was done to the data, and which runs failed their checks.
    """

    table: xr.Dataset
    choices: dict[str, int]
    notes: tuple[Note, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return the table, with a row for each k."""
        return self.table.to_dataframe()

    def sections(self) -> list[Section]:
        """Return the table and the choices."""
        listed = ", ".join(f"{name} {k}" for name, k in self.choices.items())
        reading = (
            f"Favoured k: {listed}. Evidence and LOO reward every dimension that can be detected, "
            "so compare them with the detectable k."
        )
        return [self.to_pandas().T.rename_axis(columns="k"), reading, *self.notes]


def compare_ranks(
    data: Data,
    ks: Iterable[int] | None = None,
    *,
    model: Builder = models.factor,
    draws: int | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> RankComparison:
    """Sample `model(data, k)` for each k, and compare their evidence and LOO.

    By default k runs from one below `rank_posterior`'s `k` to one above its `k_detectable`. LOO
    needs the rows of continuous features, and is left out otherwise.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> compare_ranks(holzinger_swineford().iloc[:, :7], [1, 2], draws=200).choices["evidence"]
    2
    """
    require_no_open_model("compare_ranks")
    sample, rng = as_sample(data), generator(random_seed)
    rank = rank_posterior(sample)
    if ks is None:
        top = min(max(rank.k, rank.k_detectable) + 1, largest_k(sample))
        ks = range(max(min(rank.k, rank.k_detectable) - 1, 0), top + 1)
    built = {k: evidence_sampler(model(sample, k), draws) for k in sorted(set(ks))}
    if not built:
        raise DataError("ks is empty. Give the values of k to compare, or leave it out.")
    no_loo = unmet_need("loo", sample)
    notes = [*sample.notes]
    notes += [Note(Kind.NOT_COMPUTED, f"There is no LOO: it needs {no_loo}.")] * bool(no_loo)
    evidence, pointwise = [], []
    for k, (sampler, effort) in tqdm(built.items(), "Sampling each k", leave=False, disable=None):
        run = run_sampler(sampler, effort, rng, REPEAT_SECONDS * (draws is None))
        notes += [Note(advice.kind, f"k = {k}: {advice}") for advice in run.health.advice()]
        evidence.append(run.evidence(rng))
        if not no_loo:
            rows = FittedRows(sampler, sample, run.chains.variables, run.draws)
            pointwise.append(pointwise_loo(rows.log_likelihood(), sample.clusters))

    values, errors = np.transpose(evidence)
    labels, closed = list(built), (rank.probability, rank.probability_detectable)
    columns = {
        "closed_form": closed[0].reindex(k=labels, fill_value=0).values,
        "closed_form_detectable": closed[1].reindex(k=labels, fill_value=0).values,
        "probability": softmax(values),
        "log_evidence": values,
        "evidence_error": errors,
    } | (loo_columns(np.array(pointwise)) if pointwise else {})
    choices = {"k": rank.k, "k_detectable": rank.k_detectable} | {
        name: labels[columns[column].argmax()]
        for name, column in (("evidence", "log_evidence"), ("LOO", "elpd_loo"))
        if column in columns
    }
    table = xr.Dataset({name: ("k", column) for name, column in columns.items()}, {"k": labels})
    return RankComparison(table, choices, tuple(notes))


def pointwise_loo(
    log_likelihood: xr.Dataset, clusters: np.ndarray | None = None
) -> tuple[Array, np.ndarray]:
    """Return each row's leave-one-out log-density, and whether that is unreliable.

    It is the harmonic mean of the row's densities. Where a few draws would dominate that mean, its
    weights are smoothed by ArviZ's PSIS, which takes a hundred times as long. Rows in `clusters`
    predict each other, so whole clusters are left out.
    """
    values = stacked(log_likelihood["rows"])
    values = values if clusters is None else sums_by_cluster(values.T, clusters).T
    lowest = values.min(axis=0)
    weights = lowest - values
    np.exp(weights, out=weights)
    means, shapes = weights.mean(axis=0), np.zeros(len(lowest))
    densities = lowest - np.log(means)
    is_uneven = np.einsum("si,si->i", weights, weights) / len(weights) > means**2 / EVEN_WEIGHTS
    if is_uneven.any():
        densities[is_uneven], shapes[is_uneven] = array_stats.loo(values.T[is_uneven, None])[:2]
    return densities, shapes > LARGEST_PARETO_SHAPE


def loo_columns(pointwise: Array) -> dict[str, Array]:
    """Compare models, given the `pointwise_loo` of each."""
    densities, is_unreliable = pointwise[:, 0], pointwise[:, 1] > 0
    gaps = densities - densities[densities.sum(axis=1).argmax()]
    return {
        "elpd_loo": densities.sum(axis=1),
        "loo_gap": gaps.sum(axis=1),
        "loo_gap_error": gaps.std(axis=1) * np.sqrt(gaps.shape[1]),
        "unreliable_rows": is_unreliable.sum(axis=1),
    }


def average_covariance(
    data: Data,
    *,
    probability: xr.DataArray | None = None,
    model: Builder = models.factor,
    standardize: bool = False,
    ci_prob: float | None = None,
    draws: int | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> xr.Dataset:
    """Estimate the covariance by the posterior averaged over k.

    Parameters
    ----------
    data, model, draws, random_seed
        As in `compare_ranks`.
    probability
        The weights, over `k`. By default `rank_posterior`'s `probability_detectable`, since a
        minor dimension is part of the covariance too. Beyond its six likeliest values, the nearest
        of those stands in. `compare_ranks` gives another.
    standardize
        Whether to estimate the correlations.
    ci_prob
        The mass of the intervals. By default ArviZ's, as is their kind.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` over `feature` and `feature_bis`, and `weight` over `k`.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> average_covariance(holzinger_swineford().iloc[:, :4], draws=200)["mean"].shape
    (4, 4)
    """
    require_no_open_model("average_covariance")
    sample, rng = as_sample(data), generator(random_seed)
    p, level = sample.n_features, interval_level(ci_prob)
    require_memory(5 * p**2, f"Four {p:,} x {p:,} matrices", "Use sample_posterior's loadings.")
    if probability is None:
        probability = _gathered(rank_posterior(sample).probability_detectable)
    weights = _leading(probability)
    mixture, notes = [], list(sample.notes)
    for k, weight in tqdm(
        weights.to_series().items(), "Sampling each k", leave=False, disable=None
    ):
        sampler = Sampler(model(sample, k, standardize=standardize))
        effort = effort_of(sampler, draws)
        # Each k is sampled for its share of the draws, and must give that share of the ESS.
        count = round(weight * (draws or Effort().draws) * Effort().chains)
        chains = int(np.clip(count // SHORTEST_CHAIN, 1, effort.chains))
        length = max(math.ceil(count / chains), min(SHORTEST_CHAIN, effort.draws))
        effort = effort._replace(chains=chains, draws=length)
        run = run_sampler(sampler, effort, rng, 0)
        health = run.health._replace(ess_limit=weight * run.health.ess_limit)
        notes += [Note(advice.kind, f"k = {k}: {advice}") for advice in health.advice()]
        kept = run.draws.take(rng.choice(len(run.draws.df), count, replace=False))
        mixture.append(kept.standardized() if standardize else kept)
    summary = np.stack([_row_summary(mixture, row, level) for row in range(p)], axis=1)
    arrays = {
        name: (BETWEEN_FEATURES, each) for name, each in zip(STATISTICS, summary, strict=True)
    }
    variables = labelled(arrays, sample.features, ()) | {"weight": weights}
    return xr.Dataset(variables, attrs={"ci_prob": level, **notes_as_attrs(notes)})


def _gathered(probability: xr.DataArray) -> xr.DataArray:
    """Move each k's probability to the nearest of the `MOST_AVERAGED` likeliest."""
    ks = probability["k"].values
    kept = np.argsort(-probability.values, kind="stable")[:MOST_AVERAGED]
    nearest = kept[np.abs(ks[:, None] - ks[kept]).argmin(axis=1)]
    return probability.copy(data=np.bincount(nearest, probability.values, len(ks)))


def _leading(probability: xr.DataArray) -> xr.DataArray:
    """Keep the likeliest values of k that hold `AVERAGED_MASS`, and make them sum to one."""
    if not (probability.dims == ("k",) and (probability >= 0).all() and probability.sum() > 0):
        raise DataError("Give probability as a DataArray over k, with no negative entry.")
    ordered = (probability / probability.sum()).sortby(-probability)
    kept = ordered[: np.searchsorted(ordered.cumsum(), AVERAGED_MASS) + 1].sortby("k")
    return kept / kept.sum()


def _row_summary(mixture: list[Draws], row: int, level: float) -> Array:
    """Return the mean, the standard deviation and the interval of one row of Σ."""
    entries = np.vstack([np.einsum("sjk,sk->sj", each[0], each[0][:, row]) for each in mixture])
    entries[:, row] += np.concatenate([each.uniquenesses[:, row] for each in mixture])
    return summarise_values(entries, level)
