"""The test of a factor model's fit, and the indices that follow from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, look_up
from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.factor.factor_model import FactorModel
from spikefactor.factor.inference.matching import OTHER_DATA, matched_sample
from spikefactor.factor.inference.residual_size import ResidualSize, expected_sizes
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.row_influence import standardised
from spikefactor.numerics.linalg.gram import column_squares, residual_squares, unit_columns
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.results import Result, Section
from spikefactor.sample import Data, Sample, root_of
from spikefactor.sample.influence.units import unit_influence

# The customary level of RMSEA's interval.
RMSEA_PROBABILITY = 0.9
# Independent samples' matrices differ by sampling error. Ones that differ by less than this share
# of it, which chance would bring about this rarely, are mostly the same rows.
TOO_CLOSE, TOO_RARE = 0.25, 1e-6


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


def bartlett_size(dof: float, p: int, k: int) -> float:
    """Return the multiplier of F that brings its mean closest to its degrees of freedom."""
    return dof - (2 * p + 5) / 6 - 2 * k / 3


# What each statistic multiplies F by, given n, p and k. TLI and CFI always rest on F.
MULTIPLIERS: dict[str, Callable[[float, int, int], float]] = {
    "bartlett": bartlett_size,
    "likelihood_ratio": lambda dof, p, k: dof + 1,
    "residual": bartlett_size,
}


def fit_indices(fit: FactorModel, data: Data | None, statistic: str | None) -> FitIndices:
    """Return the indices that are valid for this fit. See `FactorFit.fit_indices`."""
    sample, held_out = (None, False) if data is None else matched_sample(fit, data)
    is_efficient = estimator_named(fit.method).is_likelihood
    statistic = statistic or ("bartlett" if is_efficient or held_out else "residual")
    look_up(MULTIPLIERS, statistic, "statistic")
    with blas_threads_for(fit.root.size):
        if sample is not None and held_out:
            return _on_held_out(fit, sample, statistic)
        root, solution = unit_columns(fit.root.values), fit.standardized_solution
        scalings = fit.scalings or (None if sample is None else row_scalings([fit], sample)[0])
        found = FitIndices(_srmr(root, *solution[:2]), statistic, ())
        if reason := _obstacle(fit, root, fit.dof) or _needs_rows(fit, scalings):
            return _without_test(found, reason)
        cautions = {
            "The test assumes complete, normal rows. fit.fit_indices(data) does not.": not (
                scalings or _unseen_pairs(fit)
            ),
            "A uniqueness is at its bound, so the chi-square law holds only roughly.": fit.heywood,
            "The matrix was repaired, so TLI and CFI hold only roughly.": _has(fit, Kind.REPAIRED),
            f"This statistic is too large for {fit.method}, as it is chi-square only at the ML "
            'estimate. statistic="residual" is valid.': statistic != "residual"
            and not is_efficient,
        }
        notes = tuple(Note(Kind.ASSUMPTION, text) for text, applies in cautions.items() if applies)
        return _with_test(replace(found, notes=notes), fit, root, fit.dof, _dfs(fit), scalings)


def row_scalings(fits: Sequence[FactorModel], sample: Sample) -> list[tuple[float, float] | None]:
    """Return the mean statistic over its degrees of freedom, for each model and for the baseline.

    It is None where the fitted sample has no rows or the fit no test. Pairs that were never
    observed together have no influence of their own, and the plain test then holds better.
    """
    scalings: list[tuple[float, float] | None] = [None] * len(fits)
    with blas_threads_for(sample.n_features**2):
        sizes = {
            place: ResidualSize.unabsorbed(*fit.standardized_solution[:2])
            for place, fit in enumerate(fits)
            if not (_unseen_pairs(fit) or _obstacle(fit, fit.root.values, fit.dof))
        }
        if sample.rows is None or not sizes:
            return scalings
        baseline, *models = _rows_behind(sample) * expected_sizes(
            unit_influence(sample, standardize=True),
            [_baseline_size(sample.n_features), *sizes.values()],
        )
    for place, model in zip(sizes, models, strict=True):
        df, baseline_df = _dfs(fits[place])
        scalings[place] = float(model / df), float(baseline / baseline_df)
    return scalings


def _on_held_out(fit: FactorModel, sample: Sample, statistic: str) -> FitIndices:
    """Test new correlations against the fitted ones, on all p(p − 1)/2 degrees of freedom.

    The estimate has its own error, in the directions that the model can absorb. There the
    discrepancy's mean is 1 + n_new/n times that of the new sample's error, and the scaling says so.
    """
    if statistic == "residual":
        raise DataError('Held-out data have no residual test. Use statistic="bartlett".')
    root, (loadings, uniquenesses) = (
        root_of(sample, standardize=True),
        fit.standardized_solution[:2],
    )
    found = FitIndices(_srmr(root, loadings, uniquenesses), statistic, (), held_out=True)
    if reason := _obstacle(fit, root, sample.dof):
        return _without_test(found, reason)
    observed, p = root.T @ root, len(loadings)
    _require_independent(fit, observed, sample.dof)
    influence, size = (
        unit_influence(sample, standardize=True),
        ResidualSize.whole(loadings, uniquenesses),
    )
    whole = sum(size(standardised(block, observed)).sum() for block in influence.matrices())
    sizes = [ResidualSize.unabsorbed(loadings, uniquenesses), _baseline_size(p)]
    left, baseline = expected_sizes(influence, sizes)
    df = p * (p - 1) / 2
    unit = _rows_behind(sample) / df
    scalings = (
        float(unit * (whole + max(whole - left, 0) * sample.dof / fit.dof)),
        float(unit * baseline),
    )
    own = float(_rows_behind(sample) * left / _dfs(fit)[0])
    return _with_test(found, fit, root, sample.dof, (df, df), scalings, own)


def _require_independent(fit: FactorModel, observed: Array, dof: float) -> None:
    from scipy.special import chdtr

    root, df = unit_columns(fit.root.values), len(observed) * (len(observed) - 1) / 2
    if len(root) == len(observed):
        distance = discrepancy(root.T @ root, observed) / (1 / dof + 1 / fit.dof)
        if distance < TOO_CLOSE * df and chdtr(df, distance) < TOO_RARE:
            raise DataError(f"{OTHER_DATA} They are too close to it to be held-out rows.")


def _with_test(
    found: FitIndices,
    fit: FactorModel,
    root: Array,
    dof: float,
    dfs: tuple[float, float],
    scalings: tuple[float, float] | None,
    own_scaling: float | None = None,
) -> FitIndices:
    """Add the test of the correlations RᵀR against the fit's, and the indices that follow.

    The indices put the excess of the statistic over its mean in the model's own degrees of freedom
    and scaling, so that those of held-out data can be read beside those of the fitted data.
    """
    solution, multiplier = fit.standardized_solution, MULTIPLIERS[found.statistic]
    (df, baseline_df), (scaling, baseline_scaling) = dfs, scalings or (1.0, 1.0)
    observed, implied, (p, k) = root.T @ root, solution.covariance(), solution.loadings.shape
    chi_square = ratio = multiplier(dof, p, k) * discrepancy(observed, implied) / scaling
    baseline = discrepancy(observed, np.eye(p)) / baseline_scaling
    if found.statistic == "residual":
        size = ResidualSize.unabsorbed(*solution[:2])((observed - implied)[None]).item()
        chi_square = max(dof * size, 0) / scaling
    # TLI compares the two models at one multiplier. CFI gives the baseline its own, as psych does.
    per_df = multiplier(dof, p, k) * baseline / baseline_df
    own_df, own_scaling = _dfs(fit)[0], own_scaling or scaling
    excess = (ratio - df) * scaling / own_scaling
    misfit, worst = max(excess, 0), multiplier(dof, p, 0) * baseline - baseline_df
    # What clusters cost the test is in its scaling, so RMSEA counts the rows that this leaves.
    worth = own_df / df / scaling * (1 if _has(fit, Kind.CLUSTERS) else own_scaling)
    return replace(
        found,
        scaling=scaling if scalings else math.nan,
        tli=(per_df - 1 - excess / own_df) / (per_df - 1),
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


def _dfs(fit: FactorModel) -> tuple[float, float]:
    """Return the degrees of freedom of the model and of the baseline."""
    p, k = fit.loadings.shape
    pairs = p * (p - 1) / 2 - _unseen_pairs(fit)
    return pairs - p * k + k * (k - 1) / 2, pairs


def _has(fit: FactorModel, kind: Kind) -> bool:
    return any(note.kind is kind for note in fit.notes)


def _unseen_pairs(fit: FactorModel) -> int:
    return sum(len(note.names) for note in fit.notes if note.kind is Kind.NEVER_TOGETHER)


def _baseline_size(p: int) -> ResidualSize:
    return ResidualSize.unabsorbed(np.zeros((p, 0)), np.ones(p))


def _rows_behind(sample: Sample) -> float:
    """Return what turns a variance into the mean of a statistic, with lavaan's divisor for rows."""
    if sample.rows is None or sample.clusters is not None:
        return sample.dof
    return (sample.dof + 1) * (sample.n_obs / (sample.n_obs - 1)) ** 2


