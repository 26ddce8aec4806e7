"""Every argument that holds rows, in every door, in every container, with every flaw."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from common import close
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold

import jaxspline as js
from jaxspline.sklearn import SplineClassifier, SplineFeatures, SplineRegressor

N, NULL = 60, 7
rng = np.random.default_rng(0)
NUMBERS = {"x": rng.random(N), "weights": 1 + rng.random(N), "offset": rng.random(N), "times": rng.random(N)}
NUMBERS["y"] = np.sin(4 * NUMBERS["x"]) + rng.normal(0, 0.2, N)
LABELS = {name: rng.choice(list("pqr"), N) for name in ("factor", "by", "folds", "groups")}
LABELS["outcome"] = rng.choice(["no", "yes"], N)
ROWS = NUMBERS | LABELS
BASIS = js.BSpline(1, knots=[0.5], boundary=(0, 1))
TERMS = {"x": js.Term(BASIS, by="by"), "factor": js.Factor(), "z": js.Term(BASIS, by="times")}


def arrow(items):
    return pa.chunked_array([items[:20], items[20:]])


def masked(items):
    return np.ma.array([item or items[0] for item in items], mask=[item is None for item in items])


def arrow_in_pandas(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


# Each takes a list, in which None is a null.
CONTAINERS = {
    "list": list,
    "NumPy": lambda items: pd.Series(items).to_numpy(type(items[0]) if None not in items else None),
    "NumPy column": lambda items: np.array(items)[:, None],
    "masked": masked,
    "pandas": pd.Series,
    "pandas frame": lambda items: pd.DataFrame({"only": items}),
    "pandas index": pd.Index,
    "pandas Categorical": pd.Categorical,
    "pandas nullable": lambda items: pd.Series(pd.array(items)),
    "pandas Arrow": lambda items: arrow_in_pandas(arrow(items)),
    "pandas Arrow dictionary": lambda items: arrow_in_pandas(pa.array(pd.Categorical(items))),
    "Polars": pl.Series,
    "Polars frame": lambda items: pl.DataFrame({"only": items}),
    "Arrow": pa.array,
    "Arrow dictionary": lambda items: arrow(items).dictionary_encode(),
}
INDEXED = [
    name for name, wrap in CONTAINERS.items() if isinstance(wrap([1.0] * 30), pd.Series | pd.DataFrame)
]


def table(x, factor, by, times):
    return {"x": x, "factor": factor, "by": by, "times": times, "z": NUMBERS["offset"]}


@cache
def curve():
    return js.fit(ROWS["x"], ROWS["y"], BASIS)


@cache
def additive():
    return js.fit_additive(table(ROWS["x"], ROWS["factor"], ROWS["by"], ROWS["times"]), ROWS["y"], TERMS)


def matrix(x):
    """scikit-learn's X, in the same family of containers."""
    if isinstance(x, pd.Series | pl.Series):
        return x.to_frame()
    if isinstance(x, pa.Array | pa.ChunkedArray):
        return pa.table({"x": x})
    if isinstance(x, pd.Index | pd.Categorical):
        return pd.DataFrame({"x": x})
    return x if np.ndim(x) == 2 else np.reshape(x, (-1, 1))


