"""Choose the rotation that a model allows, and show its draws in it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor.labels import factor_arrays
from spikefactor.factor.rotation.alignment import align, procrustes
from spikefactor.factor.rotation.options import RotationOptions, rotation_settings
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotated, Rotation
from spikefactor.models.distributions import is_correlated
from spikefactor.models.settings import UNSHRUNK
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.posterior.chains.sampler import Chains, Sampler, flat_variables
from spikefactor.posterior.denoising import denoised_axes, on_axes
from spikefactor.posterior.draws import (
    Draws,
    centre_thinning,
    over_draws,
    rotate_near,
    rotated_centre,
)
from spikefactor.posterior.targets.symmetry import Symmetry

AUTO = "auto"
# Each thread rotates this many loadings at a time. More threads would wait for the interpreter.
LOADINGS_AT_ONCE, MOST_THREADS = 1_600_000, 4


class Choice(NamedTuple):
    """A rotation's name and settings, and why it is not the one that is usual or was asked for."""

    name: str | None
    settings: dict[str, Any]
    notes: list[Note]

    @property
    def rule(self) -> Rotation | None:
        """The rotation itself."""
        return None if self.name is None else ROTATIONS[self.name].with_settings(self.settings)

    @property
    def attrs(self) -> dict[str, str]:
        """What a posterior records of it."""
        settings = json.dumps(self.settings, default=lambda table: table.values.tolist())
        return {"rotation": self.name or "none", "rotation_settings": settings}


def choose_rotation(sampler: Sampler, rotation: str | None, options: RotationOptions) -> Choice:
    """Settle "auto", and refuse an oblique rotation that some variable could not follow."""
    free = [each for each in sampler.symmetries if each.rotates]
    followers = [name for each in free for name in _followers(sampler, each)]
    name = ("varimax" if followers else "oblimin") if rotation == AUTO else rotation
    features: Any = sampler.model.coords.get("feature") or range(sampler.size.p)
    choice = Choice(name, rotation_settings(name, options, list(features), sampler.size.k), [])
    if followers and choice.rule and (choice.rule.oblique or choice.rule.power):
        raise DataError(
            f"{list_names(followers)} must rotate with the loadings, and the model's factors are "
            f"uncorrelated, so {name} would change their meaning. Take an orthogonal rotation such "
            "as varimax, or give the model a factor_correlation and fix some loadings."
        )
    if followers and rotation == AUTO and sampler.settings.exploratory:
        text = f"The rotation is varimax, so that {list_names(followers)} can rotate too."
        return choice._replace(notes=[Note(Kind.ASSUMPTION, text, followers)])
    is_expected = rotation not in (None, AUTO) or (rotation and sampler.settings.exploratory)
    is_fixed = len(free) < len(sampler.symmetries) or sampler.settings.design
    if is_expected and is_fixed and sampler.size.k > 1:
        text = "The model is not invariant to rotation, so its factors are shown as they are."
        return choice._replace(notes=[Note(Kind.NOT_ROTATED, text)])
    return choice


def _followers(sampler: Sampler, symmetry: Symmetry) -> list[str]:
    """Return the variables that PyMC would read in the rotated axes."""
    assert sampler.graph is not None
    k, before = len(symmetry.flips), sampler.somewhere
    if k < 2:
        return []
    rotation = np.linalg.qr(np.random.default_rng(DEFAULT_SEED).standard_normal((1, k, k))).Q
    first, second = map(sampler.graph.derived, (before, symmetry.apply(before, rotation)))
    names = [*symmetry.axes, *(it for it in first if not np.allclose(first[it], second[it]))]
    own = ("raw_loadings", "loadings") if symmetry.structure.variable is None else ()
    return [name for name in names if name not in own]


def orient(
    sampler: Sampler, chains: Chains, choice: Choice, rng: np.random.Generator
) -> tuple[xr.Dataset, bool]:
    """Rotate the factors that may rotate, with every variable over them. Say whether any did."""
    arrays, settings = flat_variables(chains.variables), sampler.settings
    if settings.design and sampler.graph is None:
        return chains.variables, False
    draws, rescales = chains.draws, settings.rescales_draws
    if is_unshrunk := UNSHRUNK["loadings"] in arrays:
        draws = draws._replace(**{name: arrays[own] for name, own in UNSHRUNK.items()})
        rescales = False
    uniquenesses = draws.uniquenesses / draws.variances if rescales else draws.uniquenesses
    if sampler.graph is not None:
        arrays, rotated = _orient_graph(sampler, arrays, choice.rule, rng)
        variables = sampler.labelled(arrays, chains.statistics)
        shown = sampler.symmetries if settings.kind == "custom" else sampler.symmetries[:1]
        is_rotated = any(each.rotates for each in shown) or not sampler.size.k
    elif "factor_correlation" in arrays:
        ratios = np.sqrt(uniquenesses / draws.uniquenesses)[..., None]
        rotated = Rotated(arrays["loadings"] * ratios, arrays["factor_correlation"])
        variables, is_rotated = chains.variables, False
    else:
        raw = arrays.get("raw_loadings")
        rotated = rotate_draws(
            draws, choice.rule, rng, rescales=rescales, raw=raw, overwrite=is_unshrunk
        )
        variables, is_rotated = chains.variables.drop_vars(UNSHRUNK.values(), errors="ignore"), True

    named = factor_arrays(rotated)
    if "noise_variance" not in arrays or not settings.exploratory:
        named["uniquenesses"] = (("feature",), uniquenesses)
    elif "spikes" not in variables:
        named["spikes"] = (("spike",), np.zeros((len(draws.df), 0)))
    if "df" not in arrays and np.isfinite(draws.df[0]):
        named["df"] = ((), draws.df)
    if not settings.exploratory:
        named = _missing_names(sampler, variables, named)
    variables = over_draws(named, variables).merge(variables.drop_vars(named, errors="ignore"))
    return sampler.with_coords(variables), is_rotated


