"""`check_model`: whether the data look like replicates from a posterior."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor import FactorFit
from spikefactor.models.observation import row_labels
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.parallel import generator
from spikefactor.posterior.confirmatory.group_draws import one_group
from spikefactor.posterior.draws import Draws
from spikefactor.posterior.rows.row_distribution import RowDistribution, thinned
from spikefactor.rank.posterior.probability import RankPosterior, rank_posterior
from spikefactor.robustness.checks import replicates
from spikefactor.robustness.checks.limits import (
    MOST_REPLICATES,
    Outcome,
    Setting,
    Status,
    run_checks,
)
from spikefactor.robustness.comparing import readable
from spikefactor.robustness.findings import FIGURES, MOST_NAMED, Finding, ModelCheck
from spikefactor.robustness.wording import FINDINGS
from spikefactor.sample import Data, Sample, as_sample, root_of
from spikefactor.sample.columns.frames import as_frame
from spikefactor.sample.columns.keying import reflection
from spikefactor.sample.preprocessing import source_of
from spikefactor.sample.quantities import table_of

# Sizes are settled well within their limits by this many rows and features, so no more are read.
MOST_ROWS, MOST_FEATURES = 5000, 300
# Rows are taken in runs of this length, which keeps the dependence between neighbours.
RUN = 50
# The points kept of each picture.
MOST_POINTS = 600
# The posterior over k asks for more factors if it gives them this probability.
MORE_FACTORS = 0.8


def check_model(
    posterior: xr.DataTree, data: Data, *, random_seed: Seed = DEFAULT_SEED
) -> ModelCheck:
    """Compare the data with replicates from a posterior, and name what the model misses.

    The replicates have each feature's own values and missing cells, so skew, floors and coarse
    scales are no finding. A check fails by the size of what the data have in excess, not by a
    p-value. docs/robustness.md lists the checks.

    Parameters
    ----------
    posterior
        The draws of any factor model, from `sample_posterior` or `pm.sample`.
    data
        What it was fitted to, or new rows. A table is read as the fitted rows were, so pass it as
        it was recorded. Without rows, only the correlations are checked.
    random_seed
        The same seed gives the same replicates.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford()
    >>> posterior = sf.sample_posterior(sf.models.factor(pupils, 1))
    >>> list(check_model(posterior, pupils).findings)
    ['too few factors']
    """
    sample = as_sample(_as_fitted(posterior, data))
    has_fixed_axes = bool(getattr(posterior, "attrs", {}).get("fixed_axes"))
    posterior = readable(posterior, sample.features, rotation=None, standardize=True)
    features = posterior["posterior"].dataset["feature"].values.tolist()
    if lacking := sorted(set(features) - set(sample.features)):
        raise DataError(
            f"The data lack {list_names(lacking)}. Pass those that the model was given."
        )
    if tuple(features) != sample.features:
        sample = sample.select(features)
    has_margins = "margin_values" in posterior.children.get("preprocessing", ())
    check = partial(
        check_draws,
        sample=sample,
        latent=has_margins
        or posterior.attrs["model"] == "copula"
        or sample.estimator == "polychoric",
        is_constrained=has_fixed_axes or posterior.attrs["model"] in ("spiked", "confirmatory"),
        is_frame=isinstance(data, pd.DataFrame),
        random_seed=random_seed,
    )
    if "group" not in posterior["posterior"]["loadings"].dims:
        return check(posterior_draws(posterior))
    group_of, variables = _group_of(posterior, sample), posterior["posterior"].to_dataset()
    units = posterior["preprocessing"].dataset
    groups = zip(
        variables["group"].values.tolist(), RowDistribution.of(thinned(variables)), strict=True
    )
    checked = {
        name: check(
            posterior_draws(one_group(posterior, name)),
            among=group_of == code,
            means=units["location"].values + units["scale"].values * draws.mean.mean(axis=0),
        )
        for code, (name, draws) in enumerate(groups)
    }
    failing = [name for name, each in checked.items() if not each.passes]
    worst = max(
        checked, key=lambda it: (len(checked[it].findings), len(checked[it].minor_findings))
    )
    text = f"Each group was checked apart, and this is group {worst}, with the most findings."
    text += f" The groups that fail are {list_names(failing)}." * bool(failing)
    return replace(checked[worst], notes=(Note(Kind.OTHER, text, failing), *checked[worst].notes))


def _as_fitted(posterior: xr.DataTree, data: Data) -> Data:
    """Return a table as the model's own rows were keyed, transformed and adjusted."""
    if isinstance(data, Sample) or "preprocessing" not in getattr(posterior, "children", ()):
        return data
    source = source_of(posterior["preprocessing"].to_dataset())
    features, pivots = source.table.features, source.table.pivots
    if not (pivots or source.transform or source.coding or source.table.codebook):
        return data
    frame = as_frame(data)
    table = source.apply(frame.copy(), frame)
    offsets, signs = reflection(features, pivots)
    return Sample.from_rows(
        pd.DataFrame(offsets + signs * table.values, table.index, list(features)),
        reverse=[name for name in features if name in pivots],
        transform="none",
        screen=False,
    )


