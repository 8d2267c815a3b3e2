"""The solutions with each number of factors, side by side and as a hierarchy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, list_names
from spikefactor.factor import FactorFit
from spikefactor.factor.fitting import largest_k, require_identified, untested_fit, with_scalings
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.rank.hierarchy import Descent, Level
from spikefactor.rank.posterior.carry_over import carry_over
from spikefactor.rank.posterior.lone_rows import without_lone_rows
from spikefactor.rank.posterior.probability import RankPosterior, rank_posterior
from spikefactor.results import Result, Section, chance_text
from spikefactor.sample import Data, Sample, as_sample, is_wide, with_estimator
from spikefactor.suitability import obstacle

# By default the levels go this far past the largest plausible k, to show where the gain ends.
LEVELS_BEYOND = 2
# Each level costs a fit and a rotation, and more rows than this make no readable figure.
MOST_LEVELS = 12
# The words go through at most this many values of k, the most probable ones.
MOST_EXPLAINED = 4
# The test of polychoric correlations costs Np³ for each level: a second at this many features.
MOST_FEATURES_SCALED = 100
HEADINGS = {"probability": "P(k)", "rmsea": "RMSEA", "tli": "TLI", "bic": "BIC"}
LEGEND = (
    "Gain is the share of held-out rows' variance that the k-th principal axis adds to their "
    "prediction. Replication is the smallest cosine between the first k axes of two halves of the "
    "rows."
)


@dataclass(frozen=True, eq=False, repr=False)
class LevelComparison(Result):
    """The solutions with each number of factors, and how each descends from the one before.

    Attributes
    ----------
    k
        The most probable number of dimensions.
    table
        Over `k`: its `probability`; the `rmsea`, `tli` and `bic` of the maximum-likelihood fit;
        the `gain` on held-out rows and the `replication` between halves; the factor of the level
        before that `splits`; and the whole `change` from that level, in words.
    hierarchy
        Over `k` and `factor`: each factor's `parent` in the level before, which is empty if it is
        new; its scores' `correlation` with each `earlier` factor of that level; and the features
        that are its `markers`.
    explanation
        What the plausible values of k have in common, and where they differ.
    notes
        What was done to the data, and which columns do not apply.
    """

    k: int
    table: xr.Dataset
    hierarchy: xr.Dataset
    explanation: tuple[str, ...]
    notes: tuple[Note, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return the table, with a row for each k."""
        return self.table.to_dataframe()

    def headed(self) -> pd.DataFrame:
        """Return the table as it is printed, without the columns that do not apply."""
        table = self.to_pandas().drop(columns="splits").dropna(axis=1, how="all")
        return table.assign(bic=table["bic"].round().astype(int)).rename(columns=HEADINGS)

    def sections(self) -> list[Section]:
        """Return the table and the explanation."""
        return [self.headed(), LEGEND, *self.explanation, *self.notes]


