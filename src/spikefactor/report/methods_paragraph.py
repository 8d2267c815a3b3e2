"""Sentences for a paper's methods section, which say only what was done."""

import platform
from importlib.metadata import version
from typing import TYPE_CHECKING

import xarray as xr

from spikefactor.factor import FactorFit
from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.notes import Kind
from spikefactor.rank.selection import SelectorComparison

if TYPE_CHECKING:
    from spikefactor.analysis import Analysis

MATRICES = {
    "pearson": "Pearson {}",
    "polychoric": "polychoric {} (Olsson, 1979)",
    "student": "{} under a multivariate Student-t distribution (Lange, Little & Taylor, 1989)",
}
ROTATION_SOURCES = {
    "oblimin": "Jennrich & Sampson, 1966",
    "varimax": "Kaiser, 1958",
    "promax": "Hendrickson & White, 1964",
    "bifactor": "Jennrich & Bentler, 2011",
}
OTHER_ROTATIONS = "see Browne, 2001"
TRANSFORMS = {
    "counts": "The counts were scaled to a common depth, and analysed as log(1 + x).",
    "differences": "Series in levels were replaced by their changes.",
    "returns": "Series in levels were replaced by their log returns.",
}
PREPARATION = {
    Kind.WEIGHTS: "The rows had case weights.",
    Kind.COVARIATES: "Covariates were regressed out.",
    Kind.CLUSTERS: "The rows came in clusters, which the tests and the sample size allow for.",
    Kind.STRAY_ROWS: "{count} stray rows, which lay far out in one direction, were left out.",
    Kind.LONE_ROWS: "Rows that held a dimension alone or in pairs were left out ({count} in all).",
    Kind.PERSISTENCE: "Autocorrelation between successive rows was filtered out.",
    Kind.HEAVY_TAILS: "The tails were heavier than Gaussian, so the rows got Student-t weights.",
    Kind.LATENT: "The items were skewed, so their latent correlations were analysed.",
    Kind.MISSING_VALUES: "{note}",
    Kind.SHRUNK: "{note}",
}
LIBRARIES = ("spikefactor", "NumPy", "SciPy", "xarray", "PyMC", "nutpie", "ArviZ")

CHECKS = (
    "The data were compared with replicates from the model that had the data's own margins, and "
    "each discrepancy was judged by its size."
)
RANK = (
    "The number of detectable dimensions was judged by its posterior distribution under a spiked "
    "covariance model, approximated without sampling. The probability that k of them are worth "
    "keeping came from a rule that was calibrated on data sets with an accepted count."
)
CONFIRMATORY = "The confirmatory model was built in PyMC (Abril-Pla et al., 2023)."
CONFIRMATORY_FIT = (
    "Its fit was judged by the Bayesian RMSEA and CFI (Garnier-Villarreal & Jorgensen, 2020). "
    "Fixed parameters were examined by score tests at the posterior mean."
)
SCALES = (
    "The reliability of each scale's sum was estimated by alpha (Cronbach, 1951) and by omega, in "
    "its categorical form for ordinal items (Green & Yang, 2009)."
)
LEVELS = (
    "Maximum-likelihood solutions with successive numbers of factors were rotated by oblimin, and "
    "linked by the correlations of their scores (Goldberg, 2006)."
)


def of_preparation(fit: FactorFit) -> str:
    """Say what was done to the rows before they were counted and fitted."""
    sentences = [TRANSFORMS[fit.transform]] if fit.transform in TRANSFORMS else []
    for kind, sentence in PREPARATION.items():
        if notes := [note for note in fit.notes if note.kind is kind]:
            count = sum(len(note.names) for note in notes)
            sentences.append(sentence.format(count=count, note=notes[-1]))
    return " ".join(sentences)


def of_rules(selectors: SelectorComparison) -> str:
    """Name the rules that the posterior was compared with."""
    parallel = " and parallel analysis (Horn, 1965)" * ("parallel" in selectors.selections)
    return (
        f"It was compared with {len(selectors.selections)} published rules, among them AIC and BIC "
        f"for the spiked model (Bai, Choi & Fujikoshi, 2018){parallel}."
    )


def of_fit(fit: FactorFit) -> str:
    """Say what was fitted to what, and how it was rotated."""
    matrix = MATRICES[fit.estimator].format("correlations" if fit.standardize else "covariances")
    text = (
        f"A model with {fit.k} factor{'s' * (fit.k != 1)} was fitted to the {matrix} of "
        f"{len(fit.features):,} features in {fit.n_obs:,} rows, by {_described(fit.method)}."
    )
    if fit.k < 2 or (rule := fit.rotation_rule) is None:
        return text
    source = ROTATION_SOURCES.get(str(fit.rotation), OTHER_ROTATIONS)
    return f"{text} The rotation was {fit.rotation} ({rule.describe()}; {source})."


def _described(method: str) -> str:
    estimator = estimator_named(method)
    return estimator.description or estimator.title


def of_sampling(posteriors: list[xr.DataTree]) -> str:
    """Say how posteriors were sampled, and how well they mixed."""
    samplers = " and ".join(dict.fromkeys(map(sampler_name, posteriors)))
    return (
        f"Models were built in PyMC (Abril-Pla et al., 2023) and sampled with {samplers}. "
        f"{of_mixing(posteriors)}"
    )


def sampler_name(posterior: xr.DataTree) -> str:
    """Tell the sampler by the statistics that it recorded."""
    statistics = posterior.children.get("sample_stats", xr.DataTree())
    if "depth" in statistics:
        return "nutpie's NUTS (Hoffman & Gelman, 2014)"
    if "diverging" in statistics:
        return "split Hamiltonian Monte Carlo (Shahbaba et al., 2014)"
    return "a Bayesian bootstrap" if posterior.attrs["likelihood"] == "bootstrap" else "Gibbs steps"


def of_mixing(posteriors: list[xr.DataTree]) -> str:
    """Say how well the worst of some posteriors mixed."""
    rhat = max(each.attrs["rhat"] for each in posteriors)
    ess = min(each.attrs["ess"] for each in posteriors)
    divergences = sum(each.attrs["divergences"] for each in posteriors)
    return (
        f"R-hat was at most {rhat:.3f} and the effective sample size at least {ess:,.0f} "
        f"(Vehtari et al., 2021), with {divergences or 'no'} "
        f"divergence{'s' * int(divergences != 1)}."
    )


def of_analysis(analysis: "Analysis") -> str:
    """Describe the whole analysis, and give the seed that repeats it."""
    sentences = [
        of_preparation(analysis.fit),
        RANK,
        of_rules(analysis.selectors),
        of_fit(analysis.fit),
    ]
    if analysis.k:
        sentences.append(
            f"The factors were compared with those of {_described('ml')} by Tucker's congruence "
            "(Lorenzo-Seva & ten Berge, 2006)."
        )
    if analysis.k and "plain" in analysis.alternatives:
        sentences.append("They were also compared with a plain Pearson fit to the data as given.")
    if analysis.model_check:
        sentences.append(CHECKS)
    if analysis.replication is not None:
        sentences.append("The factors' replication was estimated from random halves of the sample.")
    if analysis.posteriors:
        sentences += [
            f"The fits were held against these posteriors: {'; '.join(analysis.checks.index)}.",
            of_sampling(list(analysis.posteriors.values())),
        ]
    return " ".join([*sentences, f"The random seed was {analysis.random_seed}."]).lstrip()


def software() -> str:
    """List the versions in use."""
    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    return f"This report was made with Python {platform.python_version()}, {versions}."
