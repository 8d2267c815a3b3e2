"""`Analysis`, and its answer in words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError
from spikefactor.factor import FactorFit
from spikefactor.notes import Note
from spikefactor.posterior import health_of
from spikefactor.rank.levels import LevelComparison
from spikefactor.rank.posterior.probability import RankPosterior
from spikefactor.rank.selection import RankSelection, SelectorComparison
from spikefactor.results import LINE_WIDTH, Result, Section, as_text, chance_text
from spikefactor.robustness import verdict
from spikefactor.robustness.comparing import compare_estimates
from spikefactor.robustness.comparison import Comparison, method_title
from spikefactor.robustness.findings import Finding, ModelCheck
from spikefactor.robustness.posteriors import POSTERIORS, planned_run
from spikefactor.sample import Sample

CREDIBLE_MASS = 0.9
# What fits one screen: values of k, factors with their leading features, and lines in all.
MOST_KS_SHOWN, MOST_FACTORS_SHOWN, MOST_FEATURES_SHOWN, MOST_LINES = 10, 6, 6, 32
# The printout leaves out smaller standardised loadings, apart from each factor's largest, and
# smaller probabilities.
SMALLEST_LOADING, SMALLEST_PROBABILITY = 0.3, 0.005


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """Everything that `analyze` found.

    Attributes
    ----------
    rank, selectors
        The posterior over k, and the other rules beside it.
    fit
        MDFA at the chosen k.
    alternatives
        The other fits: "ml", "ppca", and "mdfa_k5" and so on for each other plausible k. Where the
        sample was prepared, "plain" is MDFA on the data as they were given.
    posteriors
        Those that were sampled, of "factor", "copula", "semiparametric", "student" and "spiked".
    comparisons
        Each posterior against its fits, as "factor_vs_mdfa".
    skipped
        The posteriors that were not sampled, with the reason.
    labels
        Longer descriptions of the features.
    random_seed
        The seed that repeats this analysis.
    notes
        What was done to the data, and what is doubtful about the answer.
    sample
        The prepared sample, on which everything was counted, fitted and sampled.
    model_check
        The data against replicates from the model.
    replication
        The congruence that each factor can expect in a new sample.
    levels
        The solutions with each k side by side, where more than one is plausible.
    """

    rank: RankPosterior
    selectors: SelectorComparison
    fit: FactorFit
    alternatives: dict[str, FactorFit]
    posteriors: dict[str, xr.DataTree]
    comparisons: dict[str, Comparison]
    skipped: dict[str, str]
    labels: dict[str, str]
    random_seed: int
    notes: tuple[Note, ...]
    sample: Sample | None = None
    model_check: ModelCheck | None = None
    replication: xr.DataArray | None = None
    levels: LevelComparison | None = None

    @property
    def k(self) -> int:
        """The number of factors that were fitted."""
        return self.fit.k

    @property
    def n_obs(self) -> int:
        """The number of rows kept."""
        return self.fit.n_obs

    @property
    def features(self) -> tuple[str, ...]:
        """The features' names."""
        return self.fit.features

    @property
    def parallel(self) -> RankSelection | None:
        """Parallel analysis, whose `details` have the scree and its noise band."""
        return self.selectors.selections.get("parallel")

    @cached_property
    def questions(self) -> dict[str, verdict.Answer]:
        """The answers on "structure", "methods" and "stability". With no factor, only the first."""
        answers = {"structure": verdict.structure(self.model_check, self.fit)}
        if self.k == 0:
            return answers
        compared = [each for each in self._at_k if each.method == "mdfa"]
        others = [each for each in self.alternatives.values() if each.method == "mdfa"]
        others = [each for each in others if each.k != self.k]
        return answers | {
            "methods": verdict.methods(self.fit, self.alternatives, compared),
            "stability": verdict.stability(self.fit, self.replication, others, self.rank),
        }

    @property
    def findings(self) -> dict[str, Finding]:
        """The ways in which the model fails to describe the data, by their kind."""
        return self.model_check.findings if self.model_check else {}

    @property
    def robust(self) -> bool:
        """Whether the model describes the data, and its factors hold across methods and rows."""
        return all(each.holds for each in self.questions.values())

    @property
    def answer(self) -> tuple[str, str, str]:
        """Three sentences: how many dimensions, how sure that is, and whether it is robust."""
        return self._how_many(), self._how_sure(), self._how_robust()

    @property
    def verdict(self) -> str:
        """Whether it is robust, and the answer to each question with its sizes and next steps."""
        return " ".join([self._how_robust(), *map(str, self.questions.values())])

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each posterior: its sampler's health, and the fits that agree and differ."""
        rows = {}
        for name in (name for name in POSTERIORS if name in self.posteriors):
            compared = [self.comparisons[key] for key in POSTERIORS[name].keys(name)]
            health = health_of(self.posteriors[name])
            rows[POSTERIORS[name].title] = {
                "R-hat": health.rhat,
                "ESS": round(health.ess),
                "divergences": health.divergences,
                "agrees with": ", ".join(method_title(c.method) for c in compared if c.agree),
                "differs from": ", ".join(method_title(c.method) for c in compared if not c.agree),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(columns="posterior")

    @property
    def omissions(self) -> list[str]:
        """A sentence for each reason why posteriors were not sampled."""
        reasons: dict[str, list[str]] = {}
        for name in (name for name in POSTERIORS if name in self.skipped):
            reasons.setdefault(self.skipped[name], []).append(POSTERIORS[name].title)
        return [f"Not sampled ({'; '.join(names)}): {reason}" for reason, names in reasons.items()]

    def comparison(self, name: str) -> Comparison:
        """Return one of `comparisons`, or sample its posterior now if `analyze` did not."""
        if name in self.comparisons:
            return self.comparisons[name]
        fits, known = {"mdfa": self.fit, **self.alternatives}, list(self.comparisons)
        for posterior, entry in POSTERIORS.items() if self.sample else ():
            if method := entry.keys(posterior).get(name):
                assert self.sample is not None
                run = planned_run(posterior, self.sample, self.fit, np.inf, self.random_seed)
                return compare_estimates(run()[0], fits[method])
            known += entry.keys(posterior)
        raise DataError(
            f"Unknown comparison {name!r}. Choose one of: {', '.join(dict.fromkeys(known))}."
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return the loadings, communalities and uniquenesses."""
        return self.fit.to_pandas()

    def sections(self) -> list[Section]:
        """Return one screen, with the answer first."""
        chances = self.rank.table()["P(k)"]
        likeliest = chances[chances >= SMALLEST_PROBABILITY].nlargest(MOST_KS_SHOWN).sort_index()
        sections: list[Section] = [
            " ".join(self.answer),
            *map(str, self.questions.values()),
            likeliest.to_frame().T,
            self._criteria(),
            *self._factors(),
        ]
        lines = np.cumsum([as_text(each).count("\n") + 1 for each in (*sections, *self.notes)])
        shown = max(int((lines[len(sections) :] < MOST_LINES).sum()), 1)
        hidden = len(self.notes) - shown
        return [*sections, *self.notes[:shown], *[f"See .notes for {hidden} more."] * (hidden > 0)]

    @property
    def _at_k(self) -> list[Comparison]:
        return [each for each in self.comparisons.values() if each.congruence.size == self.k]

    def _how_many(self) -> str:
        k, detectable = self.rank.k, self.rank.k_detectable
        count = f"{k or 'no'} dimension{'s' * (k != 1)} worth keeping"
        minor = f", of {detectable} that can be detected" * (detectable > k)
        chosen = f"; k = {self.k} was fitted on request" * (self.k != k)
        size = f"{len(self.features):,} features in {self.n_obs:,} rows"
        if self.k == k and self.questions["structure"].holds is False:
            return f"If a factor model holds, the {size} have {count}{minor}."
        return f"The {size} have {count}{minor}{chosen}."

    def _how_sure(self) -> str:
        figure = chance_text(float(self.rank.probability.sel(k=self.rank.k)))
        members = ", ".join(map(str, self.rank.credible_set(CREDIBLE_MASS)))
        return (
            f"The probability of k = {self.rank.k} is {figure}, and the {CREDIBLE_MASS:.0%} "
            f"credible set is {{{members}}}."
        )

    def _how_robust(self) -> str:
        answers, subject = self.questions.values(), "factors are" if self.k else "answer is"
        if faults := [each.brief for each in answers if each.holds is False]:
            return f"The {subject} not robust: {'; '.join(faults)}."
        if open_ := [each.brief for each in answers if each.holds is None]:
            return f"Whether the {subject} robust is not known: {'; '.join(open_)}."
        return f"The {subject} robust: {'; '.join(each.brief for each in answers)}."

    def _criteria(self) -> str:
        """Say what AIC and BIC choose, and which of their assumptions the data contradict."""
        aic, bic = (self.selectors.selections[name] for name in ("aic", "bic"))
        choices = [
            f"{each.method.upper()} picks {each.k}" + " (its limit)" * each.at_limit
            for each in (aic, bic)
        ]
        words = f"The spiked model's {' and its '.join(choices)}"
        if max(aic.k, bic.k) > self.rank.k and aic.contradictions:
            assumed = verdict.joined(list(aic.contradictions))
            words += f", but they assume {assumed}, which these data lack"
        parallel = f" Parallel analysis picks {self.parallel.k}." if self.parallel else ""
        return f"{words}.{parallel}"

    def _factors(self) -> list[str]:
        """Give each factor a line with its largest loadings."""
        if self.k == 0:
            return []
        rotation = self.fit.rotation if self.k > 1 else None
        title = f"Largest MDFA loadings, {rotation or 'no'} rotation"
        between = self.fit.factor_correlation.values[np.triu_indices(self.k, 1)]
        if between.any():
            ends = dict.fromkeys(f"{end:z.2f}" for end in (between.min(), between.max()))
            title += f", factor correlation{'s' * (self.k > 2)} {' to '.join(ends)}"
        lines, sizes = (
            [f"{title} (all are in .fit):"],
            np.abs(np.asarray(self.fit.standardized_loadings)),
        )
        for j, factor in enumerate(self.fit.factors[:MOST_FACTORS_SHOWN]):
            first, *rest = np.argsort(-sizes[:, j], kind="stable")[:MOST_FEATURES_SHOWN]
            line = f"{factor}: {self.features[first]} {self.fit.loadings.values[first, j]:.2f}"
            for i in (i for i in rest if sizes[i, j] >= SMALLEST_LOADING):
                longer = f"{line}, {self.features[i]} {self.fit.loadings.values[i, j]:.2f}"
                if len(longer) > LINE_WIDTH:
                    break
                line = longer
            lines.append(line)
        hidden = self.k - MOST_FACTORS_SHOWN
        return lines + [f"And {hidden} more."] * (hidden > 0)