def compare_levels(
    data: Data,
    ks: Iterable[int] | None = None,
    *,
    posterior: RankPosterior | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> LevelComparison:
    """Fit each number of factors, and show how well it holds and which factor splits.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows. It is prepared as for `rank_posterior`.
    ks
        The numbers of factors. By default from 1 to two more than the largest in the 90% credible
        set, or the 12 of those that are nearest to that set.
    posterior
        The result of `rank_posterior` on these data, if it is at hand.
    random_seed
        The seed of the rotations' restarts and of the splits of the rows.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> levels = compare_levels(holzinger_swineford(), [3, 4, 5])
    >>> int(levels.to_pandas()["bic"].idxmin())
    4
    """
    sample = as_sample(data).prepared()
    chosen = None if ks is None else _checked(ks)
    posterior = posterior or rank_posterior(sample, random_seed=random_seed)
    sample = without_lone_rows(sample, posterior.notes)
    chosen = chosen or _usual_ks(posterior, largest_k(sample, "ml"))
    require_identified(sample, chosen[-1], "ml")
    fits = [untested_fit(sample, k, "ml", True, "oblimin", random_seed) for k in chosen]
    levels = {fit.k: Level.of(fit) for fit in fits}
    top = levels[chosen[0]]
    first = Descent.between(Level((), [], top.scores[:, :0]), top)
    steps = [Descent.between(*pair) for pair in pairwise(levels.values())]
    indices, notes = _indices(sample, fits)
    carried = carry_over(sample, chosen[-1], random_seed=random_seed)
    splits = [", ".join(step.earlier.factors[j] for j in step.splitting) for step in steps]
    columns = {
        "probability": posterior.probability.reindex(k=chosen, fill_value=0).values,
        **indices,
        "gain": carried.gain[chosen],
        "replication": carried.replication[chosen],
        "splits": ["", *splits],
        "change": ["", *(step.change(markers=False) for step in steps)],
    }
    table = xr.Dataset({name: ("k", values) for name, values in columns.items()}, {"k": chosen})
    return LevelComparison(
        posterior.k,
        table,
        _hierarchy([first, *steps]),
        _explain(posterior, levels, table),
        (*sample.notes, *notes),
    )


def _checked(ks: Iterable[int]) -> list[int]:
    given = list(ks) if isinstance(ks, Iterable) and not isinstance(ks, str) else []
    if not given:
        raise DataError(f"ks is {ks!r}. Give the numbers of factors to compare, as in range(1, 7).")
    return sorted({whole_number("A value of ks", k, 0) for k in given})


def _usual_ks(posterior: RankPosterior, largest: int) -> list[int]:
    plausible = posterior.credible_set()
    top = min(max(plausible) + LEVELS_BEYOND, largest)
    candidates = range(min(1, top, *plausible), top + 1)

    def remoteness(k: int) -> tuple[int, int]:
        return min(abs(k - each) for each in plausible), abs(k - posterior.k)

    return sorted(sorted(candidates, key=remoteness)[:MOST_LEVELS])


def _indices(sample: Sample, fits: list[FactorFit]) -> tuple[dict[str, list[float]], list[Note]]:
    """Return RMSEA, TLI and BIC = nF − df log N, and notes on those that do not apply.

    No model fits a singular covariance, so F and df then count from the model with no factors.
    """
    p, notes = sample.n_features, []
    is_latent = sample.estimator == "polychoric" and sample.rows is not None and not is_wide(sample)
    if is_latent and p > MOST_FEATURES_SCALED:
        plain = with_estimator(sample, "pearson")
        scaled = with_scalings([untested_fit(plain, fit.k, "ml") for fit in fits], plain)
        text = (
            "RMSEA and TLI are those of the Pearson correlations, since the polychoric ones are "
            "too many for their own test."
        )
        notes.append(Note(Kind.ESTIMATOR, text))
    else:
        scaled = with_scalings(fits, sample)
    tested = [fit.fit_indices() for fit in scaled]
    is_singular = obstacle("factor_bic", sample) is not None
    loss = untested_fit(sample, 0, "ml").loss if is_singular else 0
    parameters = 0 if is_singular else math.comb(p, 2)
    bic = [
        sample.dof * (fit.loss - loss)
        + math.log(sample.n_effective) * (p * fit.k - math.comb(fit.k, 2) - parameters)
        for fit in fits
    ]
    notes += dict.fromkeys(note for each in tested if math.isnan(each.rmsea) for note in each.notes)
    if is_singular:
        notes.append(Note(Kind.OTHER, "BIC is measured from the model with no factors."))
    if heywood := [fit.k for fit in fits if fit.heywood]:
        text = f"A uniqueness is zero at k = {list_names(heywood)} (a Heywood case)."
        notes.append(Note(Kind.HEYWOOD, text))
    if unfinished := [fit.k for fit in fits if not fit.converged]:
        text = f"The fit did not converge at k = {list_names(unfinished)}."
        notes.append(Note(Kind.NOT_CONVERGED, text))
    rmsea, tli = ([getattr(each, name) for each in tested] for name in ("rmsea", "tli"))
    return {"rmsea": rmsea, "tli": tli, "bic": bic}, notes


def _hierarchy(steps: list[Descent]) -> xr.Dataset:
    """Lay the levels over each other. One with fewer factors is padded with NaN and empty text."""
    last = steps[-1].later
    shape = len(steps), len(last.factors)
    correlation = np.full((*shape, shape[1]), np.nan)
    parent = np.full(shape, "", object)
    markers = np.full((*shape, max(map(len, last.markers), default=0)), "", object)
    for row, (earlier, later, links, parents) in enumerate(steps):
        correlation[row, : len(links), : links.shape[1]] = links
        for factor, above in enumerate(parents):
            parent[row, factor] = earlier.factors[above] if above >= 0 else ""
            markers[row, factor] = later.markers[factor]
    names = np.array(last.factors, str)
    return xr.Dataset(
        {
            "parent": (("k", "factor"), parent.astype(str)),
            "correlation": (("k", "factor", "earlier"), correlation),
            "markers": (("k", "factor", "marker"), markers.astype(str)),
        },
        {"k": [len(step.links) for step in steps], "factor": names, "earlier": names},
    )


def _explain(
    posterior: RankPosterior, levels: dict[int, Level], table: xr.Dataset
) -> tuple[str, ...]:
    """Go from each plausible k to the next, and say whether they form one hierarchy."""
    chances = posterior.probability.to_series()[posterior.credible_set()]
    listed = list_names(f"{k} ({chance_text(chance)})" for k, chance in chances.items())
    if len(chances) == 1:
        return (f"One value of k holds most of the probability: {listed}.",)
    words = [f"Several values of k are plausible, with these probabilities: {listed}."]
    shown = sorted(chances[chances.index.isin(list(levels))].nlargest(MOST_EXPLAINED).index)
    steps = {(a, b): Descent.between(levels[a], levels[b]) for a, b in pairwise(shown)}
    for (a, b), step in steps.items():
        words.append(
            f"From k = {a} to k = {b}: {step.change(markers=True)}.{_support(table, a, b)}"
        )
    if nested := list(takewhile(lambda ends: not steps[ends].rearranged, steps)):
        words.append(
            f"From k = {shown[0]} to k = {nested[-1][1]} each broader factor lives on in the "
            f"narrower ones, so these solutions are levels of one hierarchy. They differ in "
            f"detail, and a finer level needs the support of its gain and replication."
        )
    if len(nested) < len(steps):
        words.append(
            "Where a factor is rearranged, the solutions are partly rivals. That factor depends on "
            "the choice of k, so interpret it with care."
        )
    return tuple(words)


def _support(table: xr.Dataset, a: int, b: int) -> str:
    """Say how far the dimensions after the a-th, up to the b-th, carry over to other rows."""
    gain = float(table["gain"].reindex(k=range(a + 1, b + 1)).sum(skipna=False))
    replication = float(table["replication"].sel(k=b))
    words = ""
    if math.isfinite(gain):
        verdict = "improves" if gain > 0 else "does not improve"
        words += f" That {verdict} the prediction of held-out rows (gain {gain:z.3f})."
    if math.isfinite(replication):
        words += f" The replication between halves at k = {b} is {replication:.2f}."
    return words