def predicted(x):
    model = SplineRegressor(BASIS).fit(ROWS["x"][:, None], ROWS["y"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        return model.predict(matrix(x))


def drawn(x, y, offset):
    return curve().plot(x, y, Figure().add_subplot(), offset=offset).lines[0].get_xydata()


# Doors that refuse a null or, with missing="drop", leave its row out.
FITTERS = {
    "fit": lambda x, y, weights, offset, **more: (
        js.fit(x, y, BASIS, weights=weights, offset=offset, **more).coef
    ),
    "binomial": lambda x, outcome, **more: js.fit(x, outcome, BASIS, family="binomial", **more).coef,
    "fit_gradient": lambda x, y, weights, **more: js.fit_gradient(x, y, BASIS, weights=weights, **more).coef,
    "fit_knots": lambda x, y, weights, **more: js.fit_knots(x, y, BASIS, weights=weights, **more).coef,
    "fit_additive": lambda x, factor, by, times, y, weights, offset, **more: (
        js.fit_additive(table(x, factor, by, times), y, TERMS, weights=weights, offset=offset, **more).coef
    ),
    "select": lambda x, y, weights, offset, **more: (
        js.select(x, y, [BASIS], weights=weights, offset=offset, **more).scores
    ),
}
# Doors that refuse a null.
STRICT = {
    "cross_validate": lambda x, y, weights, offset, folds: (
        js.cross_validate(x, y, [BASIS], weights=weights, offset=offset, folds=folds).scores
    ),
    "grouped": lambda x, groups: (
        js.cross_validate(x, ROWS["y"], [BASIS], folds=GroupKFold(2), groups=groups).scores
    ),
    "place": lambda x: js.Natural(df=4).place(x).knots,
    "SplineRegressor": lambda x, y, weights: SplineRegressor(BASIS).fit(matrix(x), y, weights).fit_.coef,
    "SplineRegressor.predict": predicted,
    "SplineClassifier": lambda x, outcome, weights: (
        SplineClassifier(BASIS).fit(matrix(x), outcome, weights).fits_[0].coef
    ),
    "SplineFeatures": lambda x: SplineFeatures(BASIS).fit_transform(matrix(x)),
}
# Doors in which a null gives NaN.
PURE = {
    "moments": lambda x, y, weights: np.hstack(js.moments(x, y, BASIS, weights=weights).sums.equations[1:]),
    "least_squares": lambda x, y, weights: js.least_squares(x, y, BASIS, weights=weights).coef.ravel(),
}
# Doors in which a null gives NaN in its own row alone.
BY_ROW = {
    "shard_rows": lambda x, y, weights: np.transpose(js.shard_rows(x, y, weights=weights)),
    "predict": lambda x, offset: curve()(x, offset=offset),
    "se": lambda x: curve().se(x),
    "interval": lambda x, offset, weights: np.transpose(
        curve().interval(x, kind="prediction", weights=weights, offset=offset)
    ),
    "additive predict": lambda x, factor, by, times, offset: additive()(
        table(x, factor, by, times), offset=offset
    ),
    "additive interval": lambda x, factor, by, times, offset, weights: np.transpose(
        additive().interval(table(x, factor, by, times), kind="prediction", weights=weights, offset=offset)
    ),
    "curve term": lambda x: additive().term("z")(x),
    "factor term": lambda factor: additive().term("factor").se(factor),
}
DOORS = FITTERS | STRICT | PURE | BY_ROW | {"plot": drawn}


def arguments_of(door):
    code = DOORS[door].__code__
    return code.co_varnames[: code.co_argcount]


def call(door, wrap=np.asarray, options=None, **changed):
    return DOORS[door](**{name: wrap(ROWS[name]) for name in arguments_of(door)} | changed, **options or {})


@cache
def answer(door):
    return call(door)


@cache
def answer_without_the_null(door):
    return call(door, options={"missing": "drop"}, x=np.where(np.arange(N) == NULL, np.nan, ROWS["x"]))


def check_clean(door, argument, wrap):
    close(call(door, **{argument: wrap(ROWS[argument].tolist())}), answer(door))


def check_null(door, argument, wrap):
    items = ROWS[argument].tolist()
    items[NULL] = None
    changed = {argument: wrap(items)}
    if door in FITTERS or door in STRICT or ("interval" in door and argument == "weights"):
        with pytest.raises(ValueError, match=r"missing|NaN"):
            call(door, **changed)
    elif door in PURE:
        assert np.isnan(call(door, **changed)).any()
    elif door in BY_ROW:
        found = call(door, **changed)
        assert np.isnan(found[NULL]).any()
        close(np.delete(found, NULL, 0), np.delete(answer(door), NULL, 0))
    else:
        close(call(door, **changed), np.delete(answer(door), NULL, 0))
    if door in FITTERS:
        close(call(door, options={"missing": "drop"}, **changed), answer_without_the_null(door))


def check_order(door, argument, wrap):
    with pytest.raises(ValueError, match="different orders"):
        call(door, pd.Series, **{argument: wrap(ROWS[argument].tolist()).iloc[::-1]})


def check_shape(door, argument, wrap):
    with pytest.raises(ValueError, match=r"one value a row|one label for each|inconsistent numbers"):
        call(door, **{argument: wrap(ROWS[argument].tolist()[:-1])})


def containers_for(door, argument):
    if argument == "times":
        # Categories make a `by` column a factor, even if they are numbers.
        return [name for name in CONTAINERS if not name.endswith(("Categorical", "dictionary"))]
    if door.endswith("term"):
        # A term looks in a frame for its column by name.
        return [name for name in CONTAINERS if not name.endswith("frame")]
    return CONTAINERS


def cases():
    for door in DOORS:
        has_several = len(arguments_of(door)) > 1
        for argument in arguments_of(door):
            for container in containers_for(door, argument):
                checks = [check_clean, check_null]
                if has_several:
                    checks.append(check_shape)
                if has_several and container in INDEXED:
                    checks.append(check_order)
                for check in checks:
                    name = f"{door}-{argument}-{container}-{check.__name__.removeprefix('check_')}"
                    yield pytest.param(door, argument, container, check, id=name)


# scikit-learn warns of a y that is a column.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize(("door", "argument", "container", "check"), list(cases()))
def test_every_argument_in_every_container_with_every_flaw(door, argument, container, check):
    check(door, argument, CONTAINERS[container])
