"""The test of a factor model's fit, and the indices that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, look_up
from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.factor.factor_model import FactorModel, Scalings
from spikefactor.factor.inference.matching import OTHER_DATA, matched_sample
from spikefactor.factor.inference.residual_size import ResidualSize
from spikefactor.factor.inference.scalings import (
    bartlett_size,
    degrees_of_freedom,
    held_out_scalings,
    needs_rows,
    no_test,
    noise_kept,
    row_scalings,
    unseen_pairs,
)
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares, residual_squares, unit_columns
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.results import Result, Section
from spikefactor.sample import Data, Sample, root_of

# The customary level of RMSEA's interval.
RMSEA_PROBABILITY = 0.9
# Independent samples' matrices differ by sampling error. Ones that differ by less than this share
# of it, which chance would bring about this rarely, share many rows.
TOO_CLOSE, TOO_RARE = 0.6, 1e-6
# The residual statistic is F to second order. It has failed where the likelihood's statistic is
# this many times as large, and larger by this many of its standard deviations.
UNDERSTATED, BEYOND_CHANCE = 1.5, 3.0
# A scaled statistic below this share of its mean, with a lower tail this small, is scaled too far.
OVERSCALED, LOWER_TAIL = 0.5, 1e-4
LITTLE_POWER = Note(
    Kind.ASSUMPTION,
    "The statistic is far below what even a true model gives. The latent correlations are so "
    "uncertain that the test has little power, and its good indices say little.",
)
BY_LIKELIHOOD = Note(
    Kind.ASSUMPTION,
    "All but SRMR are those of the ML fit. The residual statistic would understate the misfit, as "
    "it does where some features are nearly collinear or a uniqueness would be negative.",
)


@dataclass(frozen=True, eq=False, repr=False)
class FitIndices(Result):
    """How well a factor model fits. An index that is not valid is NaN, and `notes` says why.

    Attributes
    ----------
    srmr
        The root mean square of the standardised residuals, on and below the diagonal.
    statistic, scaling
        The test's name, and what it was divided by to allow for the rows' fourth moments.
    chi_square, df, p_value
        The test that k factors are enough.
    rmsea, rmsea_lower, rmsea_upper
        The root mean square error of approximation, with its 90% interval.
    tli, cfi
        The Tucker–Lewis and comparative fit indices, against uncorrelated features.
    held_out
        Whether the data were new ones, against which every parameter was held as fitted.
    """

    srmr: float
    statistic: str
    notes: tuple[Note, ...]
    scaling: float = math.nan
    chi_square: float = math.nan
    df: float = math.nan
    p_value: float = math.nan
    rmsea: float = math.nan
    rmsea_lower: float = math.nan
    rmsea_upper: float = math.nan
    tli: float = math.nan
    cfi: float = math.nan
    held_out: bool = False

    def summary(self) -> str:
        """Return the indices as a paper reports them."""
        srmr, data = f"SRMR {self.srmr:.3f}.", "Held-out data. " * self.held_out
        if math.isnan(self.chi_square):
            return data + srmr
        name = ("" if math.isnan(self.scaling) else "scaled ") + self.statistic.replace("_", " ")
        return (
            f"{data}Chi-square {self.chi_square:,.2f} on {self.df:,.0f} df ({name}), "
            f"{p_value_text(self.p_value)}; RMSEA {self.rmsea:.3f} "
            f"[{self.rmsea_lower:.3f}, {self.rmsea_upper:.3f}]; "
            f"TLI {self.tli:.3f}; CFI {self.cfi:.3f}; {srmr}"
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return the valid indices, one to a row."""
        values = {name: value for name, value in vars(self).items() if isinstance(value, float)}
        return pd.Series(values, name="value").dropna().to_frame()

    def sections(self) -> list[Section]:
        """Return the printout."""
        return [self.summary(), *self.notes]


def p_value_text(p_value: float) -> str:
    """Write a p-value as a paper does."""
    return "p < 0.001" if round(p_value, 3) == 0 else f"p = {p_value:.3f}"


def discrepancy(observed: Array, implied: Array) -> float:
    """Return F = log|Σ| − log|S| + tr Σ⁻¹S − p."""
    ratio = np.linalg.solve(implied, observed)
    return max(float(ratio.trace() - np.linalg.slogdet(ratio).logabsdet - len(ratio)), 0.0)


# What each statistic multiplies F by, given n, p and k.
MULTIPLIERS: dict[str, Callable[[float, int, int], float]] = {
    "bartlett": bartlett_size,
    "likelihood_ratio": lambda dof, p, k: dof + 1,
    "residual": bartlett_size,
}


