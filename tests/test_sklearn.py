"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from common import U, Y, assert_shape, close, noisy
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxspline as js
from jaxspline.sklearn import SplineClassifier, SplineFeatures, SplineRegressor

X, NOISY = noisy(300)
FRAME = pd.DataFrame({"x": X, "z": np.cos(np.arange(300)), "flag": np.arange(300) % 2, "one": 1})


# The checks fit tiny and separable data, and fractional counts, which the fits rightly warn of.
@pytest.mark.filterwarnings(
    "ignore::jaxspline.RankWarning",
    "ignore::jaxspline.ConvergenceWarning",
    "ignore::jaxspline.KnotWarning",
    "ignore::jaxspline.ResponseWarning",
)
@parametrize_with_checks(
    [
        *(SplineRegressor(family=family) for family in ("gaussian", "poisson", "gamma")),
        SplineClassifier(),
        SplineFeatures(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_regressor_is_fit_and_fit_additive():
    close(SplineRegressor().fit(U[:, None], Y, 1 + U).predict(U[:, None]), js.fit(U, Y, weights=1 + U)(U))
    model = SplineRegressor(js.Natural(df=5), shape={"z": "increasing"}).fit(FRAME, NOISY)
    terms = {"x": js.Natural(df=5), "z": js.Term(js.Natural(df=5), shape="increasing"), "flag": js.Factor()}
    close(model.predict(FRAME), js.fit_additive(FRAME, NOISY, terms)(FRAME))
    assert_shape(model.fit_.term("z").spline, "increasing")


def test_classifier_is_a_binomial_fit():
    labels = np.where(NOISY > 0, "up", "down")
    model = SplineClassifier(js.Natural(df=4)).fit(FRAME[["x"]], labels)
    close(model.predict_proba(FRAME[["x"]])[:, 1], js.fit(X, labels, js.Natural(df=4), family="binomial")(X))


def test_features_in_a_searched_pipeline():
    pipeline = make_pipeline(SplineFeatures(), LinearRegression()).set_output(transform="pandas")
    bases = [js.Natural(df=df) for df in (2, 6, 40)]
    search = GridSearchCV(
        pipeline, {"splinefeatures__basis": bases}, cv=KFold(5), scoring="neg_mean_squared_error"
    )
    search.fit(FRAME[["x"]], NOISY)
    close(
        -search.cv_results_["mean_test_score"],
        js.cross_validate(X, NOISY, bases, folds=KFold(5), knots_per_fold=True).scores,
        1e-8,
    )
    assert list(search.best_estimator_[0].transform(FRAME[["x"]])) == [f"x_sp_{k}" for k in range(6)]


def test_classifier_weights_count_rows_unless_they_are_shares():
    labels = NOISY > 0
    counts = np.arange(300) % 3

    def odds(rows, weights):
        return (
            SplineClassifier(js.BSpline(knots=[0.5], boundary=(0, 1)), penalty=js.Smooth(1e-3))
            .fit(X[rows, None], labels[rows], weights)
            .decision_function(X[:, None])
        )

    everyone = np.arange(300)
    close(odds(everyone, np.full(300, 1 / 300)), odds(everyone, None), 1e-6)
    close(odds(everyone, counts), odds(np.repeat(everyone, counts), None), 1e-6)
    close(odds(everyone, counts == 1), odds(everyone[counts == 1], None), 1e-6)


@pytest.mark.parametrize("estimator", [SplineRegressor(js.Natural(df=4)), SplineFeatures()], ids=type)
@pytest.mark.parametrize("wrap", [lambda x: x[:, None], lambda x: pd.DataFrame({"t": x, "z": FRAME["z"]})])
def test_float32_timestamps_warn(estimator, wrap):
    with pytest.warns(js.PrecisionWarning, match="float32"):
        estimator.fit(wrap((1.7e9 + 3600 * X).astype(np.float32)), NOISY)


def test_dates_are_days_in_every_resolution():
    frame = FRAME[["z"]].assign(day=pd.date_range("2020-01-01", periods=300, unit="ns"))
    model = SplineRegressor(js.Polynomial(1)).fit(frame, 2.0 * np.arange(300) + frame["z"])
    close(model.fit_.coef[1:], [1, 2], 1e-8)
    close(model.predict(frame.astype({"day": "datetime64[s]"})), model.predict(frame))
