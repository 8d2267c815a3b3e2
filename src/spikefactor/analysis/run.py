"""`analyze`: choose k, fit, and check the fit against everything that suits the data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

import pandas as pd
import xarray as xr
from tqdm import tqdm

from spikefactor.analysis.result import Analysis
from spikefactor.errors import DataError, look_up
from spikefactor.factor import FactorFit
from spikefactor.factor.fitting import largest_k, untested_fit, with_scalings
from spikefactor.models.settings import require_no_open_model
from spikefactor.notes import Kind
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.parallel import generator, whole_seed
from spikefactor.rank.levels import LevelComparison, compare_levels
from spikefactor.rank.posterior.lone_rows import without_lone_rows
from spikefactor.rank.posterior.probability import RankPosterior, rank_posterior
from spikefactor.rank.selection import compare_selectors
from spikefactor.robustness.comparing import compare_fits
from spikefactor.robustness.comparison import Comparison
from spikefactor.robustness.findings import ModelCheck
from spikefactor.robustness.model_check import (
    check_draws,
    fitted_draws,
    posterior_draws,
)
from spikefactor.robustness.posteriors import (
    DECISIVE,
    POSTERIORS,
    doubts_of,
    obstacle,
    planned_run,
)
from spikefactor.robustness.replication import replication
from spikefactor.sample import Data, Sample, as_sample

# Processor seconds that the samplers may be expected to take in all.
SAMPLING_SECONDS = 100.0
# The likeliest other values of k in the credible set are fitted too.
MOST_OTHER_KS = 2
# Past this many features each level costs a noticeable part of a second.
MANY_FEATURES = 60
NOT_WANTED = "It is sampled only on request. Name it in analyze's posteriors."


def analyze(
    data: Data,
    k: int | None = None,
    *,
    rotation: str | None = "oblimin",
    standardize: bool = True,
    posteriors: Sequence[str] | None = None,
    sampling_seconds: float = SAMPLING_SECONDS,
    progressbar: bool = True,
    random_seed: Seed = DEFAULT_SEED,
) -> Analysis:
    """Choose k, fit the factors, and say whether the model fits and its factors hold.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows. Every step works on `Sample.prepared`.
    k
        The number of factors. By default, `rank_posterior`'s.
    rotation, standardize
        As in `fit_factors`.
    posteriors
        Which to sample, of "factor", "copula", "semiparametric", "student" and "spiked". By
        default the first, and the next two where they take at most 6% and 2% of the time allowed.
    sampling_seconds
        About how much processor time the samplers may take. A posterior that would need more is
        skipped, and a hard one takes only as many steps as fit. The time is counted in such steps,
        so the result is the same on every machine. Zero skips them all, and the checks then take
        their replicates from the fit.
    progressbar
        Whether to show progress on standard error, if that is a terminal.
    random_seed
        The same seed gives the same result.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> result = analyze(holzinger_swineford(), 1, sampling_seconds=0)
    >>> result.robust, list(result.model_check.findings)
    (False, ['too few factors'])
    """
    if not (isinstance(sampling_seconds, Real) and sampling_seconds >= 0):
        raise DataError(f"sampling_seconds is {sampling_seconds!r}. Give a number, 0 or more.")
    shares = {name: POSTERIORS[name].share for name in DECISIVE}
    if posteriors is not None:
        if not isinstance(posteriors, Iterable):
            raise DataError(f"posteriors is {posteriors!r}. Give a list of names, or [] for none.")
        shares = dict.fromkeys([posteriors] if isinstance(posteriors, str) else posteriors, 1.0)
    for name in shares:
        look_up(POSTERIORS, name, "posterior")
    require_no_open_model("analyze")
    given, seed = as_sample(data), whole_seed(random_seed)
    sample = given.prepared()
    rank = rank_posterior(sample)
    counting = rank.notes
    if k is None:
        sample = without_lone_rows(sample, counting)
        counting = tuple(note for note in counting if note.kind is not Kind.UNCOUNTED_ROWS)
    fit_with = partial(untested_fit, rotation=rotation, standardize=standardize, random_seed=seed)
    fit = fit_with(sample, rank.k if k is None else k)
    if posteriors is None and fit.k == 0:
        # With no factor there is nothing on which further posteriors could disagree.
        shares = {"factor": 1.0}

    def fit_all() -> dict[str, FactorFit]:
        found = {method: fit_with(sample, fit.k, method) for method in ("ml", "ppca")}
        found |= {
            f"mdfa_k{each}": fit_with(sample, each) for each in _other_ks(rank, fit.k, sample)
        }
        found = dict(
            zip(["mdfa", *found], with_scalings([fit, *found.values()], sample), strict=True)
        )
        if sample is not given:
            plain = given if given.features == sample.features else given.select(sample.features)
            [found["plain"]] = with_scalings([fit_with(plain, fit.k)], plain)
        return found

    def compare() -> dict[str, Comparison]:
        found: dict[str, Comparison] = {}
        for name, posterior in drawn.items():
            keys = POSTERIORS[name].keys(name)
            own = [fits.result()[method] for method in keys.values()]
            found.update(zip(keys, compare_fits(posterior, own), strict=True))
        return found

    with _second_core() as submit:
        fits = submit(fit_all)
        selectors = submit(compare_selectors, sample, posterior=rank, random_seed=seed)
        repeated = submit(replication, fit, sample, generator(seed))
        levels = submit(_levels, sample, rank, seed)
        drawn, skipped = _sample(shares, sample, fit, sampling_seconds, seed, progressbar)
        comparisons = submit(compare)
        rows, is_frame = _with_strays(sample, given), isinstance(data, pd.DataFrame)
        checked = _check(drawn, rows, fit, rank, seed, is_frame=is_frame)
        doubts = [note for name, posterior in drawn.items() for note in doubts_of(name, posterior)]
        tested = fits.result()["mdfa"]
        return Analysis(
            rank=rank,
            selectors=selectors.result(),
            fit=tested,
            alternatives={name: each for name, each in fits.result().items() if name != "mdfa"},
            posteriors=drawn,
            comparisons=comparisons.result(),
            skipped=skipped,
            labels=sample.labels,
            random_seed=seed,
            notes=tuple(
                dict.fromkeys([*sample.notes, *counting, *fit.notes, *checked.notes, *doubts])
            ),
            sample=sample,
            model_check=checked,
            replication=repeated.result(),
            levels=levels.result(),
        )


@contextmanager
def _second_core() -> Iterator[Callable[..., Future[Any]]]:
    """Give a function that runs a call in a second thread, while each thread has one of BLAS."""
    pool = ThreadPoolExecutor(1)
    with blas_threads_for(0):
        try:
            yield pool.submit
        finally:
            pool.shutdown(cancel_futures=True)


def _other_ks(rank: RankPosterior, k: int, sample: Sample) -> list[int]:
    others = [each for each in rank.credible_set() if each != k and 0 < each <= largest_k(sample)]
    return sorted(rank.probability.to_series()[others].nlargest(MOST_OTHER_KS).index)


def _levels(sample: Sample, rank: RankPosterior, seed: int) -> LevelComparison | None:
    """Compare the levels if several are plausible: for many features, only the likeliest."""
    if len(plausible := rank.credible_set()) == 1:
        return None
    likeliest = rank.probability.to_series()[plausible].nlargest(1 + MOST_OTHER_KS).index
    ks = (
        likeliest[likeliest <= largest_k(sample, "ml")] if sample.n_features > MANY_FEATURES else ()
    )
    return compare_levels(sample, list(ks) or None, posterior=rank, random_seed=seed)


def _sample(
    shares: dict[str, float],
    sample: Sample,
    fit: FactorFit,
    seconds: float,
    seed: int,
    progressbar: bool,
) -> tuple[dict[str, xr.DataTree], dict[str, str]]:
    """Sample the wanted posteriors while the time lasts, and give a reason for each other one.

    Those with a small share of the time start first, in a thread beside the others.
    """
    drawn, left, aside = {}, seconds, {}
    skipped = {it: obstacle(it, sample) or NOT_WANTED for it in POSTERIORS if it not in shares}
    names = sorted((it for it in POSTERIORS if it in shares), key=lambda it: shares[it] == 1)
    with _second_core() as submit:
        for name in tqdm(names, "Sampling", leave=False, disable=None if progressbar else True):
            try:
                run = planned_run(name, sample, fit, min(left, shares[name] * seconds), seed)
                if shares[name] < 1:
                    aside[name] = submit(run)
                else:
                    drawn[name], spent = run()
                    left -= spent
            except DataError as error:
                skipped[name] = str(error)
        for name, future in aside.items():
            try:
                drawn[name] = future.result()[0]
            except DataError as error:
                skipped[name] = str(error)
    return drawn, skipped


def _with_strays(sample: Sample, given: Sample) -> Sample:
    """Put back stray rows, which the model should describe too, unless the others were changed."""
    kinds = {note.kind for note in sample.notes if note not in given.notes}
    return given if kinds - {Kind.HEAVY_TAILS} == {Kind.STRAY_ROWS} else sample


def _check(
    drawn: dict[str, xr.DataTree],
    sample: Sample,
    fit: FactorFit,
    rank: RankPosterior,
    seed: int,
    *,
    is_frame: bool,
) -> ModelCheck:
    """Check the copula posterior, or else another of the factor model, or else the fit itself."""
    name = next((name for name in ("copula", *drawn) if name in drawn and name != "spiked"), None)
    draws = fitted_draws(fit) if name is None else posterior_draws(drawn[name])
    latent = name == "copula" or sample.estimator == "polychoric"
    return check_draws(draws, sample, latent=latent, rank=rank, is_frame=is_frame, random_seed=seed)
