"""Choose k by one rule, or by all of them side by side."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, look_up
from spikefactor.notes import Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.rank.explanation import explain
from spikefactor.rank.posterior.probability import RankPosterior, rank_posterior
from spikefactor.rank.rules.assumptions import TOO_FEW, TOO_MANY, Assumption
from spikefactor.rank.rules.catalogue import RULES
from spikefactor.rank.rules.choice import Choice, Options
from spikefactor.rank.rules.factor_fits import MANY_FEATURES
from spikefactor.results import Result, Section
from spikefactor.sample import Data, Sample, as_sample, root_of
from spikefactor.suitability import require

# A printout shows the criterion this far to each side of the choice.
NEIGHBOURS_SHOWN = 3
# With many features, NEST and the factor model's AIC tend to run to the top of their range, at a
# fit for each k. A comparison stops them here, or this far past the posterior's k.
FEWEST_FITS, FITS_BEYOND = 25, 5


@dataclass(frozen=True, eq=False, repr=False)
class RankSelection(Result):
    """One rule's choice of k.

    Attributes
    ----------
    method, k
        The rule's name and its choice.
    at_limit
        Whether k is the largest that was tried, so that the rule found no optimum.
    is_close
        Whether a simulated test would have decided otherwise at a level between 1% and 15%.
    criterion
        Over `k`, from 0. Its `long_name` says what it measures. For "aic" and "bic" it is A_j
        and B_j.
    details
        For "aic" and "bic", AIC_j or BIC_j over `k`, under that name. For rules with a
        threshold, `eigenvalue` and `threshold` over `component`, from 1. Parallel analysis adds
        the noise's 5%, 50% and 95% quantiles: `noise_low`, `noise_median` and `noise_high`.
        For EGA, each feature's `community`, from 1, with 0 for a feature that is in none.
    contradictions
        Each of the rule's assumptions that the data contradict, with the evidence.
    notes
        What was done to the data and to the range of k.
    """

    method: str
    k: int
    at_limit: bool
    is_close: bool
    criterion: xr.DataArray
    details: xr.Dataset
    contradictions: dict[str, str]
    notes: tuple[Note, ...]

    @property
    def assumptions_met(self) -> bool:
        """Whether the data contradict none of the rule's assumptions."""
        return not self.contradictions

    def to_pandas(self) -> pd.DataFrame:
        """Return the criterion, and AIC_j or BIC_j, for each k."""
        over_k = self.details.drop_dims(["component", "feature"], errors="ignore")
        return over_k.assign(criterion=self.criterion).to_dataframe()

    def sections(self) -> list[Section]:
        """Return the choice, the reasons to doubt it, and the criterion around it."""
        title = RULES[self.method].title
        lines = [f"{title} chooses k = {self.k}."]
        if self.at_limit:
            lines.append("That is the largest k tried: no minimum was found within the range.")
        if self.is_close:
            lines.append("It is a close call: a level between 1% and 15% would change it.")
        lines += [
            f"The data contradict its assumption of {name}: {evidence}."
            for name, evidence in self.contradictions.items()
        ]
        if self.contradictions:
            lines.append("Prefer rank_posterior.")
        legend = f"The criterion is {self.criterion.attrs['long_name']}."
        if self.method in self.details:
            legend += f" {self.method.upper()} is the penalised −2 log L, less the constant Np."
        near = self.to_pandas().loc[self.k - NEIGHBOURS_SHOWN : self.k + NEIGHBOURS_SHOWN]
        return [" ".join(lines), near, legend, *self.notes]


