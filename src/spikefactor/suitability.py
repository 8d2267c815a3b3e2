"""The one table of which method suits which input."""

from collections.abc import Callable
from typing import NamedTuple

from spikefactor.errors import DataError
from spikefactor.sample import Sample, has_missing_values


class Need(NamedTuple):
    """Something that a method needs of a sample."""

    what: str
    is_met: Callable[[Sample], bool]


ROWS = Need("the rows, not only their covariance", lambda sample: sample.rows is not None)
TALL = Need(
    "more rows than features, and no features with a constant sum",
    lambda sample: sample.max_rank == sample.n_features,
)
CONTINUOUS = Need(
    "continuous features, not polychoric correlations",
    lambda sample: sample.estimator != "polychoric",
)
PLAIN = Need(
    "complete, unweighted rows with Pearson's covariance",
    lambda sample: (
        sample.estimator == "pearson" and not has_missing_values(sample) and sample.weights is None
    ),
)

# A factor estimator's record has its own needs. Any other method not listed suits every sample.
NEEDS: dict[str, tuple[Need, ...]] = {
    "nest": (TALL,),
    "map": (TALL,),
    "parallel_factors": (TALL,),
    "ega": (TALL,),
    "ega_louvain": (TALL,),
    "empirical_kaiser": (TALL,),
    "factor_aic": (TALL,),
    "factor_bic": (TALL,),
    "kmo": (TALL,),
    "analytic_errors": (TALL,),
    "scores": (ROWS,),
    "mdfa_scores": (ROWS, PLAIN),
    "student_t": (ROWS, CONTINUOUS),
    "copula": (ROWS,),
    "loo": (ROWS, CONTINUOUS),
}
# What a refusal calls a method that has no name in the user's own call.
TITLES = {
    "kmo": "A check of factorability",
    "analytic_errors": "An analytic standard error",
    "scores": "Scoring",
    "student_t": "A Student-t model",
}


def unmet_need(method: str, sample: Sample, needs: tuple[Need, ...] = ()) -> str | None:
    """Return what the method needs and the sample lacks, or None."""
    return next((it.what for it in needs or NEEDS.get(method, ()) if not it.is_met(sample)), None)


def obstacle(method: str, sample: Sample, needs: tuple[Need, ...] = ()) -> str | None:
    """Return why the method does not suit the sample, or None if it does."""
    return (
        need := unmet_need(method, sample, needs)
    ) and f"{TITLES.get(method, method)} needs {need}"


def require(method: str, sample: Sample, needs: tuple[Need, ...] = ()) -> None:
    """Refuse a method that does not suit the sample."""
    if reason := obstacle(method, sample, needs):
        raise DataError(f"{reason}. Choose another method, or pass data that have this.")
