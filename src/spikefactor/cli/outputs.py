"""The files that a command was asked to write."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import spikefactor as sf
from spikefactor.cli.inputs import given
from spikefactor.errors import DataError, look_up
from spikefactor.sample import Sample

if TYPE_CHECKING:
    from spikefactor.factor import FactorFit, Scales

TABLE_FILES = ("tables", "scores", "residuals", "errors")


def check_outputs(options: Namespace) -> None:
    """Refuse a file that cannot be written, or that would replace another, before any work."""
    paths = given(options, *(name for name in ("save", "report", *TABLE_FILES) if name in options))
    if not paths:
        return
    from spikefactor.report.export import writer_for
    from spikefactor.storage.atomic import writable

    flags = vars(options)
    inputs = filter(None, [options.file, flags.get("covariates_file"), *(flags.get("key") or ())])
    taken = {Path(each).expanduser().resolve(): "the input" for each in inputs}
    for name, path in paths.items():
        if (target := writable(path)) in taken:
            raise DataError(f"--{name} would overwrite {path}, {taken[target]}. Name another file.")
        taken[target] = f"which --{name} writes"
        if name in TABLE_FILES:
            writer_for(path)


def check_scores(options: Namespace, sample: Sample) -> None:
    """Refuse scores that cannot be had, before any work."""
    from spikefactor.factor.scores.score_weights import WEIGHTS
    from spikefactor.suitability import obstacle

    if (method := getattr(options, "score_method", None)) is not None:
        look_up(WEIGHTS, method, "kind of scores")
    asked = [f"--{name}" for name in ("scores", "residuals") if getattr(options, name, None)]
    if asked and (reason := obstacle("scores", sample)):
        raise DataError(f"--{reason}. Leave out {' and '.join(asked)}.")


def write_saved(result: Any, options: Namespace) -> None:
    """Save the whole result."""
    if options.save:
        sf.save(result, options.save)
        announce(options.save)


def write_documents(result: Any, options: Namespace, scales: "Scales | None" = None) -> None:
    """Write the result's report and its tables."""
    if options.report:
        sf.write_report(result, options.report, scales=scales)
        announce(options.report)
    if options.tables:
        write_table(result, options.tables)


def write_rows(
    fit: "FactorFit", sample: Sample, options: Namespace, fitted: Sample | None = None
) -> None:
    """Write the rows' scores and residuals, also of those that the `fitted` sample left out."""
    from spikefactor.factor import factor_residuals, factor_scores

    method = {"method": options.score_method} if options.score_method else {}
    for path, compute in ((options.scores, factor_scores), (options.residuals, factor_residuals)):
        if path:
            write_by_row(compute(fit, sample, sample=fitted, **method), sample, path)


def write_by_row(values: Any, sample: Sample, path: str) -> None:
    """Write a row for each observation, under the user's own id, so that it joins their table."""
    assert sample.index is not None
    names = [name or "row" for name in sample.index.names]
    write_table(values.to_pandas().rename_axis(index=names), path)


def write_table(content: Any, path: str) -> None:
    """Write tables in the format that the path's ending names."""
    from spikefactor.report import write_tables

    write_tables(content, path)
    announce(path)


def announce(path: str) -> None:
    """Say that a file was written."""
    print(f"Wrote {path}", file=sys.stderr)
