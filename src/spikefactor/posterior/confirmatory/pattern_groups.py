"""What a confirmatory posterior holds beside its draws: its pattern, its fit and its groups."""

import numpy as np
import pymc as pm
import xarray as xr

from spikefactor.factor.labels import PATTERN
from spikefactor.models.confirmatory.design import Design
from spikefactor.models.kernels.ops import known_value
from spikefactor.models.observation import reads_rows, row_labels
from spikefactor.models.settings import read_settings
from spikefactor.notes import Kind, Note
from spikefactor.posterior.confirmatory.bayesian_indices import Moments, bayesian_indices
from spikefactor.posterior.confirmatory.modifications import modifications
from spikefactor.posterior.rows.row_distribution import RowDistribution
from spikefactor.sample import root_of
from spikefactor.suitability import TALL

# Factors that correlate more than this are hardly two, and the fit rests on the prior's bound.
INDISTINCT = 0.95


def is_as_designed(model: pm.Model) -> bool:
    """Say whether a model keeps its parameters and its data, which `pm.do` and `pm.observe` end."""
    design, named = read_settings(model).design, {each.name for each in model.deterministics}
    if design is None:
        return False
    wanted = {"loadings", "uniquenesses", "factor_correlation"}
    wanted |= {"intercepts", "factor_mean", "factor_sd"} if design.invariance else set()
    name, own = "rows", design.sample.rows
    if not reads_rows(design.sample, design.likelihood):
        name, own = "covariance_root", root_of(design.sample, standardize=False) / design.scale
    if not (wanted <= named and model[name] in model.observed_RVs):
        return False
    return np.array_equal(known_value(model.rvs_to_values[model[name]]), own, equal_nan=True)


def pattern_groups(
    design: Design, variables: xr.Dataset
) -> tuple[dict[str, xr.Dataset], list[Note]]:
    """Return the tree's groups, and notes on what the draws say or what is left out."""
    groups, sample = RowDistribution.of(variables), design.sample
    labels = {dim: variables[dim] for dim in PATTERN}
    tree = {
        "posterior": variables,
        "pattern": xr.Dataset(
            {"signs": (PATTERN, design.signs.to_numpy())},
            labels,
            {"cross_loadings": design.cross_loadings, "n_obs": sample.n_obs},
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
            {"obs": row_labels(sample), "group": variables["group"]},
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