def rotate_draws(
    draws: Draws,
    rule: Rotation | None,
    rng: np.random.Generator,
    *,
    rescales: bool = False,
    raw: Array | None = None,
    like: Array | None = None,
    overwrite: bool = False,
) -> Rotated:
    """Rotate each draw by itself, in the sign and order of the others, or of the loadings `like`.

    If it `rescales`, each is standardised first. The `raw` loadings are rotated too, in place.
    Wide data have room for no further copy of their draws, so threads take a few at a time, and
    may `overwrite` them.
    """
    count, p, k = draws.loadings.shape
    few = draws.take(slice(None, None, centre_thinning(draws)))
    few = few.standardized() if rescales else few
    centre = rotated_centre(few, rule, rng)
    if like is not None:
        order = align(centre.loadings, like)
        centre = Rotated(order.columns(centre.loadings), order.square(centre.factor_correlation))
    axes = denoised_axes(few.loadings, centre, rule)
    room = draws.loadings if overwrite else np.empty_like(draws.loadings)
    rotated = Rotated(room, np.empty((count, k, k)))

    def rotate(part: slice) -> None:
        shown = (draws.take(part).standardized() if rescales else draws.take(part)).loadings
        found = rotate_near(shown, rule, centre) if axes is None else on_axes(shown, axes)
        if raw is not None:
            raw[part] = raw[part] @ procrustes(shown, found.loadings)
        rotated.loadings[part], rotated.factor_correlation[part] = found[:2]

    size = max(LOADINGS_AT_ONCE // max(p * k, 1), 1)
    with blas_threads_for(0), ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        list(pool.map(rotate, (slice(first, first + size) for first in range(0, count, size))))
    return rotated


def _orient_graph(
    sampler: Sampler, arrays: dict[str, Array], rule: Rotation | None, rng: np.random.Generator
) -> tuple[dict[str, Array], Rotated]:
    """Rotate the free variables, and derive the others from them anew."""
    graph, found, centres = sampler.graph, [], dict[Any, Array]()
    assert graph is not None
    for each in sampler.symmetries:
        draws = graph.draws(each.structure, arrays)
        [loadings, correlation] = graph.evaluate(each.structure[:3:2], arrays)
        if each.structure.variable is None and sampler.settings.rescales_draws:
            loadings, draws = loadings / np.sqrt(draws.variances)[..., None], draws.standardized()
        if each.rotates:
            key = each.dimension, loadings.shape
            found.append(rotate_draws(draws, rule, rng, like=centres.get(key)))
            centres.setdefault(key, found[-1].loadings.mean(axis=0))
            arrays = each.apply(arrays, procrustes(loadings, found[-1].loadings))
        elif is_correlated(each.structure.correlation):
            found.append(Rotated(loadings, correlation))
        else:
            found.append(Rotated(loadings, np.tile(np.eye(len(each.flips)), (len(loadings), 1, 1))))
    if any(each.rotates for each in sampler.symmetries):
        arrays |= graph.derived(arrays)
    return arrays, found[0]


def _missing_names(
    sampler: Sampler, variables: xr.Dataset, named: dict[str, Any]
) -> dict[str, Any]:
    """Return those of the usual names that a user's model with one structure leaves unused."""
    if sampler.graph is not None and len(sampler.graph.structures) > 1:
        return {}
    own = {"feature": "feature", "factor": "factor"}
    for each in sampler.symmetries:
        dims = sampler.model.named_vars_to_dims.get(each.structure.variable.name, [None])
        own = {"feature": dims[-1] or "feature", "factor": each.dimension or "factor"}
    own["factor_bis"] = f"{own['factor']}_bis"
    renamed = {
        name: (tuple(own[it] for it in dims), values) for name, (dims, values) in named.items()
    }
    return {
        name: (dims, values)
        for name, (dims, values) in renamed.items()
        if name not in sampler.model.named_vars
        and all(
            variables.sizes.get(dim, n) == n for dim, n in zip(dims, values.shape[1:], strict=True)
        )
    }
