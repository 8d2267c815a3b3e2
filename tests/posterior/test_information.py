"""Score tests without the whole matrix, against the whole matrix."""

import numpy as np
import pytest

from spikefactor.posterior.confirmatory.information import Information, summed


@pytest.mark.parametrize("seed", range(5))
def test_freeing_in_turn_gives_the_schur_complement_of_the_summed_matrix(seed):
    rng, size = np.random.default_rng(seed), 12
    places = [np.r_[0:4, 4:8], np.r_[0:4, 8:12]]
    matrix, score, parts = np.zeros((size, size)), np.zeros(size), []
    for own in places:
        root, slope = rng.standard_normal((20, 8)), rng.standard_normal(8)
        share = root.T @ root
        matrix[np.ix_(own, own)] += share
        score[own] += slope
        part = Information(slope, share.diagonal(), lambda at, share=share: share[:, at])
        parts.append(part.given(np.array([4])))
    left = summed(parts, places, size).given(np.array([0, 1]), np.array([2.0, 0]), np.ones(2))

    rest = np.array([2, 3, 5, 6, 7, 9, 10, 11])
    matrix[0, 0] += 2
    score[:2] += 1
    expected = np.linalg.inv(np.linalg.inv(matrix)[np.ix_(rest, rest)])
    np.testing.assert_allclose(left.columns(rest)[rest], expected, atol=1e-10)
    np.testing.assert_allclose(left.diagonal[rest], expected.diagonal())
    np.testing.assert_allclose(left.score[rest], expected @ np.linalg.solve(matrix, score)[rest])
