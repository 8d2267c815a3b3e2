import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import spikefactor as sf
from spikefactor.sample.preprocessing import preprocessing_of

LOADINGS = np.repeat([[0.8, 0.0], [0.0, 0.7]], 5, axis=0)
NOISE = 1 - (LOADINGS**2).sum(axis=1)
NAMES = [f"x{j}" for j in range(10)]


def normal_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    values = (
        rng.standard_normal((count, 2)) @ LOADINGS.T + rng.standard_normal((count, 10)) * NOISE**0.5
    )
    return pd.DataFrame(values, columns=NAMES)


def known_posterior(sample, *, copula=False, df=None):
    """Return a posterior that has one value, on the standardised scale."""
    arrays = {"loadings": (("feature", "factor"), LOADINGS), "uniquenesses": ("feature", NOISE)}
    draws = xr.Dataset(
        arrays | ({"df": df} if df else {}), {"feature": NAMES, "factor": ["a", "b"]}
    )
    reading = preprocessing_of(sample, standardize=True, copula=copula)
    groups = {"posterior": draws.expand_dims(chain=1, draw=1), "preprocessing": reading}
    return xr.DataTree.from_dict(groups)


def coverage(result, new, **options):
    hidden = np.random.default_rng(1).random(new.shape) < 0.2
    found = sf.predict(result, new.mask(hidden), ci_prob=0.9, **options)
    np.testing.assert_array_equal(found["rows"].values[~hidden], new.values[~hidden])
    assert ((found["rows_lower"] <= found["rows"]) & (found["rows"] <= found["rows_upper"])).all()
    return (
        ((found["rows_lower"].values <= new) & (new <= found["rows_upper"].values))
        .values[hidden]
        .mean()
    )


@pytest.mark.parametrize("df", [None, 5.0])
def test_one_row_gets_the_conditional_law_of_the_whole_covariance(df):
    rows = 100 + normal_rows(200) * np.arange(1, 11)
    row = rows.iloc[0].mask(rows.columns == "x0")
    found = sf.predict(
        known_posterior(sf.Sample.from_rows(rows), df=df), row, ci_prob=0.9
    ).squeeze()
    covariance = (LOADINGS @ LOADINGS.T + np.diag(NOISE)) * np.outer(rows.std(), rows.std()) * 1.005
    errors, rest = (row - rows.mean()).values[1:], covariance[1:, 1:]
    slopes = np.linalg.solve(rest, covariance[0, 1:])
    mean, variance = (
        rows["x0"].mean() + slopes @ errors,
        covariance[0, 0] - slopes @ covariance[0, 1:],
    )
    law, others = stats.norm(mean, variance**0.5), stats.multivariate_normal(cov=rest)
    if df:
        scatter = variance * (df - 2 + errors @ np.linalg.solve(rest, errors)) / (df + 9)
        law, others = (
            stats.t(df + 9, mean, scatter**0.5),
            stats.multivariate_t(shape=rest * 0.6, df=df),
        )
    cell = [float(found[name][0]) for name in ("rows_lower", "rows", "rows_upper")]
    assert cell == pytest.approx(law.ppf([0.05, 0.5, 0.95]))
    assert float(found["log_density"]) == pytest.approx(others.logpdf(errors))


def test_a_posterior_covers_cells_and_scores_and_survives_saving(tmp_path):
    rows = 50 + 10 * normal_rows(1100)
    model = sf.models.factor(sf.Sample.from_rows(rows[:100], reverse="x1"), 2)
    posterior = sf.sample_posterior(model, draws=100, tune=100, chains=2)
    assert 0.86 < coverage(posterior, rows[100:]) < 0.94
    found = sf.predict(posterior, rows[100:], ci_prob=0.9)
    first = int(np.abs(posterior["posterior"]["loadings"][0, 0, 0].values).argmax())
    truth = np.random.default_rng(0).standard_normal((1100, 2))[100:, 0]
    inside = (found["scores_lower"][:, first] < truth) & (truth < found["scores_upper"][:, first])
    assert 0.85 < inside.mean() < 0.95
    sf.save(posterior, tmp_path / "posterior.nc")
    assert sf.predict(sf.load(tmp_path / "posterior.nc"), rows[100:], ci_prob=0.9).identical(found)
    sf.write_report(found, tmp_path / "prediction.html")


def test_an_analysis_averages_over_k_and_scores_as_its_fit():
    tests = sf.datasets.holzinger_swineford()
    sample = sf.Sample.from_rows(tests[::2], estimator="pearson")
    analysis = sf.analyze(sample, sampling_seconds=0)
    assert len(analysis.rank.credible_set(0.95)) > 1
    assert 0.86 < coverage(analysis, tests[1::2]) < 0.94
    found = sf.predict(analysis, tests[1::2])
    np.testing.assert_allclose(
        found["scores"], sf.factor_scores(analysis.fit, tests[1::2]), atol=0.4
    )
    # The k that was asked for changes the scores, but not what is averaged.
    forced = sf.predict(sf.analyze(sample, 1, sampling_seconds=0), tests[1::2])
    assert forced.sizes["factor"] == 1
    assert abs(float((forced["log_density"] - found["log_density"]).mean())) < 0.1


