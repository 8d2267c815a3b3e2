"""The table of checks, and the rule by which one fails.

A check fails if its size is past its limit and the data lie beyond the replicates. The size is what
the data have in excess of the replicates, so with many rows a trifle still passes, and with few
rows chance does. benchmarks/verdicts.py measures what the limits catch and what they let pass.
"""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from spikefactor.robustness.checks import correlations, curves, patterns, respondents, subgroups
from spikefactor.robustness.checks.replicates import Measurement, Specimen

# Every check gets the first number of replicates, and one that may fail gets up to the second.
FEWEST_REPLICATES, MOST_REPLICATES = 3, 24
# From this share of its limit a size is worth a mention, and more replicates.
NEAR = 0.7
# The data are beyond the replicates at this many of their standard deviations. At the second
# number, a third of the replicates are enough to say so.
BEYOND, FAR_BEYOND = 3.5, 10.0
# A further factor need only be this strong if the posterior over k also asks for it.
PLAUSIBLE_FACTOR = 0.3
# Constraints on the loadings, such as zeros, are held to this limit in place of the usual one.
CONSTRAINED_GAP = 0.2
# The posterior was fitted to the data and not to a replicate, so the replicates overstate how far
# chance moves the loadings from it, and the data need be only this far beyond them.
LOADINGS_BEYOND = 2.0
FEWEST_ROWS = 30
# With fewer rows than this for each factor, any groups among them pass for a curve.
ROWS_PER_AXIS = 15
ROWS_PER_FEATURE = 4
# With fewer possible patterns of answers than this, equal rows are to be expected.
MANY_PATTERNS = 2e5


class Status(StrEnum):
    """How a check came out.

    One that is `MINOR` passes, but is near its limit or harms no factor. One that `FOLLOWS` is
    past its limit because of another that fails.
    """

    PASSES = "passes"
    MINOR = "minor"
    FAILS = "fails"
    FOLLOWS = "follows"


class Setting(NamedTuple):
    """What the checks need to know beyond the data.

    `wants_more` says whether the posterior over k asks for more factors. It is called only where
    that decides a check.
    """

    is_constrained: bool = False
    has_clusters: bool = False
    wants_more: Callable[[], bool] = lambda: False


class Check(NamedTuple):
    """A measure, its limit, where it applies, and the later checks that its failure accounts for.

    The replicates' mean is taken off the value in this `power`: 2 for a correlation or a loading, 1
    for a share, and 0 where the replicates are not consulted.
    """

    measure: Callable[[Specimen], Measurement]
    limit: float
    power: int
    applies: Callable[[Specimen, Setting], bool]
    explains: frozenset[str] = frozenset()
    beyond: float = BEYOND


class Outcome(NamedTuple):
    """A check's size and status, with its measurements of the data and of the replicates."""

    size: float
    limit: float
    status: Status
    observed: Measurement
    replicated: list[Measurement]


def _rows(data: Specimen, _: Setting) -> bool:
    return data.values is not None and data.n >= FEWEST_ROWS and data.p >= 3


def _scores(data: Specimen, setting: Setting) -> bool:
    return _rows(data, setting) and 0 < data.k < data.p - 1


def _well_filled(data: Specimen, setting: Setting) -> bool:
    return _scores(data, setting) and data.n >= ROWS_PER_AXIS * data.k


def _unfloored(data: Specimen, setting: Setting) -> bool:
    return _scores(data, setting) and not data.floor


def _two_measured(data: Specimen, setting: Setting) -> bool:
    return _unfloored(data, setting) and data.k == 2 and not data.categories


def _items(data: Specimen, setting: Setting) -> bool:
    return _rows(data, setting) and data.categories >= 3 and data.p >= 8


def _varied(data: Specimen, setting: Setting) -> bool:
    patterns = data.p * np.log(data.categories) if data.categories else np.inf
    return _rows(data, setting) and patterns > np.log(MANY_PATTERNS)


