"""Estimates against R, on four of the embedded tests with a fifth of the cells removed.

x <- read.csv("holzinger_swineford.csv", row.names = 1)[, c(1, 5, 6, 10)]
full <- x
x[(row(x) * 7 + col(x) * 3) %% 5 == 0] <- NA
cut <- function(columns) data.frame(lapply(columns, findInterval, c(2.5, 4, 5)))
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spikefactor import Sample
from spikefactor.datasets.embedded import holzinger_swineford
from spikefactor.sample import matrix_of

CUTS = [2.5, 4, 5]
FULL = holzinger_swineford().to_numpy()[:, [0, 4, 5, 9]]
GAPS = (np.arange(1, 302)[:, None] * 7 + np.arange(1, 5) * 3) % 5 == 0


def gapped(values):
    return np.where(GAPS, np.nan, values)


def below(sample):
    return matrix_of(sample, standardize=True)[np.tril_indices(4, -1)]


def test_covariance_with_gaps_matches_lavaan():
    # lavaan::lavCor(x, missing = "ml", output = "cov") * 301 / 300
    expected = [0.970982, 0.324221, 1.278946, 0.415491, 0.806912, 1.254907]
    expected += [0.114495, 0.258041, 0.243335, 1.149839]
    sample = Sample.from_rows(gapped(FULL))
    assert sample.n_obs == 301
    assert_allclose(sample.covariance.values[np.tril_indices(4)], expected, atol=1e-5)


def test_pairwise_correlations_match_r():
    # stats::cor(x, use = "pairwise")
    expected = [0.312006, 0.389317, 0.618364, 0.111191, 0.168881, 0.214605]
    assert_allclose(below(Sample.from_rows(gapped(FULL), gaps="pairwise")), expected, atol=1e-6)


def test_polychoric_correlations_match_psych():
    # psych::polychoric(cut(x), correct = 0, global = FALSE)$rho
    expected = [0.320951, 0.391848, 0.587916, 0.077391, 0.154256, 0.239216]
    sample = Sample.from_rows(gapped(np.digitize(FULL, CUTS)), estimator="polychoric")
    assert_allclose(below(sample), expected, atol=1e-4)


def test_binary_items_get_psychs_tetrachoric_correlations_by_default():
    # psych::tetrachoric((x >= 3.5) * 1, correct = 0, global = FALSE)$rho
    expected = [0.346540, 0.392287, 0.565325, 0.194406, 0.263037, 0.155033]
    sample = Sample.from_rows(gapped(FULL >= 3.5))
    assert sample.estimator == "polychoric"
    assert "tetrachoric" in sample.notes[0]
    assert_allclose(below(sample), expected, atol=1e-4)


def test_mixed_correlations_are_near_lavaans():
    # lavaan::lavCor(cbind(cut(full[1:2]), full[3:4]), ordered = names(full)[1:2])
    expected = [0.301914, 0.388367, 0.654345, 0.034700, 0.159822, 0.173828]
    rows = np.column_stack([np.digitize(FULL[:, :2], CUTS), FULL[:, 2:]])
    sample = Sample.from_rows(rows, estimator="polychoric")
    # lavaan's polyserial is a likelihood estimate, and this one a moment estimate.
    assert_allclose(below(sample), expected, atol=0.015)
    assert sample.covariance.values.diagonal() == pytest.approx(
        [1, 1, *FULL[:, 2:].var(axis=0, ddof=1)]
    )