def _group_of(posterior: xr.DataTree, sample: Sample) -> np.ndarray:
    """Return each row's group by its label, or −1 for a row that the model left out."""
    known = posterior["groups"].dataset["group_of"].to_series()
    labels = pd.Index([] if sample.rows is None else row_labels(sample))
    if labels.equals(known.index):
        return known.to_numpy()
    if not (labels.is_unique and known.index.is_unique and known.index.isin(labels).all()):
        raise DataError(
            "A model of several groups is checked on its own rows. Pass those, with their labels."
        )
    return known.reindex(labels, fill_value=-1).to_numpy()


def posterior_draws(posterior: xr.DataTree) -> Array:
    """Return a draw of standardised loadings on uncorrelated factors for each replicate."""
    variables = posterior["posterior"].to_dataset()
    step = max(variables.sizes["chain"] * variables.sizes["draw"] // MOST_REPLICATES, 1)
    return Draws.of(variables.thin(draw=step), variables.sizes["feature"]).standardized().loadings


def fitted_draws(fit: FactorFit) -> Array:
    """Return a fit's loadings as the only draw."""
    return fit.standardized_solution.loadings[None]


def check_draws(
    loadings: Array,
    sample: Sample,
    *,
    latent: bool,
    is_constrained: bool = False,
    rank: RankPosterior | None = None,
    among: np.ndarray | None = None,
    means: Array | None = None,
    is_frame: bool = True,
    random_seed: Seed = DEFAULT_SEED,
) -> ModelCheck:
    """Do as `check_model`, given draws of standardised loadings on uncorrelated factors.

    They are `latent` if they describe the normal variables behind the features. `rank` is the
    sample's posterior over k, if it is at hand. The next steps are calls on a DataFrame if the
    user gave one, and otherwise on a `Sample`. `among` marks the rows to check, if they are a
    group, of which the model expects these `means`.
    """
    rng, k, notes = generator(random_seed), loadings.shape[2], []
    rows = np.arange(sample.n_obs) if among is None else np.flatnonzero(among)
    columns, rows = _some_features(loadings[0], rng), rows[_some_rows(len(rows), rng)]
    if sample.rows is not None:
        part = sample.rows[np.ix_(rows, columns)]
        varies = np.fmax.reduce(part) > np.fmin.reduce(part)
        rows, columns = rows[~np.isnan(part[:, varies]).all(axis=1)], columns[varies]
    loadings = loadings[:, columns].astype(float)
    if len(columns) < sample.n_features:
        text = f"The checks read {len(columns)} features, the strongest and a random set."
        notes.append(Note(Kind.NOT_COMPUTED, text))
    setting = Setting(
        is_constrained, sample.clusters is not None, partial(_wants_more, sample, k, rank)
    )
    with blas_threads_for(len(rows) * len(columns)):
        if sample.rows is None:
            root = root_of(sample, standardize=True)[:, columns]
            tables = replicates.of_correlation(root.T @ root, sample.dof, loadings, rng)
            text = "Without the rows only the correlations were checked, not clusters or curves."
            notes.append(Note(Kind.NOT_COMPUTED, text))
        else:
            # Response styles show in the answers as they were given, before any reverse keying.
            offsets, signs = (
                each[columns] for each in reflection(sample.features, table_of(sample).pivots)
            )
            values, loadings = (
                offsets + signs * sample.rows[np.ix_(rows, columns)],
                signs[:, None] * loadings,
            )
            weights = None if sample.weights is None else sample.weights[rows]
            tables = replicates.of_rows(values, loadings, rng, latent=latent, weights=weights)
            if means is not None:
                tables = replace(tables[0], means=offsets + signs * means[columns]), tables[1]
        outcomes = run_checks(*tables, setting)

    features = np.array(sample.features, object)[columns]
    labels = pd.Index([]) if sample.index is None else sample.index[rows]
    found: dict[Status, dict[str, Finding]] = {Status.FAILS: {}, Status.MINOR: {}}
    for name, outcome in outcomes.items():
        if outcome.status in found:
            finding = _finding(name, outcome, k, features, labels, is_frame)
            found[outcome.status].setdefault(finding.kind, finding)
    failing, minor = found.values()
    return ModelCheck(k, failing, minor, _sizes(outcomes), _points(outcomes), tuple(notes))


def _wants_more(sample: Sample, k: int, rank: RankPosterior | None) -> bool:
    chances = (rank or rank_posterior(sample)).probability
    return bool(chances[k + 1 :].sum() > MORE_FACTORS)


def _some_features(loadings: Array, rng: np.random.Generator) -> np.ndarray:
    """Return all features, or each factor's strongest for one half and a random other half."""
    p, k = loadings.shape
    strongest = np.argsort(-np.abs(loadings), axis=0)[: MOST_FEATURES // (2 * max(k, 1))]
    return np.sort(pd.unique(np.append(strongest, rng.permutation(p)))[:MOST_FEATURES])


def _some_rows(n: int, rng: np.random.Generator) -> np.ndarray:
    runs = np.arange(n) // RUN
    return np.flatnonzero(rng.permutation(runs[-1] + 1)[runs] < MOST_ROWS // RUN)


def _finding(
    name: str, outcome: Outcome, k: int, features: np.ndarray, labels: pd.Index, is_frame: bool
) -> Finding:
    observed = outcome.observed
    kind, names = observed.kind or name, features[observed.features].tolist()
    rows = labels[observed.rows].tolist()
    pairs = [f"{one} and {other}" for one, other in zip(names[::2], names[1::2], strict=False)]
    finding = f"result.findings[{kind!r}]"
    drop = "data.drop(columns={})" if is_frame else "sample.drop({})"
    rerun = f"run analyze(data.drop(index=list({finding}.rows)))"
    fields = {
        "without_features": drop.format(names),
        "without_first": drop.format(names[:1]),
        "without_rest": drop.format(names[1:]),
        "first": "".join(names[:1]),
        "without_seconds": drop.format(names[1::2]),
        "without_rows": rerun if is_frame else f"leave {finding}.rows out of the table",
        "size": min(outcome.size, 1) if kind in ("curve", "interaction") else outcome.size,
        "ratio": np.exp(outcome.size),
        "features": list_names(names[:MOST_NAMED]),
        "order": list_names(names),
        "pairs": "; ".join(pairs),
        "worst": "".join(pairs[:1]),
        "count": f"{len(rows):,}",
        "rows": "such as " * (len(rows) > MOST_NAMED) + list_names(rows[:MOST_NAMED]),
        "k": k,
        "more": k + 1,
        "fewer": k - 1,
        "linear": max(k - 1, 1),
        "finding": finding,
    }
    brief, meaning, step = (each.format(**fields) for each in FINDINGS[kind])
    return Finding(
        kind, name, outcome.size, outcome.limit, brief, meaning, step, tuple(names), tuple(rows)
    )


def _sizes(outcomes: dict[str, Outcome]) -> xr.Dataset:
    rows = [
        (
            each.status.value,
            each.size,
            each.limit,
            each.observed.value,
            np.mean([replicate.value for replicate in each.replicated] or np.nan),
        )
        for each in outcomes.values()
    ]
    frame = pd.DataFrame(rows, pd.Index(list(outcomes), name="check"), ["status", *FIGURES])
    return xr.Dataset(
        {name: ("check", list(frame[name])) for name in frame}, {"check": list(outcomes)}
    )


def _points(outcomes: dict[str, Outcome]) -> xr.Dataset:
    """Keep each picture's highest points, and an even selection of the others."""
    points = np.full((2, len(outcomes), 2, MOST_POINTS), np.nan, np.float32)
    for check, outcome in enumerate(outcomes.values()):
        for source, (_, x, y, *_) in enumerate([outcome.observed, *outcome.replicated[:1]]):
            highest = np.argsort(-np.abs(y))[: MOST_POINTS // 20]
            even = np.linspace(0, len(y), min(len(y), MOST_POINTS - len(highest)), endpoint=False)
            kept = np.union1d(highest, even.astype(int))
            points[:, check, source, : len(kept)] = x[kept], y[kept]
    dims = ("check", "source", "point")
    coords = {"check": list(outcomes), "source": ["data", "replicate"]}
    return xr.Dataset({"x": (dims, points[0]), "y": (dims, points[1])}, coords)