@dataclass(frozen=True, eq=False, repr=False)
class SelectorComparison(Result):
    """Every rule that applies, beside the posterior over k.

    Attributes
    ----------
    table
        Over `rule`, with "posterior" first: `k`, `at_limit`, `assumptions_met`, and the names
        of the assumptions that are `contradicted`.
    explanation
        Why the rules disagree on these data, a sentence or two for each cause.
    selections
        Each rule's full result.
    skipped
        The rules that do not apply, with the reason.
    notes
        What was done to the data.
    """

    table: xr.Dataset
    explanation: tuple[str, ...]
    selections: dict[str, RankSelection]
    skipped: dict[str, str]
    notes: tuple[Note, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return the table, with a row for each rule."""
        return self.table.to_dataframe()

    def sections(self) -> list[Section]:
        """Return the table and the explanation."""
        table = self.to_pandas()
        shown = pd.DataFrame(
            {
                "k": table["k"].astype(str) + np.where(table["at_limit"], "+", " "),
                "failed assumptions": table["contradicted"].replace("", "none"),
            }
        )
        shown.insert(
            0, "rule", [RULES[name].title if name in RULES else "" for name in table.index]
        )
        shown = shown.rename_axis(None)
        legend = ["A + marks a rule that stopped at the largest k tried."] * any(table["at_limit"])
        skipped = [f"Not applicable: {', '.join(self.skipped)}."] * bool(self.skipped)
        return [shown, *legend, *self.explanation, *skipped, *self.notes]


def select_rank(
    data: Data,
    method: str,
    *,
    max_k: int | None = None,
    draws: int | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> RankSelection:
    """Choose the number of dimensions by one published rule.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows.
    method
        A name in `RULES`. "aic" and "bic" take the covariance as given and assume equal noise.
    max_k
        The largest k to try. By default each rule has its own range.
    draws
        The simulated samples of "parallel" and of "nest" for each k, or the runs of
        "ega_louvain". By default from 200 to 1,000, fewer for more features. NEST stops early
        where the outcome is clear, and "parallel_factors" takes 200.
    random_seed
        The seed of those samples.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> select_rank(holzinger_swineford(), "parallel").k
    4
    """
    rule = look_up(RULES, method, "rule")
    max_k = None if max_k is None else whole_number("max_k", max_k, 0)
    draws = None if draws is None else whole_number("draws", draws, 1)
    sample = as_sample(data)
    with blas_threads_for(root_of(sample, standardize=False).size):
        choice = apply_rule(sample, method, Options(max_k, draws, random_seed))
        return _label(method, choice, sample, _evidence(rule.assumptions, sample, None))


def compare_selectors(
    data: Data, *, posterior: RankPosterior | None = None, random_seed: Seed = DEFAULT_SEED
) -> SelectorComparison:
    """Apply every rule that suits the data, and explain why they disagree.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows. Every rule gets `Sample.prepared()`, as
        the posterior does, so a rule's k may differ from that of `select_rank` on the raw table.
    posterior
        The result of `rank_posterior` on these data, if it is at hand.
    random_seed
        The seed of the rules that simulate.

    Examples
    --------
    >>> from spikefactor.datasets import harman
    >>> compare_selectors(harman()).selections["map"].k
    4
    """
    sample = as_sample(data).prepared()
    posterior = posterior or rank_posterior(sample)
    options = Options(random_seed=random_seed)
    if sample.n_features > MANY_FEATURES:
        options = replace(options, usual_fits=max(FEWEST_FITS, posterior.k + FITS_BEYOND))
    selections, skipped = {}, {}
    with blas_threads_for(root_of(sample, standardize=False).size):
        evidence = _evidence(TOO_MANY + TOO_FEW, sample, posterior)
        for method, rule in RULES.items():
            if sample.n_features > rule.most_features:
                skipped[method] = (
                    f"It is slow above {rule.most_features} features. select_rank runs it."
                )
                continue
            try:
                choice = apply_rule(sample, method, options)
            except DataError as error:
                skipped[method] = str(error)
            else:
                selections[method] = _label(method, choice, sample, evidence)
    chosen = selections.values()
    columns = {
        "k": ("rule", [posterior.k, *(each.k for each in chosen)]),
        "at_limit": ("rule", [False, *(each.at_limit for each in chosen)]),
        "assumptions_met": ("rule", [True, *(each.assumptions_met for each in chosen)]),
        "contradicted": ("rule", ["", *(", ".join(each.contradictions) for each in chosen)]),
    }
    table = xr.Dataset(columns, {"rule": ["posterior", *selections]})
    choices = {method: each.k for method, each in selections.items()}
    explanation = explain(choices, posterior.k, evidence)
    return SelectorComparison(table, explanation, selections, skipped, sample.notes)


def apply_rule(sample: Sample, method: str, options: Options) -> Choice:
    """Return a rule's bare answer, with no labels and no check of its assumptions."""
    require(method, sample)
    return RULES[method].choose(sample, options)


def _evidence(
    assumptions: tuple[Assumption, ...], sample: Sample, posterior: RankPosterior | None
) -> dict[Assumption, str]:
    return {each: found for each in assumptions if (found := each.evidence(sample, posterior))}


def _label(
    method: str, choice: Choice, sample: Sample, evidence: dict[Assumption, str]
) -> RankSelection:
    rule = RULES[method]
    k = np.arange(len(choice.criterion))
    size = max(map(len, choice.scree.values()), default=0)
    scree = {
        name: ("component", np.pad(values, (0, size - len(values)), constant_values=np.nan))
        for name, values in choice.scree.items()
    }
    curves = {name: ("k", values) for name, values in choice.curves.items()}
    details = xr.Dataset(curves | scree, {"k": k, "component": np.arange(1, size + 1)})
    if choice.communities is not None:
        details["community"] = xr.DataArray(choice.communities, {"feature": list(sample.features)})
    return RankSelection(
        method,
        choice.k,
        choice.at_limit,
        choice.is_close,
        xr.DataArray(choice.criterion, {"k": k}, name=method, attrs={"long_name": rule.criterion}),
        details,
        {each.name: evidence[each] for each in rule.assumptions if each in evidence},
        (*sample.notes, *choice.notes),
    )
