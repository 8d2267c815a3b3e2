import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from spikefactor import DataError, Sample, fit_factors, rotate
from spikefactor.datasets import simple_structure
from spikefactor.factor import ROTATIONS
from spikefactor.factor.rotation import criteria, optimizer
from spikefactor.factor.rotation.alignment import align, congruence
from spikefactor.factor.rotation.rotations import newton_step, rotate_loadings

BLIND = [name for name in ROTATIONS if name != "target"]


def turned(loadings, rng):
    k = loadings.shape[-1]
    return loadings @ np.linalg.qr(rng.standard_normal((*loadings.shape[:-2], k, k))).Q


@pytest.mark.parametrize("rotation", [*ROTATIONS, None])
def test_a_rotation_changes_no_implied_quantity(simulate, rotation):
    fit = fit_factors(simulate(400, 12, 3), 3)
    options = {"target": simple_structure(12, 3)} if rotation == "target" else {}
    other = rotate(fit, rotation, **options)
    assert_allclose(other.implied_covariance, fit.implied_covariance, atol=1e-12)
    assert_allclose(other.fit_indices().to_pandas(), fit.fit_indices().to_pandas(), atol=1e-8)
    assert other.variance_explained["variance"].sum() == pytest.approx(
        float(fit.communalities.sum())
    )
    assert_allclose(rotate(other).loadings, fit.loadings, atol=1e-6)


@pytest.mark.parametrize("rotation", ["varimax", "quartimax", "bifactor", None])
def test_orthogonal_factors_are_uncorrelated_and_their_scores_are_not(mdfa_fit, rotation):
    fit = rotate(mdfa_fit, rotation)
    assert np.array_equal(fit.factor_correlation, np.eye(4))
    assert fit.score_correlation.name == "score_correlation"
    assert not np.allclose(fit.score_correlation, np.eye(4), atol=1e-3)


@pytest.mark.parametrize("rotation", [*BLIND, None])
@pytest.mark.parametrize("k", [1, 2, 4])
def test_one_rule_for_sign_and_order(pupils, rotation, k):
    fit = fit_factors(pupils, k, method="ml", rotation=rotation)
    variance = fit.variance_explained["variance"].to_numpy()
    assert (fit.loadings.sum("feature") > 0).all()
    assert (np.diff(variance[rotation == "bifactor" :]) <= 0).all()
    assert k > 1 or (fit.loadings > 0).all()


@pytest.mark.parametrize("rotation", BLIND)
def test_a_stack_gives_what_its_members_give(mdfa_fit, rotation):
    rng = np.random.default_rng(0)
    centre = rotate(mdfa_fit, rotation).rotated
    stack = turned(centre.orthogonal() + 0.003 * rng.standard_normal((2, 2, 24, 4)), rng)
    together, near = rotate_loadings(stack, rotation), rotate_loadings(stack, rotation, near=centre)
    assert together.converged.all()
    assert_allclose(
        together.loadings[1, 0], rotate_loadings(stack[1, 0], rotation).loadings, atol=1e-6
    )
    assert_allclose(
        near.loadings,
        align(together.loadings, centre.loadings).columns(together.loadings),
        atol=1e-5,
    )
    assert_allclose(near.orthogonal() @ near.orthogonal().mT, stack @ stack.mT, atol=1e-12)


@pytest.mark.parametrize("rotation", ["oblimin", "varimax", "bifactor"])
def test_fourth_moments_stand_in_for_the_rows(mdfa_fit, rotation, monkeypatch):
    from_rows = rotate(mdfa_fit, rotation)
    monkeypatch.setattr(criteria, "MOMENT_RATIO", 0)
    monkeypatch.setattr(criteria, "ROWS_AT_ONCE", 10)
    assert_allclose(rotate(mdfa_fit, rotation).loadings, from_rows.loadings, atol=1e-6)


@pytest.mark.parametrize("rotation", ["oblimin", "varimax", "geomin"])
def test_lbfgs_reaches_the_same_optimum(mdfa_fit, rotation, monkeypatch):
    expected = rotate(mdfa_fit, rotation)
    monkeypatch.setattr(optimizer, "PLAIN_STEPS", 1)
    fit = rotate(mdfa_fit, rotation)
    assert fit.notes == ()
    assert_allclose(fit.loadings, expected.loadings, atol=1e-5)


