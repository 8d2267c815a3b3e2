"""The three questions behind "is it robust?", each answered by the size of the effect."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from spikefactor.errors import list_names
from spikefactor.factor import FactorFit
from spikefactor.rank.hierarchy import Descent, Level
from spikefactor.rank.posterior.probability import RankPosterior
from spikefactor.results import chance_text
from spikefactor.robustness.comparison import SAME_FACTOR, Comparison
from spikefactor.robustness.findings import ModelCheck
from spikefactor.robustness.parameter_gaps import NEGLIGIBLE_GAP

# An RMSEA above the first is a poor fit, if its interval rules out the second, which is a
# reasonable one (Browne and Cudeck 1992).
POOR_RMSEA, REASONABLE_RMSEA = 0.1, 0.08
# A factor holds in new rows if it can expect this congruence, which is one half between halves
# of the rows. Near the limit of detection the estimate is too low, so the bar is lenient.
REPLICATES = 2 / 3
# Another k may split or merge factors. It upsets them if it rearranges two, and this share.
MOST_REARRANGED = 1 / 3
# Only a k of this probability can count against the factors.
PLAUSIBLE = 0.1
MOST_FINDINGS_TOLD = 2


class Answer(NamedTuple):
    """The answer to one question.

    Attributes
    ----------
    question
        What was asked.
    holds
        True or False, or None if it could not be checked.
    brief
        A clause for the opening sentence.
    detail
        The sizes, the features and the next step.
    """

    question: str
    holds: bool | None
    brief: str
    detail: str

    def __str__(self) -> str:
        word = {True: "Yes.", False: "No.", None: "Not checked."}[self.holds]
        return f"{self.question} {word} {self.detail}".strip()


def structure(checked: ModelCheck | None, fit: FactorFit) -> Answer:
    """Say whether the model describes the data."""
    question = "Does the model describe the data?"
    if checked is None:
        return Answer(question, None, "the structure was not checked", "Run analyze again.")
    indices = fit.fit_indices()
    figures = f"SRMR {indices.srmr:.3f}"
    if np.isfinite(indices.rmsea):
        figures = f"RMSEA {indices.rmsea:.3f}, {figures}"
    findings = list(checked.findings.values())
    briefs = [each.brief for each in findings if each.kind != "poor fit"]
    details = [f"{each.meaning} {each.next_step}" for each in findings[:MOST_FINDINGS_TOLD]]
    if rest := findings[MOST_FINDINGS_TOLD:]:
        details.append(f"See result.findings for {list_names(each.kind for each in rest)}.")
    # Stray rows are checked but not fitted, so the fit may be good though their residuals are not.
    is_poor = checked.fits_poorly and "stray rows" not in checked.findings
    if is_poor or (indices.rmsea > POOR_RMSEA and indices.rmsea_lower > REASONABLE_RMSEA):
        if not indices.rmsea > POOR_RMSEA:
            typical = float(checked.sizes["size"].sel(check="poor fit"))
            figures = f"residual correlations of {typical:.2f}"
        briefs.append(f"the fit is poor ({figures})")
        poor = f"The fit is poor. See plots.plot_residuals, and try analyze(data, k={fit.k + 1})."
        details = details or [poor]
    if briefs:
        return Answer(question, False, "; ".join(briefs), " ".join(details))
    if indices.rmsea > POOR_RMSEA:
        figures += f"; the RMSEA is high, but may be as low as {indices.rmsea_lower:.2f}"
    detail = f"It passes all {checked.sizes.sizes['check']} predictive checks ({figures})."
    return Answer(
        question, True, "the model describes the data", " ".join([detail, *checked.reservations])
    )


def methods(
    fit: FactorFit, alternatives: Mapping[str, FactorFit], comparisons: list[Comparison]
) -> Answer:
    """Say whether MDFA, ML and the posteriors give the same factors, and at the same sizes."""
    question = "Do MDFA and the posteriors give the same factors?"
    if not comparisons:
        question = "Do MDFA and ML give the same factors?"
    found = {f"the {each.title} posterior": each.congruence for each in comparisons}
    found["ML"] = fit.congruence(alternatives["ml"])
    rival, congruence = min(found.items(), key=lambda pair: float(pair[1].min()))
    least = float(congruence.min())
    if least < SAME_FACTOR:
        changed = list_names(congruence["factor"].values[congruence.values < SAME_FACTOR])
        detail = (
            f"In {rival}, the congruence of {changed} falls to {least:.2f}. Read that part with "
            "care, and look for a steadier k in compare_levels(data)."
        )
        return Answer(question, False, f"MDFA differs in {changed} from {rival}", detail)

    words = [f"The congruence with {joined(list(found))} is at least {_floor(least)}."]
    brief = f"MDFA and {'the posteriors' if comparisons else 'ML'} give the same factors"
    if differing := [each for each in comparisons if not each.agree]:
        worst = max(differing, key=lambda each: each.largest_difference)
        words.append(f"They differ in size in the {worst.title} posterior: {worst.sizes_text}.")
        brief += ", which differ in size"
    if plain := alternatives.get("plain"):
        words.append(_plain_text(fit, plain))
    if not comparisons:
        brief += " (no posterior was sampled)"
    return Answer(question, True, brief, " ".join(words))


def _plain_text(fit: FactorFit, plain: FactorFit) -> str:
    """Say how far the preparation of the sample changed the factors. That is no fault of theirs."""
    least = float(fit.congruence(plain).min())
    if least < SAME_FACTOR:
        return f"The unprepared data give other factors (congruence {least:.2f}): see the notes."
    own, other = (
        np.abs(np.asarray(each.standardized_loadings)).max(axis=1) for each in (fit, plain)
    )
    gap = float(np.mean(other - own))
    size = f", with loadings {'larger' if gap > 0 else 'smaller'} by {abs(gap):.2f}"
    return f"The plain Pearson fit has the same factors{size * (abs(gap) >= NEGLIGIBLE_GAP)}."


def stability(
    fit: FactorFit,
    replication: xr.DataArray | None,
    others: list[FactorFit],
    rank: RankPosterior,
) -> Answer:
    """Say whether the factors hold in new rows, and in the fits with other plausible k."""
    question, words, faults = "Do they hold in new rows, and at other plausible k?", [], []
    if replication is not None and (replication < REPLICATES).any():
        weak = list_names(replication["factor"].values[replication.values < REPLICATES])
        faults.append(f"{weak} would not hold in new rows")
        least, held = float(replication.min()), int((replication >= REPLICATES).sum())
        words.append(
            f"In a new sample {weak} can expect a congruence as low as {least:.2f}. "
            f"Collect more rows, or run analyze(data, k={held})."
        )
    elif replication is not None:
        words.append(
            f"A new sample can expect a congruence of {_floor(float(replication.min()))} or more."
        )
        if rough := list_names(replication["factor"].values[replication.values < SAME_FACTOR]):
            words.append(f"Below {SAME_FACTOR}, the loadings of {rough} come back only roughly.")
    for other in others:
        fewer, more = sorted((fit, other), key=lambda each: each.k)
        descent = Descent.between(Level.of(fewer), Level.of(more))
        chance = float(rank.probability.sel(k=other.k))
        change = _change(descent, fit is fewer)
        words.append(f"With k = {other.k} (probability {chance_text(chance)}), {change}.")
        if chance >= PLAUSIBLE and len(descent.rearranged) > max(1, MOST_REARRANGED * fewer.k):
            faults.append(f"they are rearranged at k = {other.k}, which is plausible too")
            words.append("See compare_levels(data).")
    if rank.credible_set() == [fit.k]:
        words.append("No other k is plausible.")
    if faults:
        return Answer(question, False, "; ".join(faults), " ".join(words))
    if replication is None:
        detail = " ".join(["Halves of the rows were not fitted.", *words])
        return Answer(question, None, "they were not tried on new rows", detail)
    return Answer(question, True, "they hold in new rows", " ".join(words))


def _change(descent: Descent, is_earlier: bool) -> str:
    """Say what becomes of the fit's own factors, which are the earlier level's or the later's."""
    earlier, later = np.array(descent.earlier.factors), np.array(descent.later.factors)
    new = descent.children(-1)
    if is_earlier:
        changes = [f"{earlier[each]} splits" for each in descent.splitting]
        changes += ["a new factor appears" if len(new) == 1 else "new ones appear"] * bool(len(new))
        upset = earlier[descent.rearranged]
    else:
        changes = [
            f"{joined(later[descent.children(j)].tolist())} merge" for j in descent.splitting
        ]
        changes += [f"{joined(later[new].tolist())} would be lost"] * bool(len(new))
        upset = later[np.isin(descent.parents, descent.rearranged)]
    changes += [f"{joined(upset.tolist())} would be rearranged"] * bool(len(upset))
    return "; ".join(changes)


def joined(names: list[str]) -> str:
    """List names, with "and" before the last."""
    return " and ".join(filter(None, [list_names(names[:-1]), *names[-1:]]))


def _floor(congruence: float) -> str:
    """Round down, so that "at least" stays true."""
    return f"{np.floor(min(congruence, 0.999) * 100) / 100:.2f}"
