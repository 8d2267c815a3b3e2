"""What each command does. Each imports only the layers that it uses."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import spikefactor as sf
from spikefactor.arguments import proportion
from spikefactor.cli import outputs, summary
from spikefactor.cli.inputs import given, read_key, read_sample, reading_keywords
from spikefactor.errors import DataError
from spikefactor.notes import Kind, notes_in_attrs
from spikefactor.reading import read_grouped
from spikefactor.results import MOST_ROWS_SHOWN, Result, Section, as_text
from spikefactor.sample import Sample

# More metrics than this would not fit across a terminal.
MOST_METRICS_SHOWN = 6


class Outcome(NamedTuple):
    """What belongs on standard output, and the calls that write the files asked for."""

    text: str
    writes: list[Callable[[], None]]


class Keyed(NamedTuple):
    """What `--key` adds to a fit: the scales, and each one's congruence with its factor."""

    scales: "sf.Scales"
    congruence: dict[str, float]

    @classmethod
    def of(cls, scales: "sf.Scales", fit: "sf.FactorFit", key: dict[str, Any]) -> Self:
        """Match the factors to the scales."""
        return cls(scales, fit.align_to(key).congruence(key).to_series().dropna().to_dict())

    def sections(self) -> list[Section]:
        """Return the congruences, the scales' reliability, and any doubt about the key."""
        listed = ", ".join(f"{name} {value:.2f}" for name, value in self.congruence.items())
        return [
            f"Each scale's congruence with its factor: {listed}.",
            *self.scales.sections()[:2],
            *(note for note in self.scales.notes if note.kind is Kind.ASSUMPTION),
        ]


def run(options: Namespace) -> None:
    """Run the command, write its files, and print its result even if a file cannot be written."""
    if options.command != "confirm" and getattr(options, "groups", None):
        raise DataError(
            "Groups are compared on a key's factors. Run: spikefactor confirm FILE --key SCALES "
            f"--groups {options.groups}. To remove their means instead, use --covariates."
        )
    outputs.check_outputs(options)
    if getattr(options, "key", None):
        options.key = read_key(options.key)
    stdout = sys.stdout
    with redirect_stdout(sys.stderr), _level(getattr(options, "ci_prob", None)):
        text, writes = COMMANDS[options.command](options)
        try:
            for write in writes:
                write()
        finally:
            print(text, file=stdout, flush=True)


def _level(ci_prob: float | None) -> AbstractContextManager[object]:
    """Set ArviZ's level, which every interval in a table, a figure or the report follows."""
    if ci_prob is None:
        return nullcontext()
    from arviz_base import rc_context

    return rc_context({"stats.ci_prob": proportion("ci_prob", ci_prob)})


def _analyze(options: Namespace) -> Outcome:
    sample = read_sample(options)
    outputs.check_scores(options, sample)
    scales = sf.scales(sample.prepared(), options.key) if options.key else None
    keywords = _factor_keywords(options) | given(options, "sampling_seconds")
    analysis = sf.analyze(sample, options.k, **keywords)
    rows = partial(outputs.write_rows, analysis.fit, sample, options, analysis.sample)
    keyed = Keyed.of(scales, analysis.fit, options.key) if scales else None
    return _finish(analysis, summary.of_analysis, sample, options, rows, keyed=keyed)


def _scales(options: Namespace) -> Outcome:
    sample = read_sample(options)
    outputs.check_scores(options, sample)
    scales = sf.scales(sample, options.key)
    scores = partial(outputs.write_by_row, scales.scores, sample, options.scores)
    return _finish(scales, summary.of_scales, sample, options, *[scores] * bool(options.scores))


def _rank(options: Namespace) -> Outcome:
    is_rule = options.method not in (None, "posterior")
    if options.max_k is not None and not is_rule:
        raise DataError("--max-k limits one rule. Name it with --method, or leave --max-k out.")
    if options.prior is not None and (is_rule or options.compare):
        raise DataError("--prior is the posterior's alone. Leave out --method and --compare.")
    sample = read_sample(options)
    if is_rule:
        selection = sf.select_rank(sample, options.method, max_k=options.max_k, **_seed(options))
        return _finish(selection, summary.fields_of, sample, options)
    if options.compare:
        selectors = sf.compare_selectors(sample, **_seed(options))
        return _finish(selectors, summary.of_selectors, sample, options)
    rank = sf.rank_posterior(sample, equal_noise=options.equal_noise, prior=options.prior)
    return _finish(rank, summary.of_rank, sample, options)