def fit_indices(fit: FactorModel, data: Data | None, statistic: str | None) -> FitIndices:
    """Return the indices that are valid for this fit. See `FactorFit.fit_indices`."""
    sample, held_out = (None, False) if data is None else matched_sample(fit, data)
    suits_loss = estimator_named(fit.method).is_likelihood and _is_of_rows(fit)
    if sample is not None and held_out:
        # New rows lie far from a fit with a small uniqueness, and the residuals' size is then well
        # above F. So it serves only where F fails.
        suits_loss = not any(note.kind is Kind.REPAIRED for note in sample.notes)
    chosen = statistic or ("bartlett" if suits_loss else "residual")
    look_up(MULTIPLIERS, chosen, "statistic")
    with blas_threads_for(fit.root.size):
        if sample is not None and held_out:
            return _on_held_out(fit, sample, chosen)
        found = _on_fitted(fit, sample, chosen)
        if statistic or suits_loss or not (_is_of_rows(fit) and _understates(found, fit)):
            return found
        if not _understates(found, efficient := _by_likelihood(fit)):
            return found
        truer = _on_fitted(efficient, sample, "bartlett")
    return replace(truer, srmr=found.srmr, notes=(BY_LIKELIHOOD, *truer.notes))


def _on_fitted(fit: FactorModel, sample: Sample | None, statistic: str) -> FitIndices:
    """Test the fitted correlations, with the scaling that their rows give, if any."""
    from scipy.special import chdtr

    root, solution = unit_columns(fit.root.values), fit.standardized_solution
    scalings = fit.scalings
    if sample is not None and not (scalings and needs_rows(sample)):
        scalings = row_scalings([fit], sample)[0] or scalings
    untested = FitIndices(_srmr(root, *solution[:2]), statistic, ())
    if reason := no_test(fit, root, fit.dof) or _lacks_rows(fit, scalings):
        return _without_test(untested, reason)
    cautions = {
        "The test assumes complete, normal rows. fit.fit_indices(data) does not.": not (
            scalings or unseen_pairs(fit)
        ),
        "A uniqueness is at its bound, so the test holds only roughly.": fit.heywood,
        f"This statistic is too large for {fit.method}, as it is chi-square only at the ML "
        'estimate. statistic="residual" is valid.': statistic != "residual"
        and not estimator_named(fit.method).is_likelihood,
        "A repaired matrix is nearly singular, which inflates this statistic and lowers TLI "
        'and CFI. statistic="residual" is valid.': statistic != "residual"
        and fit.has_note(Kind.REPAIRED),
    }
    notes = tuple(Note(Kind.ASSUMPTION, text) for text, applies in cautions.items() if applies)
    found = replace(untested, notes=notes)
    found = _with_test(found, fit, root, fit.dof, degrees_of_freedom(fit), scalings)
    is_low = fit.estimator == "polychoric" and found.chi_square < OVERSCALED * found.df
    if is_low and chdtr(found.df, found.chi_square) < LOWER_TAIL:
        return replace(found, notes=(*notes, LITTLE_POWER))
    return found


def _understates(found: FitIndices, fit: FactorModel) -> bool:
    """Whether the residual statistic that was found is far below Bartlett's at this fit."""
    if math.isnan(found.chi_square):
        return False
    root, implied = unit_columns(fit.root.values), fit.standardized_solution.covariance()
    unscaled = found.chi_square * (1 if math.isnan(found.scaling) else found.scaling)
    least = max(UNDERSTATED * unscaled, unscaled + BEYOND_CHANCE * math.sqrt(2 * found.df))
    return bartlett_size(fit.dof, *fit.loadings.shape) * discrepancy(root.T @ root, implied) > least


def _by_likelihood(fit: FactorModel) -> FactorModel:
    """Return the unrotated ML fit of the same matrix."""
    solution = estimator_named("ml")(fit.root.values, fit.k)
    arrays = {name: getattr(solution, name) for name in ("loadings", "uniquenesses", "psi2")}
    arrays["factor_correlation"] = np.eye(fit.k)
    labelled = {name: getattr(fit, name).copy(data=values) for name, values in arrays.items()}
    return replace(fit, method="ml", **labelled)


def _is_of_rows(fit: FactorModel) -> bool:
    """Whether S is the covariance of some rows, so that log|S| and with it F can be trusted."""
    return fit.estimator != "polychoric" and not fit.has_note(Kind.REPAIRED, Kind.SHRUNK)


def _on_held_out(fit: FactorModel, sample: Sample, statistic: str) -> FitIndices:
    """Test new correlations against the fitted ones, on all p(p − 1)/2 degrees of freedom."""
    root, solution = root_of(sample, standardize=True), fit.standardized_solution
    found = FitIndices(_srmr(root, *solution[:2]), statistic, (), held_out=True)
    if reason := no_test(fit, root, sample.dof):
        return _without_test(found, reason)
    df = math.comb(sample.n_features, 2)
    _require_independent(fit, root.T @ root, sample, df)
    return _with_test(found, fit, root, sample.dof, (df, df), *held_out_scalings(fit, sample))