def _obstacle(fit: FactorModel, root: Array, dof: float) -> str | None:
    estimator, p = estimator_named(fit.method), root.shape[1]
    if estimator.equal_noise:
        return f"{estimator.title} assumes equal noise, which select_rank examines"
    if len(root) < p or dof < p or bartlett_size(dof, p, fit.k) <= 0:
        return "it needs more effective rows than features"
    if _dfs(fit)[0] <= 0:
        return "the model has no degrees of freedom left"
    unit = unit_columns(root)
    if (
        _has(fit, Kind.DEPENDENT_COLUMNS)
        or np.linalg.matrix_rank(unit.T @ unit, hermitian=True) < p
    ):
        return "the covariance is singular"
    return None


def _needs_rows(fit: FactorModel, scalings: tuple[float, float] | None) -> str | None:
    if fit.estimator == "polychoric" and scalings is None:
        return "for polychoric correlations it needs the rows, as in fit.fit_indices(data)"
    return None


def _srmr(root: Array, loadings: Array, uniquenesses: Array) -> float:
    p = len(uniquenesses)
    on_diagonal = 1 - column_squares(loadings.T) - uniquenesses
    squares = residual_squares(root, loadings).sum().clip(0) / 2 + on_diagonal @ on_diagonal
    return math.sqrt(squares / (p * (p + 1) / 2))
