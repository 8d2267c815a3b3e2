"""Keep a table's columns under their own labels, although PyMC takes a table by position.

`pm.Data`, `pm.set_data` and `pm.observe` each drop a DataFrame's names. A model's `set_data` can be
made to read them. Elsewhere a reordered table is known by its arithmetic.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from scipy.optimize import linear_sum_assignment

from spikefactor.errors import DataError, list_names
from spikefactor.models.kernels.ops import known_value
from spikefactor.numerics.arrays import Array

# This many rows tell the columns apart, and with fewer than the least no moment is near normal.
FEWEST_ROWS, MOST_ROWS = 30, 2000
# The search for another order costs p³, so wider tables are read by position.
MOST_COLUMNS = 300
# Each round matches the columns anew, given the last round's matches.
ROUNDS = 5
# Another order is believed if its squared errors average less than the first, so that the tables
# could be of one population, and if it removes one for each moment and the second besides.
SAMPLING_ERROR, CLEAR_GAIN = 2.0, 100.0


class Profile(NamedTuple):
    """Each column's mean and sd, their correlations, and the fewest values that a column has."""

    means: Array
    sds: Array
    correlations: Array
    n: int

    @classmethod
    def of(cls, table: Array) -> Self | None:
        """Describe a table, unless it is too short, too wide or partly constant."""
        if table.ndim != 2 or table.shape[1] > MOST_COLUMNS:
            return None
        rows = np.ma.filled(table[:: len(table) // MOST_ROWS + 1], np.nan).astype(float)
        if (counts := np.isfinite(rows).sum(axis=0)).min(initial=MOST_ROWS) < FEWEST_ROWS:
            return None
        if not (sds := np.nanstd(rows, axis=0)).all():
            return None
        scores = np.nan_to_num((rows - (means := np.nanmean(rows, axis=0))) / sds) / counts**0.5
        return cls(means, sds, scores.T @ scores, int(counts.min()))


def watch_columns(variable: Any, table: Any, dimension: str) -> None:
    """Remember the columns that a variable observes, whose labels are those of a dimension."""
    model = pm.modelcontext(None).root
    if isinstance(table, Constant | SharedVariable):
        variable.tag.profile = Profile.of(known_value(table))
    if isinstance(table, SharedVariable):
        table.tag.dimension = dimension
        model.set_data = partial(_set_by_name, model)


def is_reordered(columns: Any, labels: Any) -> bool:
    """Say whether a table's columns are the labels in another order."""
    if columns is None or not labels:
        return False
    return len(columns) == len({*labels}) and {*labels} == {*columns} and (*labels,) != (*columns,)


def _set_by_name(model: pm.Model, name: str, values: Any, coords: Any = None) -> None:
    """Call PyMC's `set_data`, with a DataFrame's columns in the order of their labels."""
    if isinstance(values, pd.DataFrame):
        own = (model.named_vars_to_dims.get(model[name].name) or [None])[-1]
        dimension = own or getattr(model[name].tag, "dimension", None)
        labels = tuple((coords or {}).get(dimension, model.coords.get(dimension) or ()))
        values = values[list(labels)] if is_reordered(values.columns, labels) else values
    type(model).set_data(model, name, values, coords)


def require_first_order(variable: Any, table: Array, labels: list[str]) -> None:
    """Refuse a table that is like the one that a variable first observed, in another order."""
    first, later = getattr(variable.tag, "profile", None), Profile.of(table)
    if first is None or later is None or len(first.sds) != len(later.sds):
        return
    if len(moved := np.flatnonzero(_order_of(later, first) != np.arange(len(labels)))):
        raise DataError(
            f"The columns of the observed {variable.name} seem to be in another order than when "
            f"the model was built: {list_names([labels[j] for j in moved])} have each other's "
            "means, spreads and correlations. PyMC reads a table by position, so put them in the "
            "first order. If they are in it, build the model anew from these rows."
        )


def _order_of(later: Profile, first: Profile) -> np.ndarray:
    """Return the place that each later column clearly had at first, or else its present one.

    The errors are of means, log sds and correlations, with variances near 1/n, 1/2n and 1/n.
    """
    n, present = 1 / (1 / first.n + 1 / later.n), np.arange(p := len(first.sds))
    own = ((later.means[:, None] - first.means) / first.sds) ** 2
    own += 2 * np.log(later.sds[:, None] / first.sds) ** 2

    def error(order: np.ndarray) -> float:
        gaps = later.correlations - first.correlations[np.ix_(order, order)]
        return n * (own[present, order].sum() + (gaps**2).sum() / 2)

    def matched(ours: Array, theirs: Array) -> np.ndarray:
        return linear_sum_assignment(own - 2 * ours @ theirs.T)[1]

    if error(present) < (moments := p * (p + 3) / 2) + CLEAR_GAIN:
        return present
    # Sorted, a column's correlations do not depend on the others' order.
    orders = [present, matched(np.sort(later.correlations), np.sort(first.correlations))]
    ours, theirs = (each.correlations - np.eye(p) for each in (later, first))
    for order in orders[:]:
        for _ in range(ROUNDS):
            orders.append(order := matched(ours, theirs[:, order]))
    best = min(orders, key=error)
    is_clear = error(present) - error(best) > moments + CLEAR_GAIN
    return best if is_clear and error(best) < SAMPLING_ERROR * moments else present
