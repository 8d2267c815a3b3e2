"""Exploratory graph analysis (Golino and Epskamp 2017), with the defaults of EGAnet 2.3.

The dimensions are the communities of a sparse network of partial correlations. Numba is slow to
import, so the networks' code is imported only when a rule runs.
"""

import numpy as np

from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.parallel import generator
from spikefactor.rank.rules.choice import Choice, Options
from spikefactor.sample import Sample, matrix_of

# The extended BIC's γ is lowered through these values while a feature has no edge.
GAMMAS = (0.5, 0.25, 0.0)
# Louvain's answer depends on the order of the nodes, so the commonest of many runs is taken. The
# check asks only whether that is a single community, which these few runs settle.
CHECK_RUNS = 20


def ega(sample: Sample, options: Options) -> Choice:
    """Count the communities that walktrap finds, at the cut with the highest modularity."""
    from spikefactor.numerics.networks.communities import walktrap

    network = options.once(_network, sample)
    if not network.any():
        return Choice(0, np.zeros(1), at_limit=False)
    partitions, modularity = walktrap(network)
    return _choose(sample, options, partitions, modularity)


def ega_louvain(sample: Sample, options: Options) -> Choice:
    """Count the communities of the partition that Louvain's method finds most often."""
    network = options.once(_network, sample)
    if not network.any():
        return Choice(0, np.ones(1), at_limit=False)
    runs = options.draws_for(len(network))
    return _choose(sample, options, *_louvain_shares(network, runs, options))


def _network(sample: Sample, _: Options) -> Array:
    """Return the sizes of the partial correlations that the graphical lasso keeps."""
    from spikefactor.numerics.networks.graphical_lasso import LassoPath

    path = LassoPath(matrix_of(sample, standardize=True), sample.n_weighted)
    for gamma in GAMMAS:
        network = np.abs(path.network(gamma))
        if network.any(axis=0).all():
            break
    return network


def _is_unidimensional(sample: Sample, options: Options) -> bool:
    """Return whether the correlations themselves form one community."""
    sizes = np.abs(matrix_of(sample, standardize=True))
    np.fill_diagonal(sizes, 0)
    partitions, shares = _louvain_shares(sizes, CHECK_RUNS, options)
    return not partitions[shares.argmax()].any()


def _louvain_shares(network: Array, runs: int, options: Options) -> tuple[np.ndarray, Array]:
    from spikefactor.numerics.networks.communities import louvain

    rng = generator(options.random_seed)
    found = [louvain(network, rng) for _ in range(runs)]
    partitions, counts = np.unique(found, axis=0, return_counts=True)
    return partitions, counts / runs


def _choose(sample: Sample, options: Options, partitions: np.ndarray, merits: Array) -> Choice:
    """Take the best partition, unless the check finds one dimension. A lone feature is none.

    The criterion at k is the merit of the best partition with k communities.
    """
    counts = np.array([np.count_nonzero(np.bincount(each) > 1) for each in partitions])
    criterion = np.full(counts.max() + 1, min(merits.min(), 0))
    np.maximum.at(criterion, counts, merits)
    best, notes = partitions[merits.argmax()], []
    if options.once(_is_unidimensional, sample):
        best = np.zeros_like(best)
        notes.append(Note(Kind.OTHER, "The correlations form one community, so k is 1."))
    is_shared = np.bincount(best) > 1
    communities = (is_shared.cumsum() * is_shared)[best]
    found = int(communities.max())
    k = options.limit(found)
    criterion = criterion[: options.limit(len(criterion) - 1) + 1]
    return Choice(k, criterion, k < found, communities=communities, notes=tuple(notes))
