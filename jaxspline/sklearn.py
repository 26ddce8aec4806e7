"""Estimators for scikit-learn. They only translate: the fitting is that of `fit` and `fit_additive`."""

from typing import Any, Self

import numpy as np
import scipy

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        OneToOneFeatureMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.utils import Tags, check_array, check_X_y
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'jaxspline.sklearn needs scikit-learn. Install jaxspline with its "sklearn" extra.'
    ) from error

from .bases import Basis, BSpline, Polynomial
from .bases._basis import check_basis
from .columns import Column, as_numbers, as_vector, check_aligned, check_lengths, missing_in, read, unwrap
from .exceptions import suppress_warnings
from .fitting.additive import fit_additive
from .fitting.fit import fit
from .fitting.result import Fit
from .inputs import refuse_rows
from .model.likelihoods import FAMILIES
from .model.penalties import Penalty
from .model.terms import Term
from .tables import columns_of, is_frame

__all__ = ["SplineClassifier", "SplineFeatures", "SplineRegressor"]


def _read_features(estimator: BaseEstimator, X: Any, fitting: bool) -> list[Column]:
    """Each column of X. scikit-learn would lose masks, dates and float32, so it only checks them."""
    fewest = 2 if fitting else 1
    if is_frame(X):
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
        columns = [read(f"column {name!r}", values) for name, values in columns_of(X).items()]
        matrix = np.transpose([column.values for column in columns])
        check_array(matrix, ensure_min_samples=fewest, estimator=estimator, input_name="X")
        return columns
    if np.ma.is_masked(X):
        X = as_numbers("X", X)
    matrix = validate_data(
        estimator, X, reset=fitting, dtype=[np.float64, np.float32], ensure_min_samples=fewest
    )
    return [read("X", values) for values in np.transpose(matrix)]


def _read_target(estimator: BaseEstimator, y: Any, first: Column, numeric: bool) -> np.ndarray:
    """`first` is a column of X."""
    if y is not None:
        cells = unwrap("y", y)
        refuse_rows("y", missing_in(cells), "NaN or missing", "Remove those rows.")
        y = as_numbers("y", y) if numeric and cells.values.dtype == object else cells.values
    return check_X_y(first.values[:, None], y, y_numeric=numeric, estimator=estimator)[1]


def _read_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(as_numbers("sample_weight", sample_weight), float)
    weights = np.asarray(as_vector("sample_weight", weights)) if weights.ndim else np.full(rows, weights)
    check_lengths(X=np.empty(rows), sample_weight=weights)
    refuse_rows("sample_weight", ~np.isfinite(weights), "NaN, missing or infinite", "Remove those rows.")
    refuse_rows("sample_weight", weights < 0, "negative", "Weights must be 0 or more.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some rows a weight above zero.")
    return weights


