"""Read the covariance out of any draws of a factor model, such as those of `pm.sample`."""

from typing import Any

import numpy as np
import xarray as xr

from spikefactor.errors import DataError
from spikefactor.factor.labels import factor_arrays, factor_names
from spikefactor.factor.rotation.options import rotation_settings
from spikefactor.notes import notes_as_attrs, notes_in_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.parallel import generator
from spikefactor.posterior.diagnostics import diagnose
from spikefactor.posterior.draws import Draws, over_draws
from spikefactor.posterior.orientation import Choice, rotate_draws


def aligned_posterior(
    tree: xr.DataTree,
    *,
    rotation: str | None = "oblimin",
    standardize: bool = True,
    features: Any = None,
    random_seed: Seed = DEFAULT_SEED,
) -> xr.DataTree:
    """Return the covariance of any factor model's draws as rotated and aligned factors.

    The draws need `loadings`, and `uniquenesses` or `noise_variance`, and may have
    `factor_correlation`. Other variables are left behind, since they would not follow the
    rotation. `features` names the features where the draws only number them.

    Examples
    --------
    >>> from spikefactor import datasets, models, sample_posterior
    >>> tree = sample_posterior(models.factor(datasets.holzinger_swineford().iloc[:, :9], 2))
    >>> aligned_posterior(tree, rotation="varimax").attrs["rotation"]
    'varimax'
    """
    variables = tree["posterior"].to_dataset() if "posterior" in tree.children else xr.Dataset()
    is_spiked = "uniquenesses" not in variables and "noise_variance" in variables
    noise = variables.get("noise_variance" if is_spiked else "uniquenesses")
    if noise is None or "loadings" not in variables or variables["loadings"].ndim != 4:
        raise DataError(
            "The draws need the variables loadings, features by factors, and uniquenesses. Name "
            "them so with pm.Deterministic, or sample the model with sample_posterior."
        )
    *shape, p, k = variables["loadings"].shape
    labels = variables[variables["loadings"].dims[2]].values.tolist()
    if features is not None and labels == list(range(len(features))):
        labels = list(features)
    kept = [name for name in ("loadings", "factor_correlation", "df") if name in variables]
    values = np.broadcast_to(noise.values.reshape(*shape, -1), (*shape, p))
    draws = Draws.of(variables[kept].assign(uniquenesses=(("chain", "draw", "_p"), values)), p)
    stats = tree["sample_stats"].to_dataset() if "sample_stats" in tree.children else xr.Dataset()
    health = diagnose(draws, [], np.asarray(stats.get("diverging", np.zeros(shape, bool))))

    shown = draws.standardized() if standardize and not is_spiked else draws
    choice = Choice(rotation, rotation_settings(rotation, {}, labels, k), [])
    arrays = factor_arrays(rotate_draws(shown, choice.rule, generator(random_seed)))
    if is_spiked:
        arrays["noise_variance"] = ((), shown.uniquenesses[:, 0])
        spikes = np.linalg.svdvals(shown.loadings) ** 2 + shown.uniquenesses[:, :1]
        arrays["spikes"] = (("spike",), spikes)
    else:
        arrays["uniquenesses"] = (("feature",), shown.uniquenesses)
    attrs = {
        "model": "spiked" if is_spiked else "factor",
        "likelihood": tree.attrs.get("likelihood", "student" if "df" in kept else "gaussian"),
        "standardize": int(standardize),
        **choice.attrs,
        **notes_as_attrs(dict.fromkeys([*notes_in_attrs(tree.attrs), *health.advice()])),
        **health._asdict(),
    }
    coords = {"feature": labels, "factor": factor_names(k), "factor_bis": factor_names(k)}
    posterior = over_draws(arrays, variables).assign_coords(coords).assign_attrs(attrs)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), "posterior": posterior})