def test_ordinal_answers_have_probabilities_that_add_up():
    rows = normal_rows(3000).apply(np.digitize, bins=[-1.5, -1, -0.4, 0.3, 1]) + 1.0
    posterior = known_posterior(sf.Sample.from_rows(rows[:2000], estimator="polychoric"))
    assert 0.86 < coverage(posterior, rows[2000:]) < 0.94
    variants = pd.concat([rows[:1]] * 7, ignore_index=True).assign(x9=[*range(1, 7), np.nan])
    found = sf.predict(posterior, variants)
    chances = np.exp(found["log_density"][:6] - found["log_density"][6]).values
    assert chances.sum() == pytest.approx(1)
    assert float(found["rows"][6, 9]) == pytest.approx(chances @ np.arange(1, 7))


def test_a_copula_keeps_skewed_features_in_their_units():
    rows = np.exp(normal_rows(2000))
    posterior = known_posterior(sf.Sample.from_rows(rows[:1000]), copula=True)
    assert 0.87 < coverage(posterior, rows[1000:]) < 0.93
    law = stats.multivariate_normal(cov=LOADINGS @ LOADINGS.T + np.diag(NOISE))
    exact = law.logpdf(np.log(rows[1000:])) - np.log(rows[1000:]).sum(axis=1)
    assert abs(np.median(sf.predict(posterior, rows[1000:])["log_density"] - exact)) < 0.5


def test_prices_are_filled_as_prices():
    prices = 100 * np.exp(normal_rows(1200).cumsum() / 100)
    posterior = known_posterior(sf.Sample.from_rows(prices[:600], transform="returns"))
    assert 0.86 < coverage(posterior, prices[600:]) < 0.94
    with pytest.raises(sf.DataError, match="the row before"):
        sf.predict(posterior, prices.iloc[-1])


def test_covariates_and_codes_are_read_as_they_were():
    rows, site = normal_rows(1000), np.tile(["north", "south"], 500)
    rows = rows.add(5.0 * (site == "south"), axis=0)
    table = rows.assign(site=site)
    posterior = known_posterior(sf.Sample.from_rows(table[:500], covariates="site", missing=[-99]))
    assert 0.86 < coverage(posterior, rows[500:], covariates=site[500:]) < 0.94
    coded = sf.predict(posterior, table.iloc[501].to_dict() | {"x0": -99})
    assert abs(float(coded["rows"][0, 0]) - rows.iloc[501, 0]) < 2


def test_a_row_without_a_group_is_averaged_over_the_groups():
    rows, groups = normal_rows(400), np.repeat(["low", "high"], [300, 100])
    rows += np.outer(groups == "high", 2 * LOADINGS[:, 0])
    model = sf.models.factor(rows, pattern={"a": "x0:x4", "b": "x5:x9"}, groups=groups)
    posterior = sf.sample_posterior(model, draws=100, tune=100)
    each = [
        sf.predict(posterior, rows[-5:], groups=name)["log_density"] for name in ("low", "high")
    ]
    found = sf.predict(posterior, rows[-5:])
    joint = np.exp(each).T * [0.75, 0.25]
    np.testing.assert_allclose(np.exp(found["log_density"]), joint.sum(axis=1))
    np.testing.assert_allclose(found["group_probability"], joint / joint.sum(axis=1, keepdims=True))
    with pytest.raises(sf.DataError, match="no group middle"):
        sf.predict(posterior, rows, groups="middle")


def test_bad_input_is_refused():
    rows = normal_rows(50)
    posterior = known_posterior(sf.Sample.from_rows(rows))
    for result, new, message in [
        (posterior, rows.drop(columns="x3"), "lack the columns x3"),
        (posterior, rows[:0], "no rows"),
        (rows, posterior, "and then the rows"),
        (posterior.drop_nodes("preprocessing"), rows, "data="),
    ]:
        with pytest.raises(sf.DataError, match=message):
            sf.predict(result, new)


def test_a_model_of_a_matrix_takes_only_centred_rows():
    rows = sf.datasets.holzinger_swineford().iloc[:, 4:9] + 50
    matrix = sf.Sample.from_covariance(rows.cov(), n_obs=len(rows))
    posterior = sf.sample_posterior(sf.models.factor(matrix, 1), draws=200)
    fit = sf.fit_factors(matrix, 1)
    for score in (
        lambda it: sf.predict(posterior, it)["scores"],
        lambda it: sf.factor_scores(fit, it),
    ):
        assert abs(score(rows - rows.mean()).mean()) < 0.01
        with pytest.raises(sf.DataError, match="no means"):
            score(rows[:1])


def test_a_copula_predicts_no_negative_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(0.8 * rng.normal(size=(300, 1)) + 0.6 * rng.normal(size=(300, 5)))
    rows = rows.add_prefix("x").assign(x0=rng.poisson(np.exp(1 + rows[0])))
    posterior = sf.sample_posterior(sf.models.copula(rows, 1), draws=200)
    assert sf.predict(posterior, rows.assign(x0=np.nan))["rows_lower"][:, 0].min() == 0


def test_dates_serve_as_covariates_and_any_name_as_a_level_of_the_labels():
    rows = sf.datasets.holzinger_swineford().iloc[:, 4:9]
    rows["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(rows)) % 3, "D")
    rows.index = pd.MultiIndex.from_arrays([rows.index % 2, rows.index], names=["feature", "id"])
    analysis = sf.analyze(sf.Sample.from_rows(rows, covariates="day"), 1, sampling_seconds=0)
    scores = sf.predict(analysis, rows)["scores"][:, 0]
    assert np.corrcoef(scores, sf.factor_scores(analysis.fit, analysis.sample)[:, 0])[0, 1] > 0.99