def _fit(options: Namespace) -> Outcome:
    key, keywords = options.key, _factor_keywords(options) | given(options, "method")
    if options.k is None and not key:
        raise DataError("Give the number of factors with -k, or the scales with --key.")
    if key and options.rotation in (None, "target"):
        keywords |= {"rotation": "target", "target": key}
    sample = read_sample(options)
    outputs.check_scores(options, sample)
    fit = sf.fit_factors(sample, len(key) if options.k is None else options.k, **keywords)
    writes = (partial(each, fit, sample, options) for each in (outputs.write_rows, _write_errors))
    keyed = Keyed.of(sf.scales(sample, key), fit, key) if key else None
    return _finish(fit, summary.of_fit, sample, options, *writes, keyed=keyed)


def _confirm(options: Namespace) -> Outcome:
    keywords = given(options, "cross_loadings", "tolerance", "standardize")
    sampling = given(options, "draws") | _seed(options)
    if options.groups is None:
        sample, groups = read_sample(options), None
    else:
        sample, groups = read_grouped(options.file, options.groups, **reading_keywords(options))
    if groups is not None and options.invariance is None:
        levels = sf.compare_invariance(sample, options.key, groups, **keywords, **sampling)
        return _finish(levels, summary.of_invariance, sample, options)
    model = sf.models.factor(
        sample, pattern=options.key, groups=groups, invariance=options.invariance, **keywords
    )
    fit = sf.confirmatory_fit(sf.sample_posterior(model, **sampling))
    return _finish(fit, summary.of_confirmatory, sample, options)


def _write_errors(fit: "sf.FactorFit", sample: Sample, options: Namespace) -> None:
    if options.errors:
        from spikefactor.report.result_tables import error_table

        errors = sf.standard_errors(fit, sample, **_seed(options))
        table = error_table(errors, fit)
        outputs.write_table(table, options.errors)
        print(
            table.caption, *(each for each in notes_in_attrs(errors.attrs) if each not in fit.notes)
        )


def _study(options: Namespace) -> Outcome:
    keywords = given(options, "replicates", "workers", "client")
    study = sf.studies.run_file(options.file, output=options.save, **keywords)
    output = options.save or str(Path(options.file).with_suffix(".nc"))
    outputs.announce(output)
    writes: list[Callable[[], None]] = [partial(outputs.write_documents, study, options)]
    if options.json:
        rows = sf.studies.summary(study, errors=True).reset_index().to_dict("records")
        # A study has no one data set, so the keys that every command gives are null.
        head = dict.fromkeys(("n_obs", "features", "k")) | study.attrs
        return Outcome(summary.as_json(head | {"output": output, "results": rows}), writes)
    table = sf.studies.summary(study)
    title = f"Replicates of each scenario: {study.sizes['replicate']:,}."
    if len(table) > MOST_ROWS_SHOWN:
        title += " Each method is averaged over the scenarios in which it ran."
        totals = {"failures": table["failures"].groupby("method").sum()}
        table = table.groupby("method", sort=False).mean().assign(**totals)
    shown = [*table.columns.drop("failures")[:MOST_METRICS_SHOWN], "failures"]
    return Outcome(f"{title}\n{as_text(table[shown])}", writes)


def _finish(
    result: Result,
    summarise: Callable[[Any], summary.Summary],
    sample: Sample,
    options: Namespace,
    *more_writes: Callable[[], None],
    keyed: Keyed | None = None,
) -> Outcome:
    save = partial(outputs.write_saved, result, options)
    documents = partial(outputs.write_documents, result, options, keyed.scales if keyed else None)
    if options.json:
        fields = {"n_obs": sample.n_obs, "features": sample.features} | summarise(result)
        if keyed:
            fields |= {"scales": summary.of_scales(keyed.scales), "congruence": keyed.congruence}
        text = summary.as_json(fields)
    else:
        text = "\n".join([repr(result), *map(as_text, keyed.sections() if keyed else ())])
    return Outcome(text, [save, documents, *more_writes])


def _seed(options: Namespace) -> dict[str, Any]:
    return {} if options.seed is None else {"random_seed": options.seed}


def _factor_keywords(options: Namespace) -> dict[str, Any]:
    unrotated = {"rotation": None} if options.rotation in ("none", "None") else {}
    return given(options, "rotation", "standardize") | unrotated | _seed(options)


COMMANDS = {
    "analyze": _analyze,
    "rank": _rank,
    "fit": _fit,
    "scales": _scales,
    "confirm": _confirm,
    "study": _study,
}
