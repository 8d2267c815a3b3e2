"""The parameters that the data ask to have freed, by score tests at the posterior mean.

Every parameter moves Σ by abᵀ + baᵀ and the mean by m, for some vectors a, b and m. With W = Σ⁻¹
and d the error of the means, its score and its information with another one are

    s = n (aᵀW(S + ddᵀ − Σ)Wb + mᵀWd)        I = n (aᵀWa′ bᵀWb′ + aᵀWb′ bᵀWa′ + mᵀWm′)

Once the free parameters are regressed out of both, s²/I is the modification index and s/I the
expected change (Sörbom 1989). Candidates are freed one at a time, so that one cause is listed once.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

from spikefactor.models.confirmatory.design import Design
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.confirmatory.bayesian_indices import Moments
from spikefactor.posterior.confirmatory.information import Information, summed
from spikefactor.posterior.rows.row_distribution import RowDistribution

COLUMNS = ("kind", "item", "other", "estimate", "error", "chi_square")
CROSS_LOADING, PAIR, LOADING, INTERCEPT = "cross-loading", "residual pair", "loading", "intercept"
# The chance that a true model has any candidate of one kind listed.
FALSE_ALARM = 0.05
# Smaller standardised changes alter no reading, however many rows make them sure.
SMALLEST = 0.1
# Only this many of the largest residuals are tried as pairs, and this many of a kind are listed.
MOST_PAIRS, MOST_LISTED = 500, 30
# A candidate of whose information the free parameters leave this share is not identified.
UNIDENTIFIED = 1e-6
# This share is added to each free parameter's information, in case those are not identified either.
RIDGE = 1e-10


class Slot(NamedTuple):
    """A parameter: its kind, its two positions, and the one group that has it, or −1 for all."""

    kind: str
    first: int
    second: int = 0
    group: int = -1


def modifications(
    design: Design, groups: list[RowDistribution], moments: list[Moments]
) -> pd.DataFrame:
    """Return a row for each parameter that is asked for, with its standardised estimate."""
    centres = [draws.centre() for draws in groups]
    if design.level.is_approximate:
        # The differences that the prior lets through are tested as if it allowed none.
        shared = {
            name: np.mean([getattr(each, name) for each in centres], axis=0)
            for name in ("loadings", "intercepts")
        }
        centres = [each._replace(**shared) for each in centres]
    free, families = list(_free(design)), _candidates(design, centres, moments)
    slots = [*free, *(slot for family, _ in families for slot in family)]
    groups_of = np.array([slot.group for slot in slots])
    places = [np.flatnonzero(np.isin(groups_of, (-1, g))) for g in range(len(centres))]
    parts = [
        _information([slots[at] for at in own], centres[g], moments[g])
        for g, own in enumerate(places)
    ]
    whole = summed(parts, places, len(slots)).diagonal
    precisions, pulls = _priors(design, free, centres)
    precisions += RIDGE * whole[: len(free)]
    for g, own in enumerate(places):
        at = np.flatnonzero(groups_of[: len(free)] == g)
        parts[g] = parts[g].given(own.searchsorted(at), precisions[at], pulls[at])
    at = np.flatnonzero(groups_of[: len(free)] < 0)
    left = summed(parts, places, len(slots)).given(at, precisions[at], pulls[at])
    found, end = _clear_cross_loadings(design, groups), len(free)
    for family, tests in families:
        at, end = end + np.arange(len(family)), end + len(family)
        units = np.array([_unit(slot, centres) for slot in family])
        for place, estimate, error in _forward(left, at, units, UNIDENTIFIED * whole[at], tests):
            found.append((*_names(design, family[place]), estimate, error, (estimate / error) ** 2))
    return pd.DataFrame(found, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[3:], float))


def _priors(design: Design, free: list[Slot], centres: list[RowDistribution]) -> Array:
    """Return the curvatures and the slopes of the priors that matter, on small cross-loadings."""
    found = np.zeros((2, len(free)))
    for at, (kind, j, f, g) in enumerate(free):
        if kind == CROSS_LOADING:
            precision = (design.cross_loadings * design.sds[j]) ** -2
            found[:, at] = precision, -precision * centres[max(g, 0)].loadings[j, f]
    return found


def _free(design: Design) -> Iterator[Slot]:
    (p, k), level, each = design.directions.shape, design.level, range(len(design.parts))
    for g in [-1] if level.equal_loadings else each:
        for kind, places in ((LOADING, design.listed), (CROSS_LOADING, design.crossed)):
            yield from (Slot(kind, j, f, g) for j, f in zip(*places, strict=True))
    for g in [-1] if level.equal_intercepts else each if design.has_mean else []:
        yield from (Slot(INTERCEPT, j, 0, g) for j in range(p))
    for g in each:
        yield from (Slot(PAIR, j, j, g) for j in range(p))
        yield from (Slot("covariance", a, b, g) for a, b in combinations(design.correlated, 2))
        yield from (Slot("covariance", a, a, g) for a in range(k) if g and level.equal_loadings)
        yield from (Slot("mean", a, 0, g) for a in range(k) if g and level.equal_intercepts)


def _candidates(
    design: Design, centres: list[RowDistribution], moments: list[Moments]
) -> list[tuple[list[Slot], int]]:
    """Return each family of candidates, and the number of tests that it stands for."""
    p, count, level = len(design.directions), len(centres), design.level
    zeros = np.argwhere((design.directions == 0) & (design.cross_loadings == 0))
    first, second = np.triu_indices(p, 1)
    residuals = sum(
        own.n * _weighted_residuals(centre, own)[1] * np.sqrt(np.outer(*[centre.uniquenesses] * 2))
        for centre, own in zip(centres, moments, strict=True)
    )
    largest = np.argsort(-np.abs(np.asarray(residuals)[first, second]))[:MOST_PAIRS]
    # Of two groups, either one differs from the other in the same way.
    apart = range(count == 2, count)
    listed = zip(*design.listed, strict=True)
    differences = [
        Slot(LOADING, j, f, g) for (j, f), g in product(listed, apart) if level.equal_loadings
    ]
    differences += [
        Slot(INTERCEPT, j, 0, g) for j, g in product(range(p), apart) if level.equal_intercepts
    ]
    families = [
        ([Slot(CROSS_LOADING, *at) for at in zeros], len(zeros)),
        ([Slot(PAIR, first[at], second[at]) for at in largest], len(first)),
        (differences, len(differences)),
    ]
    return [each for each in families if each[0]]


def _weighted_residuals(centre: RowDistribution, moments: Moments) -> tuple[Array, Array, Array]:
    """Return W, W(S + ddᵀ − Σ)W and Wd."""
    weights = np.linalg.inv(centre.common @ centre.common.T + np.diag(centre.uniquenesses))
    errors = weights @ (moments.mean - centre.mean)
    residuals = weights @ moments.covariance @ weights + np.outer(errors, errors) - weights
    return weights, residuals, errors


def _information(slots: list[Slot], centre: RowDistribution, moments: Moments) -> Information:
    """Return one group's share. Each a, b and m is a multiple of a column of [I, ΛΨ, Λ]."""
    (p, k), loadings = centre.loadings.shape, centre.loadings
    basis = np.column_stack([np.eye(p), centre.common @ centre.root.T, loadings])

    def columns(slot: Slot) -> tuple[Any, ...]:
        """Return the columns of a and b and their multiple, and the same of m."""
        kind, i, j, _ = slot
        if kind in (LOADING, CROSS_LOADING):
            return i, p + j, 1, i, centre.factor_mean[j]
        if kind in (PAIR, "covariance"):
            skip = (p + k) * (kind != PAIR)
            return skip + i, skip + j, 1, 0, 0
        return 0, 0, 0, i + (p + k) * (kind == "mean"), 1

    a, b, size, m, shift = map(np.array, zip(*map(columns, slots), strict=True))
    weights, residuals, errors = _weighted_residuals(centre, moments)
    gram = basis.T @ weights @ basis
    score = size * (basis.T @ residuals @ basis)[a, b] + shift * (errors @ basis)[m]

    def entries(i: np.ndarray, j: np.ndarray) -> Array:
        common = gram[a[i], a[j]] * gram[b[i], b[j]] + gram[a[i], b[j]] * gram[b[i], a[j]]
        return moments.n * (size[i] * size[j] * common + shift[i] * shift[j] * gram[m[i], m[j]])

    every = np.arange(len(slots))
    return Information(moments.n * score, entries(every, every), partial(entries, every[:, None]))


