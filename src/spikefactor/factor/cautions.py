"""What a fit's notes say about it: Heywood cases, surplus factors, non-convergence and walks."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from spikefactor.errors import list_names
from spikefactor.factor.estimators.solution import (
    LARGEST_HEYWOOD,
    ZERO_UNIQUENESS,
    Solution,
    heywood_cases,
    zero_uniquenesses,
)
from spikefactor.factor.rotation.rotations import Rotated
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.random_matrix import noise_edge
from spikefactor.sample import Sample, table_of
from spikefactor.sample.columns.frames import MOSTLY
from spikefactor.sample.decisions.time_order import Persistence, random_walks
from spikefactor.sample.transforms import WALKS_REASON

# Notes of these kinds describe one rotation, and are replaced with it.
OF_ROTATION = (Kind.SURPLUS, Kind.ROTATION_NOT_CONVERGED)
# A factor is doubtful unless it is this many times as strong as the strongest in pure noise.
NOISE_MARGIN = 1.25
# A feature with more leverage than this makes a factor by itself.
ALONE = 0.75
# Random walks show in so many first rows and columns, by steps under half of those over this lag.
WALK_ROWS, WALK_COLUMNS, WALK_LAG = 60, 20, 12


def estimation_notes(root: Array, solution: Solution, features: Sequence[str]) -> list[Note]:
    """Name the Heywood cases, and say so if the estimator did not converge."""
    notes = []
    if not solution.converged:
        text = (
            f"The estimator did not converge in {solution.steps:,} steps. Try fewer factors, or "
            "standardize=True if the features' variances differ widely."
        )
        notes.append(Note(Kind.NOT_CONVERGED, text))
    heywood = heywood_cases(root, solution)
    if names := list(compress(features, heywood)):
        text = (
            f"Heywood case, with the uniqueness at its lower bound and under {LARGEST_HEYWOOD:.0%} "
            f"of the variance: {list_names(names)}. Too many factors, too few rows or a near copy "
            "of another feature can cause this."
        )
        notes.append(Note(Kind.HEYWOOD, text, names))
    if names := list(compress(features, zero_uniquenesses(root, solution) & ~heywood)):
        text = (
            f"The estimator's own psi2 is at its lower bound for {list_names(names)}, so the "
            'uniqueness shown is only what the model fails to fit. Compare with method="ml".'
        )
        notes.append(Note(Kind.ASSUMPTION, text, names))
    return notes


def wandering_notes(sample: Sample) -> list[Note]:
    """Say so if most features look like random walks, which a plain fit takes as they are."""
    if sample.rows is None or len(sample.rows) < WALK_ROWS:
        return []
    head = sample.rows[:WALK_ROWS, :WALK_COLUMNS]
    # Rows in no order stop here, at a cost that the smallest fit can bear.
    near, far = (np.nansum(np.abs(head[lag:] - head[:-lag]), axis=0) for lag in (1, WALK_LAG))
    if np.mean(near < far / 2) < MOSTLY or not (
        steps := random_walks(table_of(sample), Persistence())
    ):
        return []
    text = (
        f"{WALKS_REASON} They were fitted as they are. Pass "
        f'transform="{steps.name}" for the factors of their changes.'
    )
    return [Note(Kind.ASSUMPTION, text)]


def renew_notes(
    notes: Sequence[Note],
    root: Array,
    rotated: Rotated,
    uniquenesses: Array,
    dof: float,
    factors: Sequence[str],
) -> tuple[Note, ...]:
    """Return the notes, with those about an earlier rotation replaced by this one's."""
    renewed = [note for note in notes if note.kind not in OF_ROTATION]
    if surplus := list(compress(factors, _is_surplus(root, rotated, uniquenesses, dof))):
        text = (
            f"Possibly surplus: {list_names(surplus)}. Apart from its one strongest feature, such "
            "a factor explains little more than noise would. rank_posterior says how many factors "
            "the data support."
        )
        renewed.append(Note(Kind.SURPLUS, text, surplus))
    if not rotated.converged:
        text = "The rotation did not converge. The fit is unaffected. Try another rotation."
        renewed.append(Note(Kind.ROTATION_NOT_CONVERGED, text))
    return tuple(renewed)


def _is_surplus(
    root: Array, rotated: Rotated, uniquenesses: Array, dof: float
) -> NDArray[np.bool_]:
    """Count the eigenvalues of ΛᵀU⁻¹Λ that noise could reach, and mark that many weakest factors.

    Noise reaches (1 + √(p/n))² − 1, and about k/n more once k factors are taken out of U. A
    feature that makes a factor by itself is left out. The count does not depend on the rotation.
    """
    p, k = rotated.loadings.shape
    noise = np.maximum(uniquenesses, ZERO_UNIQUENESS * column_squares(root))
    white = rotated.orthogonal() / np.sqrt(noise)[:, None]
    shared = np.vecdot(white @ np.linalg.inv(white.T @ white + np.eye(k)), white) < ALONE
    edge = (noise_edge(p / dof) - 1) * (1 + k / dof)
    weak = np.linalg.eigvalsh(white[shared].T @ white[shared]) < NOISE_MARGIN * edge
    strengths = (shared / noise) @ rotated.loadings**2
    return strengths.argsort().argsort() < weak.sum()
