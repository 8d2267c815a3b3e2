"""Let ArviZ's leave-one-out predictions read rows, whose cells share one log-likelihood.

ArviZ expects an importance weight for every cell and draw, and fails on any multivariate
likelihood. Its setting `stats.module` takes another backend. This one gives each cell its row's
weights, at the draws that have predictions. ArviZ also fails on a row with no observed value, which
here counts for nothing. Every other calculation is left as it is.
"""

from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats
from arviz_stats.base.dataarray import BaseDataArray
from arviz_stats.validate import validate_dims
from scipy.special import logsumexp

from spikefactor.numerics.arrays import DEFAULT_SEED

# With fewer predictions of a cell than this, the steps between its ranks would show.
FEW_PREDICTIONS = 1000
# An empty row's log-density is zero to within this.
ROUNDING = 1e-12


class _ByRow(BaseDataArray):
    array_stats = array_stats

    def psislw(self, da: Any, r_eff: Any = 1, dim: Any = None) -> Any:
        """Smooth the weights. Leaving out an empty row changes nothing, so its own are equal."""
        dims = validate_dims(dim)
        if not (is_empty := (da == 0).all(dims)).any():
            return super().psislw(da, r_eff, dim)
        # Any values that vary will do in their place.
        varied = da.where(~is_empty, np.random.default_rng(DEFAULT_SEED).random(da.shape))
        weights, shapes = super().psislw(varied, r_eff, dim)
        equal = -np.log(da.size / is_empty.size)
        return weights.where(~is_empty, equal), shapes.where(~is_empty, 0)

    def loo_summary(self, da: Any, p_loo_i: Any) -> Any:
        """Add up the rows but the empty ones, whose zeros would inflate the standard error."""
        is_seen = np.abs(da.values) > ROUNDING
        return self.array_class.loo_summary(da.values[is_seen], p_loo_i.values[is_seen])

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
