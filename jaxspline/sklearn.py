"""Estimators for scikit-learn. They only translate: the fitting is that of `fit` and `fit_additive`."""

from typing import Any, Self

import numpy as np
import scipy

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        _check_feature_names_in,
        _check_sample_weight,
        check_is_fitted,
        validate_data,
    )
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'jaxspline.sklearn needs scikit-learn. Install jaxspline with its "sklearn" extra.'
    ) from error

from .bases import Basis, BSpline, Polynomial
from .bases._basis import check_basis
from .exceptions import trial_fits
from .fitting.additive import fit_additive
from .fitting.fit import fit
from .fitting.result import Fit
from .solvers.penalties import Penalty
from .solvers.terms import Term

__all__ = ["SplineClassifier", "SplineFeatures", "SplineRegressor"]


def _validated(estimator: BaseEstimator, *data: Any, **options: Any) -> Any:
    return validate_data(estimator, *data, dtype=np.float64, **options)


class _SplineModel(BaseEstimator):
    basis: Basis | None
    penalty: Penalty | None
    shape: Any

    def _fit_one(self, X: np.ndarray, y: np.ndarray, sample_weight: Any, family: Any) -> Any:
        weights = (
            None
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        )
        live = X if weights is None else X[weights > 0]
        names = getattr(self, "feature_names_in_", range(X.shape[1]))
        basis = BSpline() if self.basis is None else self.basis
        shapes = [
            self.shape.get(name, self.shape.get(k)) if isinstance(self.shape, dict) else self.shape
            for k, name in enumerate(names)
        ]
        if isinstance(self.shape, dict) and (unknown := self.shape.keys() - {*names, *range(X.shape[1])}):
            raise ValueError(f"shape names {min(unknown, key=str)!r}, which is not a column of X.")
        # Constant columns carry nothing, and a column of two values can carry only a line.
        low, high = live.min(0), live.max(0)
        curved = ((live > low) & (live < high)).any(0)
        terms: dict[Any, Any] = {
            name: Term(basis, penalty=self.penalty, shape=shape)
            if curves
            else Term(BSpline(1, n_knots=0), shape=shape)
            for name, shape, varies, curves in zip(names, shapes, low < high, curved, strict=True)
            if varies
        }
        if not terms:
            return fit(np.arange(len(y)), y, Polynomial(0), family=family, weights=weights)
        if X.shape[1] == 1:
            (term,) = terms.values()
            return fit(
                X, y, term.basis, penalty=term.penalty, shape=term.shape, family=family, weights=weights
            )
        return fit_additive(dict(zip(names, X.T, strict=True)), y, terms, family=family, weights=weights)

    def _predict_with(self, fits: list[Any], X: Any, scale: str) -> np.ndarray:
        X = _validated(self, X, reset=False)
        data = dict(zip(getattr(self, "feature_names_in_", range(X.shape[1])), X.T, strict=True))
        # Held-out folds nearly always reach past the training range.
        with trial_fits():
            return np.stack(
                [each(X[:, 0] if isinstance(each, Fit) else data, scale=scale) for each in fits], axis=1
            )


class SplineRegressor(RegressorMixin, _SplineModel):
    """A curve for one column, and an additive model for several.

    Args:
        basis: For every column. By default each is smoothed by REML.
        penalty: For every column.
        shape: For every column, or a dict from the names or indices of some.
        family: "gaussian", "poisson" or "gamma".

    Attributes:
        fit_: The `Fit` or `AdditiveFit`, with its summary, bands and plots.

    Example:
        >>> X = np.linspace(0, 1, 30)[:, None]
        >>> SplineRegressor().fit(X, 2 * X[:, 0]).predict([[0.25]]).round(6)
        array([0.5])
    """

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        penalty: Penalty | None = None,
        shape: Any = None,
        family: str = "gaussian",
    ) -> None:
        self.basis, self.penalty, self.shape, self.family = basis, penalty, shape, family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = _validated(self, X, y, y_numeric=True, ensure_min_samples=2)
        self.fit_ = self._fit_one(X, y, sample_weight, self.family)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._predict_with([self.fit_], X, "response")[:, 0]


class SplineClassifier(ClassifierMixin, _SplineModel):
    """Additive logistic regression; one class against the rest if there are more than two.

    The arguments are those of `SplineRegressor`, and shapes hold for the log odds.

    Attributes:
        fits_: The fit for the second of two classes, or one for each of more.
    """

    def __init__(
        self, basis: Basis | None = None, *, penalty: Penalty | None = None, shape: Any = None
    ) -> None:
        self.basis, self.penalty, self.shape = basis, penalty, shape

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = _validated(self, X, y, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, and a classifier needs at least two.")
        wanted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.fits_ = [self._fit_one(X, y == label, sample_weight, "binomial") for label in wanted]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        log_odds = self._predict_with(self.fits_, X, "link")
        return log_odds[:, 0] if len(self.fits_) == 1 else log_odds

    def predict_proba(self, X: Any) -> np.ndarray:
        return scipy.special.softmax(scipy.special.log_expit(self._log_odds(X)), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self._log_odds(X).argmax(1)
        return self.classes_[best]

    def _log_odds(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return np.c_[-scores, scores] if scores.ndim == 1 else scores


class SplineFeatures(TransformerMixin, BaseEstimator):
    """Each column expanded in a basis that is placed on it.

    Args:
        basis: One with a size; `BSpline(df=7)` by default.

    Attributes:
        bases_: The placed basis of each column.
    """

    def __init__(self, basis: Basis | None = None) -> None:
        self.basis = basis

    def fit(self, X: Any, y: Any = None) -> Self:
        X, basis = (
            _validated(self, X, ensure_min_samples=2),
            BSpline(df=7) if self.basis is None else self.basis,
        )
        check_basis(basis)
        # A column that is constant in one fold must not stop a search, so it gets a range of its own.
        self.bases_ = [
            basis.place(x if np.ptp(x) else x[0] + np.array([-1, 1]) * max(1, abs(x[0]))) for x in X.T
        ]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        parts = [
            np.asarray(basis(x))
            for basis, x in zip(self.bases_, _validated(self, X, reset=False).T, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        pairs = zip(_check_feature_names_in(self, input_features), self.bases_, strict=True)  # pyright: ignore
        return np.array(
            [f"{name}_sp_{k}" for name, basis in pairs for k in range(basis.columns_count)], object
        )
