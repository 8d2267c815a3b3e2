"""What a confirmatory posterior holds beside its draws: its pattern, its fit and its groups."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor.labels import PATTERN
from spikefactor.models.confirmatory.design import Design
from spikefactor.models.kernels.ops import known_value
from spikefactor.models.observation import reads_rows, row_labels
from spikefactor.models.settings import is_unchanged, read_settings
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.confirmatory.bayesian_indices import Moments, bayesian_indices
from spikefactor.posterior.confirmatory.modifications import modifications
from spikefactor.posterior.rows.row_distribution import RowDistribution
from spikefactor.posterior.rows.row_groups import Groups
from spikefactor.sample import Sample, root_of
from spikefactor.suitability import TALL

# Factors that correlate more than this are hardly two, and the fit rests on the prior's bound.
INDISTINCT = 0.95
# A factor that correlates with none is identified by this many loadings, so many sds from zero.
FEWEST_CLEAR, CLEAR = 3, 2.0
OF_RANKS = (
    "the copula model has no likelihood of a covariance. Call check_model for its fit, or for "
    "ordinal items give models.factor a sample of polychoric correlations"
)


def is_as_designed(model: pm.Model) -> bool:
    """Say whether a model keeps its parameters and its data, which `pm.do` and `pm.observe` end."""
    design, table = read_settings(model).design, _observed_table(model)
    if table is None:
        return False
    own = design.sample.rows
    if not reads_rows(design.sample, design.likelihood):
        own = root_of(design.sample, standardize=False) / design.scale
    return np.array_equal(table, own, equal_nan=True)


def _observed_table(model: pm.Model) -> Array | None:
    """Return the rows or the root of a confirmatory model that has its parameters and units."""
    design, named = read_settings(model).design, {each.name for each in model.deterministics}
    if design is None:
        return None
    wanted = {"loadings", "uniquenesses", "factor_correlation"}
    wanted |= {"intercepts", "factor_mean", "factor_sd"} if design.invariance else set()
    name = "rows" if reads_rows(design.sample, design.likelihood) else "covariance_root"
    if not (wanted <= named and model[name] in model.observed_RVs):
        return None
    units = {"location": design.sample.mean, "scale": design.scale}
    has_units = all(np.array_equal(known_value(model[it]), own) for it, own in units.items())
    return known_value(model.rvs_to_values[model[name]]) if has_units else None


def pattern_groups(model: pm.Model, variables: xr.Dataset) -> tuple[Groups, list[Note]]:
    """Return the tree's groups, and notes on what the draws say or what is left out.

    There are none unless the model has a pattern, and the parameters that it was built with.
    """
    settings, table = read_settings(model), _observed_table(model)
    if settings.latent_design and is_unchanged(model):
        return _described(settings.latent_design, variables, OF_RANKS)
    design = settings.design
    if table is not None and not is_as_designed(model):
        design = _of_other_rows(design, table)
    if table is None or design is None:
        return {}, []
    return _described(design, variables, _unless_tall(design))


def _of_other_rows(design: Design, table: Array) -> Design | None:
    """Return the design with the rows that `pm.observe` brought, if they all count alike.

    Its `sample` stays, since the model's units are those of the rows that it was built from.
    """
    if not reads_rows(design.sample, design.likelihood) or np.any(design.row_weights() != 1):
        return None
    frame = pd.DataFrame(table, columns=design.signs.index)
    options: Any = {"estimator": "pearson", "transform": "none", "screen": False}
    try:
        parts = [Sample.from_rows(frame[each], **options) for each in design.members()]
    except DataError:
        return None
    is_whole = all(each.features == design.sample.features for each in parts)
    return design._replace(parts=parts) if is_whole else None


def _unless_tall(design: Design) -> str:
    """Return why there are no fit indices, if there are too few rows."""
    each = ", in each group" * (len(design.parts) > 1)
    return "" if all(map(TALL.is_met, design.parts)) else f"they need {TALL.what}{each}"


def _described(design: Design, variables: xr.Dataset, omission: str) -> tuple[Groups, list[Note]]:
    """Return the groups, with the fit unless there is a reason for its `omission`."""
    groups, n_obs = RowDistribution.of(variables), sum(each.n_obs for each in design.parts)
    labels = {dim: variables[dim] for dim in PATTERN}
    tree = {
        "posterior": variables,
        "pattern": xr.Dataset(
            {"signs": (PATTERN, design.signs.to_numpy())},
            labels,
            {"cross_loadings": design.cross_loadings, "n_obs": n_obs},
        ),
    }
    if design.membership is not None:
        standardized = np.stack([each.standardized_loadings for each in groups], axis=1)
        loadings = variables["loadings"].transpose("chain", "draw", "group", *PATTERN)
        shown = loadings.copy(data=standardized.reshape(loadings.shape))
        tree["posterior"] = variables.assign(standardized_loadings=shown)
        codes = design.membership.codes.astype(int)
        tree["groups"] = xr.Dataset(
            {"group_of": ("obs", codes), "n_obs": ("group", np.bincount(codes))},
            {"obs": row_labels(design.sample), "group": variables["group"]},
        )
    notes = _indistinct(variables) + _collapsed(design, groups)
    if omission:
        text = f"There are no fit indices or modifications: {omission}."
        return tree, [*notes, Note(Kind.NOT_COMPUTED, text)]
    moments = Moments.of(design)
    tree["fit_indices"] = bayesian_indices(groups, moments, variables, has_mean=design.has_mean)
    columns = {
        name: ("modification", np.array(each, float if each.dtype == float else str))
        for name, each in modifications(design, groups, moments).items()
    }
    return tree | {"modifications": xr.Dataset(columns)}, notes


def _collapsed(design: Design, groups: list[RowDistribution]) -> list[Note]:
    """Name the group factors of a bifactor model that too few clear loadings identify."""
    is_clear = [np.abs(it.loadings.mean(axis=0)) > CLEAR * it.loadings.std(axis=0) for it in groups]
    is_weak = np.sum(is_clear, axis=1).min(axis=0) < FEWEST_CLEAR
    is_weak[design.correlated] = False
    names = design.signs.columns[is_weak]
    text = (
        f"Fewer than {FEWEST_CLEAR} items load clearly on {list_names(names)}, so the priors shape "
        "those loadings, and the chains may mix slowly. Leave such a factor out of the pattern, "
        "and its items then measure the general factor alone."
    )
    return [Note(Kind.ASSUMPTION, text, names)] * bool(len(names))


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
