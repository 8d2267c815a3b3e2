"""Code covariates as numbers, and regress them out of the features."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.numerics.arrays import Array

# A coded covariate that the others explain but for this share of its spread adds nothing.
REDUNDANT = 1e-9
# Settles the slope of a category in which a column was never observed.
RIDGE = 1e-12


class Coding(NamedTuple):
    """How covariates become a centred design with uncorrelated columns of unit variance.

    `levels` holds the categories of each covariate that is not a number.
    """

    names: tuple[str, ...]
    levels: dict[str, pd.Index]
    centre: Array
    basis: Array

    @classmethod
    def learn(cls, covariates: pd.DataFrame) -> Self:
        """Find the coding of covariates that are complete."""
        levels = {
            name: pd.Index(column.unique().tolist())
            for name, column in covariates.items()
            if column.dtype.kind not in "biuf"
        }
        coded = _indicators(covariates, levels)
        centre = coded.mean(axis=0)
        spread = np.where(np.ptp(coded, axis=0) > 0, coded.std(axis=0), np.inf)
        _, sizes, axes = np.linalg.svd((coded - centre) / spread, full_matrices=False)
        kept = sizes > REDUNDANT * sizes[0]
        basis = axes[kept].T / sizes[kept] / spread[:, None] * np.sqrt(len(coded))
        return cls(tuple(covariates.columns), levels, centre, basis)

    def design(self, covariates: pd.DataFrame) -> Array:
        """Code these rows' covariates."""
        if absent := [name for name in self.names if name not in covariates]:
            raise DataError(f"The covariates {list_names(absent)} are absent. Pass covariates=.")
        return (_indicators(covariates[list(self.names)], self.levels) - self.centre) @ self.basis


def _indicators(covariates: pd.DataFrame, levels: dict[str, pd.Index]) -> Array:
    blocks = []
    for name, column in covariates.items():
        if name in levels:
            codes = levels[name].get_indexer(column.tolist())
            # A posterior keeps dates and intervals as text.
            codes[codes < 0] = levels[name].get_indexer([*map(str, column[codes < 0])])
            block, bad = codes[:, None] == np.arange(len(levels[name])), codes < 0
        else:
            block = pd.to_numeric(column, errors="coerce").to_numpy(float)
            bad = ~np.isfinite(block)
        if bad.any():
            raise DataError(
                f"The effect of covariate {name} is unknown for the value {column[bad].iloc[0]}. "
                "Correct that value, or leave its rows out."
            )
        blocks.append(block)
    return np.column_stack(blocks).astype(float)


def slopes(values: Array, design: Array, weights: Array | None) -> Array:
    """Return each column's least-squares slopes on the design, from the rows that observe it."""
    terms = np.column_stack([np.ones(len(design)), design])
    weighted = terms if weights is None else terms * weights[:, None]
    observed = ~np.isnan(values)
    if observed.all():
        return (np.linalg.pinv(weighted.T @ terms, hermitian=True) @ weighted.T @ values)[1:]
    size = terms.shape[1]
    products = (weighted[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
    grams = (observed.T @ products).reshape(-1, size, size)
    grams += RIDGE * len(terms) * np.eye(size)
    moments = np.where(observed, values, 0).T @ weighted
    return np.linalg.solve(grams, moments[:, :, None])[:, 1:, 0].T
