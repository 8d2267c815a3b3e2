"""Whether correlations are worth factoring: the Kaiser–Meyer–Olkin index and Bartlett's test."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor.fit import FactorFit
from spikefactor.factor.inference.fit_indices import discrepancy, p_value_text
from spikefactor.factor.inference.scalings import bartlett_size
from spikefactor.factor.labels import labelled
from spikefactor.factor.scores.answers import answers_of
from spikefactor.notes import Kind, Note
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.results import Result, Section
from spikefactor.sample import Data, Sample, as_sample, matrix_of, root_of
from spikefactor.suitability import require

# Kaiser (1974) calls an adequacy below this unacceptable.
ADEQUATE = 0.5
RECORDED = Note(Kind.ESTIMATOR, "Both checks are of the Pearson correlations of the answers.")


@dataclass(frozen=True, eq=False, repr=False)
class Factorability(Result):
    """The usual checks before a factor analysis.

    Attributes
    ----------
    kmo, adequacy
        Σr² / (Σr² + Σq²) over all pairs, and over each feature's pairs. q is a pair's partial
        correlation given all other features.
    chi_square, df, p_value
        Bartlett's test that the features are uncorrelated.
    """

    kmo: float
    adequacy: xr.DataArray
    chi_square: float
    df: int
    p_value: float
    notes: tuple[Note, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return each feature's measure of sampling adequacy."""
        return self.adequacy.to_dataframe()

    def summary(self) -> str:
        """Return both checks as a paper reports them."""
        low = self.adequacy["feature"].values[self.adequacy.values < ADEQUATE]
        below = f" Below {ADEQUATE}: {list_names(low)}." if len(low) else ""
        return (
            f"KMO {self.kmo:.3f}, and {self.adequacy.values.min():.3f} to "
            f"{self.adequacy.values.max():.3f} for single features.{below} Bartlett's test: "
            f"chi-square {self.chi_square:,.2f} on {self.df:,} df, {p_value_text(self.p_value)}."
        )

    def sections(self) -> list[Section]:
        """Return the printout."""
        return [self.summary(), *self.notes]


def factorability(data: Data | FactorFit) -> Factorability:
    """Return the Kaiser–Meyer–Olkin index, overall and by feature, and Bartlett's test.

    A fit stands for the data that it was fitted to. Both checks rest on the inverse of a Pearson
    matrix, so ordinal items enter as they were recorded, and not by polychoric correlations.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> round(factorability(holzinger_swineford()).kmo, 2)
    0.9
    """
    from scipy.special import chdtrc

    sample = _pearson(data if isinstance(data, FactorFit) else as_sample(data))
    require("kmo", sample)
    correlation, p = matrix_of(sample, standardize=True), sample.n_features
    if np.linalg.matrix_rank(correlation, hermitian=True) < p:
        raise DataError(
            "The correlations are singular, so they have no partial correlations. "
            "Leave out one of the features that the others determine."
        )
    precision, off = np.linalg.inv(correlation), 1 - np.eye(p)
    partial = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
    # With no correlation at all the ratio is its limit, a half.
    plain, partial = (
        (off * each).sum(axis=0) + np.finfo(float).tiny for each in (correlation**2, partial)
    )
    adequacy = labelled(
        {"adequacy": (("feature",), plain / (plain + partial))}, sample.features, ()
    )
    chi_square = max(bartlett_size(sample.dof, p, 0), 0) * discrepancy(correlation, np.eye(p))
    df = p * (p - 1) // 2
    return Factorability(
        float(plain.sum() / (plain + partial).sum()),
        adequacy["adequacy"],
        chi_square,
        df,
        float(chdtrc(df, chi_square)),
        sample.notes,
    )


def _pearson(data: Sample | FactorFit) -> Sample:
    """Return the sample's or the fit's covariance, or for latent variables that of the answers."""
    if isinstance(data, Sample) and data.estimator != "polychoric":
        return data
    if isinstance(data, Sample):
        root, answers = root_of(data, standardize=False), answers_of(data)
    else:
        root, answers = data.root.values, data.answers
    n_obs, notes = data.dof + 1, []
    if answers and answers.score_root is not None:
        # Only the latent correlations lose information to the items' few categories.
        root, n_obs = answers.root, n_obs / float(column_squares(answers.score_root).mean()) ** 2
        notes.append(RECORDED)
    mean, n_obs = np.zeros(len(data.features)), min(round(n_obs), data.n_obs)
    sample = Sample.from_root(root, mean=mean, features=data.features, n_obs=n_obs)
    return replace(sample, notes=tuple(notes))
