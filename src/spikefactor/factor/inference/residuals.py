"""The correlations that a fit leaves, for the features that it fits worst."""

import numpy as np
import pandas as pd

from spikefactor.factor.fit import FactorFit
from spikefactor.numerics.linalg.gram import residual_squares, unit_columns


def worst_residuals(fit: FactorFit, count: int) -> pd.DataFrame:
    """Return the residual correlations of so many features, grouped by factor.

    The diagonal is zero, and no p x p matrix is formed.
    """
    root, loadings = unit_columns(fit.root.values), fit.standardized_solution.loadings
    order = pd.Index(fit.features).get_indexer(fit.table().index)
    shown = order[
        np.isin(order, np.argsort(-residual_squares(root, loadings), kind="stable")[:count])
    ]
    residuals = root[:, shown].T @ root[:, shown] - loadings[shown] @ loadings[shown].T
    np.fill_diagonal(residuals, 0)
    names = [fit.features[feature] for feature in shown]
    return pd.DataFrame(residuals, names, names)
