"""Factor models, each a plain `pm.Model`, and the distributions to build others from."""

from spikefactor.models.copula import copula
from spikefactor.models.distributions import FactorNormal, FactorStudentT
from spikefactor.models.exploratory import factor, spiked
from spikefactor.models.priors import MatrixT, Priors, horseshoe, triangular_normal
from spikefactor.models.semiparametric import semiparametric

__all__ = [
    "FactorNormal",
    "FactorStudentT",
    "MatrixT",
    "Priors",
    "copula",
    "factor",
    "horseshoe",
    "semiparametric",
    "spiked",
    "triangular_normal",
]
