"""Which rotations of the factors leave a model as it is, found by trying them.

Where Λ → ΛQ keeps the posterior density, with every variable over the factors rotated alike, a
rotated draw is as much a draw of the posterior as the first. Only such Q are ever applied.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from spikefactor.factor.rotation.alignment import align, conventional_order, procrustes
from spikefactor.models.distributions import is_correlated
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.draws import CENTRE_PASSES, Draws
from spikefactor.posterior.targets.model_graph import ModelGraph, Structure, Variables

# Rounding moves a log-density or a loading by less than this share.
TOLERANCE = 1e-9
# This many random rotations, and a reflection of each factor, would show a constraint on a sign.
TRIALS = 3
# Every subset of this many axes without the factors' label is tried.
MOST_GUESSED = 6

# A free variable's name, and the number of one of its axes.
type Axis = tuple[str, int]


class Symmetry(NamedTuple):
    """What may be done to a structure's factors.

    `axes` gives each free variable's axes over the factors. Those in `unsigned` are scales, which
    only change places. `flips` says which factors may change sign.
    """

    structure: Structure
    dimension: str | None
    axes: dict[str, tuple[int, ...]]
    unsigned: frozenset[str]
    flips: np.ndarray
    permutes: bool = False
    rotates: bool = False

    @property
    def breadth(self) -> int:
        """How many kinds of move it allows."""
        return int(self.flips.sum()) + self.permutes + self.rotates

    def apply(self, free: Variables, rotations: Array) -> Variables:
        """Return the free variables with each draw's factors rotated by its Q."""
        result = dict(free)
        for name, axes in self.axes.items():
            matrices = rotations**2 if name in self.unsigned else rotations
            for axis in axes:
                moved = np.moveaxis(result[name], axis + 1, -1)
                product = moved.reshape(len(moved), -1, moved.shape[-1]) @ matrices
                result[name] = np.moveaxis(product.reshape(moved.shape), -1, axis + 1)
        return result

    def matching(self, loadings: Array, like: Array | None) -> Array:
        """Return for each draw the allowed Q that gives its factors one meaning in all draws.

        That is the meaning that they have in the loadings `like`, if there are any.
        """
        count, _, k = loadings.shape
        if self.rotates:
            return procrustes(loadings, Draws(loadings, np.ones(count), np.ones(count)).centre()[0])
        identity, centre = np.broadcast_to(np.eye(k), (count, k, k)), loadings[0]
        for _ in range(CENTRE_PASSES):
            if self.permutes:
                order = (
                    conventional_order(centre, np.eye(k)) if like is None else align(centre, like)
                )
                rotations = align(loadings, order.columns(centre)).columns(identity)
            else:
                pointing = (centre if like is None else centre * like).sum(axis=0)
                agreement = (loadings * centre).sum(axis=1) * np.where(pointing < 0, -1, 1)
                rotations = identity * np.where((agreement < 0) & self.flips, -1, 1)[:, None]
            centre = (loadings @ rotations).mean(axis=0)
        return rotations


def matched(graph: ModelGraph, found: list[Symmetry], free: Variables) -> Variables:
    """Match the draws' factors, and those of loadings that have one dimension and one shape."""
    centres: dict[Any, Array] = {}
    for each in found:
        if each.flips.any():
            [loadings] = graph.evaluate([each.structure.loadings], free)
            key = each.dimension, loadings.shape
            rotations = each.matching(loadings, centres.get(key))
            centres.setdefault(key, (loadings @ rotations).mean(axis=0))
            free = each.apply(free, rotations)
    return free | graph.derived(free)


def symmetries(graph: ModelGraph, free: Variables) -> list[Symmetry]:
    """Return the symmetry of each distinct set of factors, tried at one draw of `free`."""
    found: list[Symmetry] = []
    for structure in graph.structures:
        behind = graph.behind(structure.loadings)
        if not any(behind & each.axes.keys() for each in found):
            found.append(_widest(graph, structure, free))
    return found


def _widest(graph: ModelGraph, structure: Structure, free: Variables) -> Symmetry:
    """Rotate the axes with the factors' dimension, and the fewest others that gain symmetry.

    So a variable that is over the factors is found even where it has no such label.
    """
    [loadings] = graph.evaluate([structure.loadings], free)
    k, terms = loadings.shape[-1], graph.log_terms(free)
    dimension = graph.factor_dimension(structure, k)
    labelled, others = _axes_of_length(graph, structure, dimension, free, k)
    best = None
    for count in range(len(others) + 1):
        for chosen in combinations(others, count):
            axes: dict[str, tuple[int, ...]] = {}
            for name, axis in (*labelled, *chosen):
                axes[name] = (*axes.get(name, ()), axis)
            bounded = (it for it in axes if graph.model.rvs_to_transforms[graph.free[it]])
            unsigned = frozenset(name for name in bounded if len(axes[name]) == 1)
            candidate = Symmetry(structure, dimension, axes, unsigned, np.zeros(k, bool))
            found = _tried(graph, candidate, free, loadings, terms)
            if found.rotates:
                return found
            if best is None or found.breadth > best.breadth:
                best = found
    assert best is not None
    return best


def _axes_of_length(
    graph: ModelGraph, structure: Structure, dimension: str | None, free: Variables, k: int
) -> tuple[list[Axis], list[Axis]]:
    """Return the free variables' axes that have the dimension, and others that have its length.

    Variables of other loadings, which merely have the same dimension, count among the others.
    """
    dims = graph.model.named_vars_to_dims
    labels = {
        (name, axis): (*dims.get(name, ()), *[None] * free[name].ndim)[axis]
        for name in graph.free
        for axis, length in enumerate(free[name].shape[1:])
        if length == k
    }
    labelled = [place for place, label in labels.items() if label and label == dimension]
    names, behind = {name for name, _ in labelled}, graph.behind(*structure[:3:2])
    own = graph.tied(behind, names)
    foreign = graph.tied(graph.behind(*(it.loadings for it in graph.structures)) - own, names)
    labelled = [place for place in labelled if place[0] not in foreign]
    others = [place for place in labels if place not in labelled]
    others.sort(key=lambda place: (place[0] not in behind, labels[place] is not None))
    return labelled, others[:MOST_GUESSED]


def _tried(
    graph: ModelGraph, candidate: Symmetry, free: Variables, loadings: Array, terms: Array
) -> Symmetry:
    k, rng = loadings.shape[-1], np.random.default_rng(DEFAULT_SEED)

    def holds(rotation: Array) -> bool:
        """Compare each term by itself, since a large likelihood's rounding could hide a prior."""
        moved = candidate.apply(free, rotation[None])
        [after] = graph.evaluate([candidate.structure.loadings], moved)
        if np.abs(after - loadings @ rotation).max() > TOLERANCE * np.abs(loadings).max():
            return False
        return np.allclose(graph.log_terms(moved), terms, rtol=TOLERANCE, atol=TOLERANCE)

    if not (k and candidate.axes and np.isfinite(terms).all()):
        return candidate
    identity = np.eye(k)
    flips = np.array([holds(identity - 2 * np.diag(row)) for row in identity])
    # A cycle and one exchange generate every permutation.
    exchanges = np.roll(identity, 1, axis=0), identity[[*range(min(k, 2))[::-1], *range(2, k)]]
    permutes = bool(flips.all()) and all(map(holds, exchanges))
    trials = np.linalg.qr(rng.standard_normal((TRIALS, k, k))).Q
    is_free = permutes and not is_correlated(candidate.structure.correlation)
    return candidate._replace(
        flips=flips, permutes=permutes, rotates=is_free and all(map(holds, trials))
    )