class _SplineModel(BaseEstimator):
    basis: Basis | None
    penalty: Penalty | None
    shape: Any

    def _read(
        self, X: Any, y: Any, sample_weight: Any, numeric: bool
    ) -> tuple[dict[Any, Column], np.ndarray, np.ndarray | None]:
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        columns = _read_features(self, X, fitting=True)
        y = _read_target(self, y, columns[0], numeric)
        return self._named(columns), y, _read_weights(sample_weight, len(y))

    def _named(self, columns: list[Column]) -> dict[Any, Column]:
        names = getattr(self, "feature_names_in_", range(len(columns)))
        return dict(zip(names, columns, strict=True))

    def _terms(self, data: dict[Any, Column], weights: np.ndarray | None) -> dict[Any, Term]:
        """Constant columns carry nothing, and a column of two values can carry only a line."""
        basis = BSpline() if self.basis is None else self.basis
        terms = {}
        for (name, column), shape in zip(data.items(), self._shapes(list(data)), strict=True):
            live = column.values if weights is None else column.values[weights > 0]
            low = live.min()
            high = live.max()
            if ((live > low) & (live < high)).any():
                terms[name] = Term(basis, penalty=self.penalty, shape=shape)
            elif low < high:
                terms[name] = Term(BSpline(1, n_knots=0), shape=shape)
        return terms

    def _shapes(self, names: list[Any]) -> list[Any]:
        if not isinstance(self.shape, dict):
            return [self.shape] * len(names)
        unknown = self.shape.keys() - {*names, *range(len(names))}
        if unknown:
            raise ValueError(f"shape names {min(unknown, key=str)!r}, which is not a column of X.")
        return [self.shape.get(name, self.shape.get(place)) for place, name in enumerate(names)]

    def _fit_one(
        self, data: dict[Any, Column], y: np.ndarray, weights: np.ndarray | None, family: Any
    ) -> Any:
        terms = self._terms(data, weights)
        if not terms:
            return fit(np.arange(len(y)), y, Polynomial(0), family=family, weights=weights)
        if len(data) > 1:
            return fit_additive(data, y, terms, family=family, weights=weights)
        (x,) = data.values()
        (term,) = terms.values()
        assert isinstance(term.basis, Basis)
        return fit(x, y, term.basis, penalty=term.penalty, shape=term.shape, family=family, weights=weights)

    def _predict_with(self, fits: list[Any], X: Any, scale: str) -> np.ndarray:
        columns = _read_features(self, X, fitting=False)
        data = columns[0] if isinstance(fits[0], Fit) else self._named(columns)
        # Held-out folds nearly always reach past the training range.
        with suppress_warnings():
            return np.stack([each(data, scale=scale) for each in fits], axis=1)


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
        self.basis = basis
        self.penalty = penalty
        self.shape = shape
        self.family = family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, y, weights = self._read(X, y, sample_weight, numeric=True)
        self.fit_ = self._fit_one(data, y, weights, self.family)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._predict_with([self.fit_], X, "response")[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A family that does not exist is for `fit` to refuse.
        likelihood = FAMILIES.get(str(self.family))
        tags.target_tags.positive_only = likelihood is not None and not likelihood.allows_negative
        return tags


class SplineClassifier(ClassifierMixin, _SplineModel):
    """Additive logistic regression; one class against the rest if there are more than two.

    The arguments are those of `SplineRegressor`, and shapes hold for the log odds. `sample_weight` counts
    rows. Weights whose mean, zeros apart, is below 1 are taken as shares, and rescaled to a mean of 1.

    Attributes:
        fits_: The fit for the second of two classes, or one for each of more.
    """

    def __init__(
        self, basis: Basis | None = None, *, penalty: Penalty | None = None, shape: Any = None
    ) -> None:
        self.basis = basis
        self.penalty = penalty
        self.shape = shape

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, y, weights = self._read(X, y, sample_weight, numeric=False)
        if weights is not None:
            weights = weights / min(weights[weights > 0].mean(), 1)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, and a classifier needs at least two.")
        wanted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.fits_ = [self._fit_one(data, y == label, weights, "binomial") for label in wanted]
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
        columns = _read_features(self, X, fitting=True)
        basis = BSpline(df=7) if self.basis is None else self.basis
        check_basis(basis)
        self.bases_ = [basis.place(_with_a_range(column)) for column in columns]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        columns = _read_features(self, X, fitting=False)
        parts = [np.asarray(basis(x)) for basis, x in zip(self.bases_, columns, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        # The public way to the names of the input, checked as scikit-learn checks them.
        names: Any = OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # pyright: ignore
        pairs = zip(names, self.bases_, strict=True)
        return np.array(
            [f"{name}_sp_{k}" for name, basis in pairs for k in range(basis.columns_count)], object
        )


def _with_a_range(column: Column) -> Column:
    """A column that is constant in one fold must not stop a search, so it gets a range of its own."""
    if np.ptp(column.values):
        return column
    value = float(column.values[0])
    return Column(value + np.array([-1, 1]) * max(1, abs(value)))
