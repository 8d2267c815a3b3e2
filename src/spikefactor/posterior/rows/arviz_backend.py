"""Let ArviZ's leave-one-out predictions read rows, whose cells share one log-likelihood.

ArviZ expects an importance weight for every cell and draw, and fails on any multivariate
likelihood. Its setting `stats.module` takes another backend. This one gives each cell its row's
weights, at the draws that have predictions, and leaves every other calculation as it is.
"""

from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats
from arviz_stats.base.dataarray import BaseDataArray
from scipy.special import logsumexp

from spikefactor.numerics.arrays import DEFAULT_SEED

# With fewer predictions of a cell than this, the steps between its ranks would show.
FEW_PREDICTIONS = 1000


class _ByRow(BaseDataArray):
    array_stats = array_stats

    def _of_cells(self, da: xr.DataArray, options: dict[str, Any]) -> dict[str, Any]:
        """Replace the rows' log-ratios or log-weights by the log-weights of the cells."""
        dims = list(options.get("sample_dims") or rcParams["data.sample_dims"])
        weights, shapes = options.get("log_weights"), options.get("pareto_k")
        given = options.get("log_ratios") if weights is None else weights
        if given is None or dict(given.sizes) == dict(da.sizes):
            return options
        if weights is None:
            weights, shapes = self.psislw(-given, r_eff=options.get("r_eff", 1.0), dim=dims)
        weights = weights.sel({dim: da[dim] for dim in dims})
        weights = (weights - weights.reduce(logsumexp, dims)).broadcast_like(da)
        return options | {"log_ratios": None, "log_weights": weights, "pareto_k": shapes}

    def loo_pit(self, da: Any, y_obs: Any, **options: Any) -> Any:  # type: ignore[override]
        """Return each cell's PIT. Among few predictions, a rank is spread over its step.

        A missing value gets NaN. ArviZ's plot, which asks for `pareto_pit`, takes no NaN, and gets
        the uniform number that is the randomised PIT of a value that could be anywhere.
        """
        changed, count = self._of_cells(da, options), da.size // y_obs.size
        is_few = changed is not options and count < FEW_PREDICTIONS
        values, shapes = super().loo_pit(
            da, y_obs, **changed | ({"pareto_pit": False} if is_few else {})
        )
        uniform = values.copy(data=np.random.default_rng(DEFAULT_SEED).random(values.shape))
        values = (count * values + uniform) / (count + 1) if is_few else values
        return values.where(
            y_obs.notnull(), uniform if options.get("pareto_pit") else np.nan
        ), shapes

    def loo_expectation(self, da: Any, **options: Any) -> Any:  # type: ignore[override]
        return super().loo_expectation(da, **self._of_cells(da, options))

    def loo_quantile(self, da: Any, **options: Any) -> Any:  # type: ignore[override]
        return super().loo_quantile(da, **self._of_cells(da, options))


def let_arviz_read_rows() -> None:
    """Take the place of ArviZ's default backend, but of no other."""
    if rcParams["stats.module"] == "base":
        rcParams["stats.module"] = _ByRow()
