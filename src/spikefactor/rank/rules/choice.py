"""What a rule for k takes and returns, and the two ways in which rules decide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spikefactor.notes import Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.sample import Sample, root_of

# Values of a criterion this close are tied but for rounding, and the smaller k wins.
TIE = 1e-10
# Eigenvalues of a Gram matrix this far below the largest have lost half their digits.
ILL_CONDITIONED = 1e-8
# A singular value this far below the largest is zero but for rounding.
ZERO_SINGULAR_VALUE = 1e-13
# Each k costs some rules a fit or a pass over a p x p matrix, so by default they stop here.
USUAL_MAX_K = 50
# By default the draws times the squared size of their matrix meet a budget, within these bounds.
DRAW_BUDGET = 500_000
FEWEST_DRAWS, MOST_DRAWS = 200, 1000


@dataclass(frozen=True)
class Options:
    """The settings of `select_rank` for one sample. None leaves the choice to the rule.

    `usual_fits` is where the rules that fit each k stop, unless `max_k` is given.
    """

    max_k: int | None = None
    draws: int | None = None
    random_seed: Seed = DEFAULT_SEED
    usual_fits: int = USUAL_MAX_K
    _done: dict[Callable, Any] = field(default_factory=dict, init=False)

    def once[T](self, compute: Callable[[Sample, "Options"], T], sample: Sample) -> T:
        """Return `compute(sample, self)`, which the rules that get these options share."""
        if compute not in self._done:
            self._done[compute] = compute(sample, self)
        return self._done[compute]

    def draws_for(self, size: int) -> int:
        """Return `draws`, or else as many as suit a matrix of this size."""
        return self.draws or min(max(DRAW_BUDGET // size**2, FEWEST_DRAWS), MOST_DRAWS)

    def limit(self, possible: int, usual: int | None = None) -> int:
        """Return the largest k to try: `max_k` or else `usual`, and never more than `possible`."""
        wanted = usual if self.max_k is None else self.max_k
        return max(0, possible if wanted is None else min(wanted, possible))


class Choice(NamedTuple):
    """A rule's answer, with its criterion for k = 0, 1, ….

    `curves` are further values over k, and `scree` over the eigenvalues from the first.
    `communities` numbers each feature's community from 1, with 0 for none.
    """

    k: int
    criterion: Array
    at_limit: bool
    curves: Mapping[str, Array] = {}
    scree: Mapping[str, Array] = {}
    communities: np.ndarray | None = None
    is_close: bool = False
    notes: tuple[Note, ...] = ()


def smallest(criterion: Array) -> Choice:
    """Choose the k with the smallest criterion."""
    k = int((criterion <= criterion.min() + TIE).argmax())
    return Choice(k, criterion, k == len(criterion) - 1)


def first_failure(eigenvalues: Array, thresholds: Array, *, relative: bool = True) -> Choice:
    """Count the leading eigenvalues that exceed their thresholds, up to one fewer than those.

    The criterion at k is eigenvalue k + 1 over its threshold, or if not `relative` less it.
    """
    leading = eigenvalues[: len(thresholds)]
    criterion = leading / thresholds if relative else leading - thresholds
    failures = np.flatnonzero(leading <= thresholds)
    k = int(failures[0]) if len(failures) else len(leading) - 1
    scree = {"eigenvalue": eigenvalues, "threshold": thresholds}
    return Choice(k, criterion, not len(failures), scree=scree)


def positive_spectrum(sample: Sample, *, standardize: bool) -> Array:
    """Return the positive eigenvalues, each with enough digits to take its logarithm.

    Features in very different units make the smallest inexact, and repeated rows of wide data
    make them zero.
    """
    values = sample.eigenvalues(standardize=standardize)
    if values[-1] > ILL_CONDITIONED * values[0]:
        return values
    singular = np.linalg.svdvals(root_of(sample, standardize=standardize))[: len(values)]
    return singular[singular > ZERO_SINGULAR_VALUE * singular[0]] ** 2


def tail_sums(values: Array) -> Array:
    """Return Σ_{i>j} of the values along the last axis, for j = 0, 1, …."""
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]
