"""Which factors of a pattern may correlate, and whether any data could settle its parameters."""

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED

# An eigenvalue of the normalised information below this is zero but for rounding.
SINGULAR = 1e-11
# A factor takes part in a direction that no data settle if its loadings have this share of it.
INVOLVED = 1e-4
# With more parameters than this, the information's rank would take longer than the sampling.
MOST_PARAMETERS = 2000


def correlated_factors(signs: np.ndarray) -> np.ndarray:
    """Return the positions of the factors whose items do not all belong to another factor.

    The others are the group factors of a bifactor or two-tier model, and correlate with none.
    """
    free = (signs != 0).astype(int)
    return np.flatnonzero((free.T @ (1 - free) == 0).sum(axis=1) == 1)


def bifactor_notes(signs: pd.DataFrame) -> list[Note]:
    """Name the factors that are held uncorrelated."""
    if not len(inner := signs.columns.delete(correlated_factors(signs.to_numpy()))):
        return []
    text = (
        "As in a bifactor model, a factor whose items all belong to a broader one is uncorrelated "
        f"with every other factor: {list_names(inner)}."
    )
    return [Note(Kind.ASSUMPTION, text, inner)]


def require_identified_pattern(signs: pd.DataFrame) -> None:
    """Refuse the patterns whose parameters no data could settle."""
    p, free = len(signs), signs != 0
    if len(single := signs.columns[free.sum() < 2]):
        raise DataError(
            f"With one item, {list_names(single)} cannot be told from that item's noise. Give each "
            "factor at least two items."
        )
    if len(twins := signs.columns[free.T.duplicated(keep=False)]):
        raise DataError(f"The factors {list_names(twins)} have the same items. Keep one of them.")
    count = len(correlated_factors(signs.to_numpy()))
    parameters, moments = int(free.sum().sum()) + p + count * (count - 1) // 2, p * (p + 1) // 2
    if parameters > moments:
        raise DataError(
            f"The pattern has {parameters} parameters for {moments} variances and covariances. "
            "Add items, or list fewer loadings."
        )
    if len(unsettled := signs.columns[_unsettled(free.to_numpy())]):
        raise DataError(
            f"The loadings of {list_names(unsettled)} are not identified: other values give the "
            "same covariance. Give each factor more items, or items of its own. A group factor of "
            "a bifactor model needs three items, and two such factors need a seventh item."
        )


def _unsettled(free: np.ndarray) -> np.ndarray:
    """Return the factors whose loadings can change while Σ does not, at random parameters.

    Each parameter moves Σ by some abᵀ + baᵀ, and two such moves have the inner product
    aᵀa′ bᵀb′ + aᵀb′ bᵀa′. Of items with the same m factors, 2m + 1 identify as much as all do.
    """
    kinds, counts = np.unique(free, axis=0, return_counts=True)
    free = kinds.repeat(np.minimum(counts, 2 * kinds.sum(axis=1) + 1), axis=0)
    (p, k), (items, factors), correlated = free.shape, np.nonzero(free), correlated_factors(free)
    first, second = correlated[np.array(np.triu_indices(len(correlated), 1))]
    if len(items) == p or len(items) + p + len(first) > MOST_PARAMETERS:
        return np.zeros(0, int)
    rng, identity, phi = np.random.default_rng(DEFAULT_SEED), np.eye(p), np.eye(k)
    phi[first, second] = phi[second, first] = rng.uniform(-1, 1, len(first))
    loadings = free * rng.uniform(0.5, 1.5, free.shape) * rng.choice([-1, 1], free.shape)
    a = np.hstack([identity[:, items], identity, loadings[:, first]])
    b = np.hstack([(loadings @ phi)[:, factors], identity, loadings[:, second]])
    a, b = (each / np.linalg.norm(each, axis=0) for each in (a, b))
    values, vectors = np.linalg.eigh((a.T @ a) * (b.T @ b) + (a.T @ b) * (b.T @ a))
    shares = (vectors[: len(items), values < SINGULAR] ** 2).sum(axis=1)
    return np.unique(factors[shares > INVOLVED])