def _ordered(data: Specimen, setting: Setting) -> bool:
    """Whether the rows' order may mean something: not if they are sorted by a column or a total."""
    if data.values is None or setting.has_clusters or not _rows(data, setting):
        return False
    steps = np.diff(np.column_stack([data.values, np.nansum(data.values, axis=1)]), axis=0)
    return bool(((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).all())


def _long(data: Specimen, setting: Setting) -> bool:
    return (
        _ordered(data, setting) and _scores(data, setting) and data.n >= FEWEST_ROWS * (data.k + 6)
    )


def _testable(data: Specimen, _: Setting) -> bool:
    return (data.p - data.k) ** 2 > data.p + data.k and data.p >= 4


def _tall(data: Specimen, setting: Setting) -> bool:
    """Whether chance leaves every sum of the features a good part of its variance."""
    complete = data.n if data.values is None else data.ranks.seen.all(axis=1).sum()
    return _testable(data, setting) and bool(complete >= ROWS_PER_FEATURE * data.p)


def _explored(least_k: int, most_k: float = np.inf, least_p: int = 4) -> Callable[..., bool]:
    """Return a test for exploratory models within these sizes."""
    return lambda data, setting: (
        not setting.is_constrained and least_k <= data.k <= most_k and data.p >= least_p
    )


def _answers(data: Specimen, setting: Setting) -> bool:
    """Whether the features may be a questionnaire's items."""
    return _explored(1, least_p=8)(data, setting) and (data.values is None or data.categories > 0)


MISFIT = frozenset({"local dependence", "too few factors", "poor fit", "loadings"})
PATTERN = frozenset({"circumplex", "simplex", "acquiescence", "method factor", "thin factor"})
SHAPE = frozenset(
    {"curve", "curved values", "curved features", "heteroscedastic noise", "careless rows"}
    | {"changing structure"}
)
SYMPTOMS = PATTERN | {"poor fit", "loadings"}
GROUPS = frozenset({"clusters", "latent classes", "extreme responding"})
ALL = MISFIT | PATTERN | SHAPE | {"populations"}

# From causes to symptoms.
CHECKS = {
    "duplicate rows": Check(respondents.duplicate_rows, 0.06, 1, _varied),
    "straight-lining": Check(
        respondents.straight_lines, 0.04, 1, lambda d, s: _rows(d, s) and d.p >= 8,
        ALL | GROUPS,
    ),
    "fixed combination": Check(
        correlations.fixed_combination, 0.9, 0, _tall, MISFIT | PATTERN | {"too many factors"}
    ),
    "curve": Check(curves.curve, 0.3, 1, _well_filled, ALL | GROUPS | {"stray rows"}),
    "stray rows": Check(
        respondents.stray_rows, 0.08, 0, lambda d, s: _rows(d, s) and not d.categories,
        ALL | GROUPS,
    ),
    "curved values": Check(curves.curved_values, 0.5, 0, _two_measured, ALL | GROUPS),
    "clusters": Check(subgroups.clusters, 0.13, 1, _rows, ALL | GROUPS),
    "latent classes": Check(subgroups.latent_classes, 0.02, 1, _scores, ALL | GROUPS),
    "drift": Check(
        respondents.drift, 0.35, 1, _ordered, SYMPTOMS | {"dependent rows", "changing structure"}
    ),
    "dependent rows": Check(respondents.dependent_rows, 0.3, 1, _ordered, MISFIT | PATTERN),
    "extreme responding": Check(
        respondents.extreme_answers, 0.22, 1, lambda d, s: _items(d, s) and d.categories >= 4,
        SHAPE | {"populations"},
    ),
    "curved features": Check(curves.curved_features, 0.1, 1, _scores, ALL),
    "heteroscedastic noise": Check(curves.unequal_noise, 0.2, 2, _unfloored, SHAPE | {"poor fit"}),
    "careless rows": Check(respondents.careless_rows, 0.07, 1, _scores, SHAPE),
    "populations": Check(
        subgroups.populations, 0.025, 1, _scores, SYMPTOMS | {"changing structure"}
    ),
    "changing structure": Check(
        respondents.changing_structure, 0.9, 2, _long, SYMPTOMS
    ),
    "circumplex": Check(patterns.circle, 0.7, 0, _explored(2, 3, 8), PATTERN),
    "simplex": Check(
        correlations.chain, 0.15, 0, lambda d, _: 5 <= d.p <= min(d.n / 4, 100), MISFIT | PATTERN
    ),
    "acquiescence": Check(patterns.acquiescence, 0.3, 0, _answers, PATTERN),
    "too many factors": Check(patterns.surplus_factor, 0.85, 0, _explored(1), SYMPTOMS),
    "local dependence": Check(
        correlations.dependent_pairs, 0.25, 2, _testable, SYMPTOMS
    ),
    "method factor": Check(patterns.method_factor, 0.25, 0, _explored(2, least_p=9), PATTERN),
    "too few factors": Check(correlations.further_factor, 0.42, 2, _testable, MISFIT | PATTERN),
    "thin factor": Check(patterns.thin_factor, 0.55, 0, _explored(2)),
    "poor fit": Check(correlations.residual_correlations, 0.1, 2, _testable, MISFIT),
    "loadings": Check(
        correlations.posterior_loadings, 0.6, 2, lambda d, _: d.k > 0, beyond=LOADINGS_BEYOND
    ),
    "intercepts": Check(correlations.group_means, 0.2, 0, lambda d, _: d.means is not None),
}  # fmt: skip


def run_checks(
    data: Specimen, replicates: Iterator[Specimen], setting: Setting
) -> dict[str, Outcome]:
    """Return the outcome of each check that applies, drawing replicates while any is in doubt."""
    checks = {name: check for name, check in CHECKS.items() if check.applies(data, setting)}
    observed = {name: check.measure(data) for name, check in checks.items()}
    limits = {name: check.limit for name, check in checks.items()}
    if setting.is_constrained:
        limits["loadings"] = CONSTRAINED_GAP
    further = observed.get("too few factors")
    if further and further.value > PLAUSIBLE_FACTOR and setting.wants_more():
        limits["too few factors"] = PLAUSIBLE_FACTOR

    replicated: dict[str, list[Measurement]] = {name: [] for name in checks}
    waiting = [name for name, check in checks.items() if check.power]
    for count, replicate in zip(range(1, MOST_REPLICATES + 1), replicates, strict=False):
        for name in list(waiting):
            replicated[name].append(checks[name].measure(replicate))
            size, beyond = _excess(observed[name], replicated[name], checks[name].power)
            is_small = count >= FEWEST_REPLICATES and size < NEAR * limits[name]
            is_clear = 3 * count >= MOST_REPLICATES and beyond > FAR_BEYOND
            if is_small or is_clear:
                waiting.remove(name)
        if not waiting:
            break

    outcomes, explained = {}, set[str]()
    for name, check in checks.items():
        size, beyond = _excess(observed[name], replicated[name], check.power)
        status = Status.PASSES
        if size >= limits[name] and beyond > check.beyond and observed[name].matters:
            status = Status.FOLLOWS if name in explained else Status.FAILS
            explained |= check.explains if status is Status.FAILS else set()
        elif size >= NEAR * limits[name] and beyond > check.beyond and name not in explained:
            status = Status.MINOR if check.power else Status.PASSES
        outcomes[name] = Outcome(size, limits[name], status, observed[name], replicated[name])
    return outcomes


def _excess(
    observed: Measurement, replicated: list[Measurement], power: int
) -> tuple[float, float]:
    """Return the size, and how many of the replicates' standard deviations the data lie above."""
    if not observed.is_clear:
        return 0.0, 0.0
    if not power:
        return float(observed.value), np.inf
    values = np.array([each.value for each in replicated])
    size = max(observed.value**power - values.mean() ** power, 0) ** (1 / power)
    own, *others = (
        it.value if it.evidence is None else it.evidence for it in (observed, *replicated)
    )
    return float(size), float((own - np.mean(others)) / max(np.std(others), np.finfo(float).eps))