def test_restarts_leave_a_stationary_start():
    # The principal axes of two equal, correlated clusters are the criterion's worst point.
    loadings = np.column_stack([np.full(8, 0.6), np.repeat([0.3, -0.3], 4)])
    assert_allclose(np.abs(rotate_loadings(loadings, "oblimin").loadings).min(axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("rotation", BLIND)
@pytest.mark.parametrize("method", ["mdfa", "ml"])
def test_surplus_factors_are_named_with_no_alarm_about_rotation(simulate, rotation, method):
    fit = fit_factors(simulate(500, 60, 2), 5, method=method, rotation=rotation)
    assert any(note.startswith("Possibly surplus: ") and "F5" in note for note in fit.notes)
    assert not any("rotation" in note or "F1" in note for note in fit.notes)


@pytest.mark.parametrize("method", ["mdfa", "ml"])
@pytest.mark.parametrize("rotation", ["oblimin", None])
def test_the_surplus_is_counted_where_it_takes_single_features(simulate, method, rotation):
    fit = fit_factors(simulate(300, 12, 2), 5, method=method, rotation=rotation)
    (note,) = (note for note in fit.notes if note.startswith("Possibly surplus"))
    assert sum(name in note for name in fit.factors) == 3


def test_an_empty_factor_stays_empty():
    pattern = simple_structure(8, 2)
    sample = Sample.from_covariance(pattern @ pattern.T + np.eye(8), n_obs=100)
    fit = fit_factors(sample, 3, method="ppca")
    assert_allclose(fit.loadings[:, 2], 0, atol=1e-6)
    assert_allclose(fit.factor_correlation, np.eye(3), atol=1e-6)
    assert fit.notes[0].startswith("Possibly surplus: F3.")


def test_a_labelled_target_is_matched_by_feature_and_keeps_its_order(mdfa_fit):
    target = -mdfa_fit.loadings.isel(feature=slice(None, 2, -1), factor=[2, 0, 3, 1])
    fit = rotate(mdfa_fit, "target", target=target)
    assert_allclose(fit.loadings, -mdfa_fit.loadings[:, [2, 0, 3, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("rotation", "options", "cause"),
    [
        ("spin", {}, "Unknown rotation"),
        ("varimax", {"power": 3}, "not an option"),
        (None, {"normalize": True}, "not an option"),
        ("promax", {"power": 1}, "above 1"),
        ("oblimin", {"gamma": 1}, "collapse"),
        ("geomin", {"restarts": -1}, "whole number"),
        ("target", {}, "needs target="),
        ("target", {"target": np.full((24, 4), np.nan)}, "too few"),
    ],
)
def test_bad_options_are_refused(mdfa_fit, rotation, options, cause):
    with pytest.raises(DataError, match=cause):
        rotate(mdfa_fit, rotation, **options)


@given(st.integers(0, 10**6))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_alignment_is_the_best_signed_permutation(seed):
    rng = np.random.default_rng(seed)
    stack, reference = rng.standard_normal((3, 6, 3)), rng.standard_normal((6, 3))
    for aligned, loadings in zip(align(stack, reference).columns(stack), stack, strict=True):
        best = min(
            np.linalg.norm(loadings[:, order] * signs - reference)
            for order in itertools.permutations(range(3))
            for signs in itertools.product([-1, 1], repeat=3)
        )
        assert np.linalg.norm(aligned - reference) == pytest.approx(best)
        assert (congruence(aligned, reference) >= 0).all()


@pytest.mark.parametrize("rotation", BLIND)
def test_one_newton_step_follows_a_slight_change_as_a_search_does(simulate, rotation):
    loadings, rule = fit_factors(simulate(400, 12, 3), 3).solution.loadings, ROTATIONS[rotation]
    near, rng = rotate_loadings(loadings, rule), np.random.default_rng(0)
    stack = turned(loadings + 1e-4 * rng.standard_normal((5, 12, 3)), rng)
    searched = rotate_loadings(stack, rule, near=near)
    stepped = rotate_loadings(stack, rule, near=near, step=newton_step(near, rule))
    assert np.abs(searched.loadings - near.loadings).max() > 1e-4
    assert_allclose(stepped.loadings, searched.loadings, atol=3e-6)
    assert_allclose(stepped.factor_correlation, searched.factor_correlation, atol=3e-6)
