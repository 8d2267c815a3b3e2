"""One group's draws out of a posterior of several."""

import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.posterior.rows.row_distribution import RowDistribution


def one_group(posterior: xr.DataTree, group: object) -> xr.DataTree:
    """Return one group's standardised draws, as the posterior of a model with no groups.

    It serves `compare_estimates` and `check_model`, with that group's own rows.

    Examples
    --------
    >>> import spikefactor as sf
    >>> tests, pattern = sf.datasets.holzinger_swineford(), {"verbal": "t05_geninfo:t09_wordmean"}
    >>> model = sf.models.factor(tests, pattern=pattern, groups=tests.index > 200)
    >>> one_group(sf.sample_posterior(model, draws=200), True)["posterior"]["loadings"].dims
    ('chain', 'draw', 'feature', 'factor')
    """
    variables = posterior["posterior"].to_dataset()
    names = variables["group"].values.tolist() if "groups" in posterior.children else []
    if group not in names:
        listed = f"Its groups are {list_names(names)}." if names else "It has no groups."
        raise DataError(f"The posterior has no group {group!r}. {listed}")
    variables = variables.isel(group=names.index(group), drop=True)
    draws, noise = RowDistribution.of_group(variables), variables["uniquenesses"]
    own = variables[["factor_correlation", *["df"] * ("df" in variables)]].assign(
        loadings=variables["standardized_loadings"],
        uniquenesses=noise / draws.variances.reshape(noise.shape),
    )
    attrs = {key: value for key, value in posterior.attrs.items() if key != "invariance"}
    attrs["standardize"] = 1
    kept = {name: posterior[name].to_dataset() for name in ("sample_stats", "pattern")}
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=attrs), "posterior": own.drop_attrs().assign_attrs(attrs), **kept}
    )
