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


# The checks fit tiny and separable data, which the fits rightly warn of.
@pytest.mark.filterwarnings(
    "ignore::jaxspline.RankWarning", "ignore::jaxspline.ConvergenceWarning", "ignore::jaxspline.KnotWarning"
)
@parametrize_with_checks([SplineRegressor(), SplineClassifier(), SplineFeatures()])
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