def _unit(slot: Slot, centres: list[RowDistribution]) -> float:
    """Return what turns a change in this parameter into a standardised one."""
    own = centres if slot.group < 0 else [centres[slot.group]]
    if slot.kind == PAIR:
        noise = np.mean([each.uniquenesses[[slot.first, slot.second]] for each in own], axis=0)
        return float(noise.prod() ** -0.5)
    item = np.mean([each.variances[slot.first] for each in own])
    factor = np.mean([each.root[slot.second] @ each.root[slot.second] for each in own])
    return float(np.sqrt((1 if slot.kind == INTERCEPT else factor) / item))


def _forward(
    information: Information, family: np.ndarray, units: Array, floor: Array, tests: int
) -> Iterator[tuple[int, float, float]]:
    """Yield the strongest candidate with its estimate and error, free it, and go on."""
    limit = chdtri(1, FALSE_ALARM / tests)
    for _ in range(MOST_LISTED):
        score, left = information.score[family], information.diagonal[family]
        left = np.where(left > floor, left, np.inf)
        indices = np.where(
            np.abs(estimates := units * score / left) >= SMALLEST, score**2 / left, 0
        )
        if indices[best := int(indices.argmax())] < limit:
            return
        yield best, estimates[best], units[best] * left[best] ** -0.5
        information = information.given(family[[best]])


def _clear_cross_loadings(design: Design, groups: list[RowDistribution]) -> list[tuple[Any, ...]]:
    """Return the cross-loadings that are free, and whose draws keep two sds away from zero."""
    draws = np.mean([each.standardized_loadings[:, *design.crossed] for each in groups], axis=0)
    means, sds = draws.mean(axis=0), draws.std(axis=0)
    indices = (means / sds) ** 2
    slots = [Slot(CROSS_LOADING, j, f) for j, f in zip(*design.crossed, strict=True)]
    return [
        (*_names(design, slots[at]), means[at], sds[at], indices[at])
        for at in np.argsort(-indices)
        if indices[at] > chdtri(1, FALSE_ALARM) and abs(means[at]) >= SMALLEST
    ]


def _names(design: Design, slot: Slot) -> tuple[str, str, str]:
    features, factors = design.signs.index, design.signs.columns
    if slot.kind in (PAIR, CROSS_LOADING):
        others = features if slot.kind == PAIR else factors
        return slot.kind, features[slot.first], others[slot.second]
    assert design.membership is not None
    return slot.kind, features[slot.first], str(design.membership.categories[slot.group])