def _require_independent(fit: FactorModel, observed: Array, sample: Sample, df: int) -> None:
    from scipy.special import chdtr

    root = unit_columns(fit.root.values)
    if len(root) == len(observed):
        error = (1 / sample.dof + 1 / fit.dof) * noise_kept(sample, fit.k)
        distance = discrepancy(root.T @ root, observed) / error
        if distance < TOO_CLOSE * df and chdtr(df, distance) < TOO_RARE:
            raise DataError(f"{OTHER_DATA} They are too close to it to be held-out rows.")


def _with_test(
    found: FitIndices,
    fit: FactorModel,
    root: Array,
    dof: float,
    dfs: tuple[float, float],
    scalings: Scalings | None,
    own_scaling: float | None = None,
) -> FitIndices:
    """Add the test of the correlations RᵀR against the fit's, and the indices that follow.

    The indices put the excess of the statistic over its mean in the model's own degrees of freedom
    and scaling, so that those of held-out data can be read beside those of the fitted data.
    """
    solution, multiplier = fit.standardized_solution, MULTIPLIERS[found.statistic]
    (df, baseline_df), (scaling, baseline_scaling, unclustered) = dfs, scalings or (1.0, 1.0, 1.0)
    observed, implied, (p, k) = root.T @ root, solution.covariance(), solution.loadings.shape
    loss, baseline = discrepancy(observed, implied), discrepancy(observed, np.eye(p))
    chi_square = multiplier(dof, p, k) * loss / scaling
    if found.statistic == "residual":
        form = ResidualSize.whole if found.held_out else ResidualSize.unabsorbed
        size = max(form(*solution[:2])((observed - implied)[None]).item(), 0)
        chi_square = dof * size / scaling
        if found.held_out or not _is_of_rows(fit):
            # The size is F to second order, and the baseline's F exceeds a model's by −log|Σ|.
            loss, baseline = size, size - np.linalg.slogdet(implied).logabsdet
            multiplier = MULTIPLIERS["likelihood_ratio"]
    ratio, baseline = multiplier(dof, p, k) * loss / scaling, baseline / baseline_scaling
    # TLI compares the two models at one multiplier. CFI gives the baseline its own, as psych does.
    per_df = multiplier(dof, p, k) * baseline / baseline_df
    own_df, own_scaling = degrees_of_freedom(fit)[0], own_scaling or scaling
    excess = (ratio - df) * scaling / own_scaling
    misfit, worst = max(excess, 0), multiplier(dof, p, 0) * baseline - baseline_df
    # Clusters weaken the test but do not lessen the misfit, so RMSEA counts the rows they leave.
    worth = own_df / df * unclustered / scaling
    # TLI divides by the baseline's misfit, which must be beyond chance.
    is_correlated = per_df - 1 > 2 * math.sqrt(2 / baseline_df)
    return replace(
        found,
        scaling=scaling if scalings else math.nan,
        tli=(per_df - 1 - excess / own_df) / (per_df - 1) if is_correlated else math.nan,
        cfi=1 - misfit / max(worst, misfit) if misfit else 1.0,
        **_test(
            chi_square,
            df,
            worth * (dof + 1),
            worth * (dof + (found.statistic == "likelihood_ratio")),
        ),
    )


def _without_test(found: FitIndices, reason: str) -> FitIndices:
    return replace(found, notes=(Note(Kind.NOT_COMPUTED, f"There is no test of fit: {reason}."),))


def _test(chi_square: float, df: float, rows: float, size: float) -> dict[str, Any]:
    """Return the p-value, and RMSEA with its interval (Steiger and Lind 1980).

    The noncentrality is `size` times the population's discrepancy: N − 1 in psych, N in lavaan.
    """
    from scipy.special import chdtrc, chndtrinc

    p_value, tail = float(chdtrc(df, chi_square)), (1 - RMSEA_PROBABILITY) / 2
    lower, upper = (
        math.sqrt(chndtrinc(chi_square, df, level) / df / size) if 1 - p_value > level else 0.0
        for level in (1 - tail, tail)
    )
    return {
        "chi_square": chi_square,
        "df": df,
        "p_value": p_value,
        "rmsea": math.sqrt(max(chi_square / df / rows - 1 / size, 0)),
        "rmsea_lower": lower,
        "rmsea_upper": upper,
    }


def _lacks_rows(fit: FactorModel, scalings: Scalings | None) -> str | None:
    if fit.estimator == "polychoric" and scalings is None:
        return "for polychoric correlations it needs the rows, as in fit.fit_indices(data)"
    return None


def _srmr(root: Array, loadings: Array, uniquenesses: Array) -> float:
    p = len(uniquenesses)
    on_diagonal = 1 - column_squares(loadings.T) - uniquenesses
    squares = residual_squares(root, loadings).sum().clip(0) / 2 + on_diagonal @ on_diagonal
    return math.sqrt(squares / (p * (p + 1) / 2))
