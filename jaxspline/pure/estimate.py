"""`estimate`: the pure form of `fit` and `fit_additive`."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ..bases import Basis
from ..bases._basis import check_basis, check_columns_limit
from ..columns import as_vector, check_aligned, check_lengths, read, read_vector, snap
from ..core.additive import Additive
from ..core.curve import Curve
from ..core.estimate import Estimate, read_columns
from ..core.free_knots import solve_free_knots
from ..core.passes import Data
from ..core.solution import Solution
from ..dispatch import Array, follow_data, is_jax, namespace
from ..kernels.batching import in_batches
from ..knots.rules import movable
from ..model.likelihoods import AbstractLikelihood, read_family
from ..model.penalties import Penalty, check_penalty, default_penalty
from ..model.shapes import read_shape
from ..model.terms import Block, Factor, check_size, read_terms
from ..tables import column, columns_of
from ..trees import replace

# Under `vmap`, a CPU makes fits for about this many rows at a time, so that they stay in its cache.
_BATCH_ROWS = 20_000


def estimate(
    x: Any,
    y: Any,
    model: Basis | Mapping[Any, Any],
    *,
    penalty: Penalty | None = None,
    shape: Any = None,
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian",
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    free_knots: bool = False,
) -> Estimate:
    """Fit one curve or an additive model, as a pure function of the data.

    It gives what `fit` and `fit_additive` give, and works under `jit`, `vmap`, `scan`, `shard_map` and
    `grad`. Gradients are total, to any order: they pass through a chosen lam, IRLS and an active shape. It
    raises no error on values and never warns; see the `status` of its result.

    Args:
        x: Shape (n,), in any order. For several terms, a dict of such columns.
        y: Shape (n,).
        model: A placed basis, or terms as in `fit_additive` whose bases are placed. Each `Factor` needs its
            count of `levels`, and its column holds the codes from 0.
        penalty: As in `fit`, for one curve.
        shape: As in `fit`, for one curve.
        family: As in `fit`.
        link: The family's own, which is the default.
        weights: As in R's `lm`. A zero drops the row, whatever it holds, so folds can be weights.
        offset: Added on the link scale.
        free_knots: For one curve, move the basis's knots to where they fit best, from several starts. It
            takes the bases that `fit_knots` does. A penalty applies once the knots are placed.

    Example:
        >>> from jaxspline import Polynomial
        >>> line = estimate([0, 1, 2, 3], [1, 3, 5, 8], Polynomial(1))
        >>> line.coef, line.se(1.5).round(4)
        (array([0.8, 2.3]), np.float64(0.1936))
    """
    likelihood = read_family(family, link)
    if isinstance(model, Mapping):
        if penalty is not None or shape is not None:
            raise TypeError("With several terms, give penalty= and shape= to each Term, and not to estimate.")
        if free_knots:
            raise TypeError(
                "free_knots=True needs one curve. Pass a basis as model, or fix the terms' knots."
            )
        return _estimate_terms(x, y, model, likelihood, weights, offset)
    curve = read_curve(model, default_penalty(model, penalty), shape, likelihood, "model")
    data = read_data(x, y, weights, offset, curve.basis)
    if free_knots:
        movable(curve.basis)
    fitter = estimate_free_knots if free_knots else estimate_curve
    return curve.basis.follow(fitter, (data._replace(y=as_vector("y", data.y)),), (curve,))


def read_curve(basis: Any, penalty: Any, shape: Any, likelihood: AbstractLikelihood, argument: str) -> Curve:
    check_basis(basis, argument)
    check_columns_limit(basis.columns_count)
    check_penalty(penalty)
    return Curve(basis, penalty, read_shape(shape), likelihood)


def read_data(x: Any, y: Any, weights: Any, offset: Any, basis: Basis) -> Data:
    """The checks that hold under a trace too. y may have a column for each of several curves."""
    check_aligned(x=x, y=y, weights=weights, offset=offset)
    values = snap(read("x", x), basis.boundary)
    response = read("y", y).values
    if values.ndim == 2 or response.ndim != 2:
        response = as_vector("y", response)
    data = Data(
        (as_vector("x", values),), response, _optional("weights", weights), _optional("offset", offset)
    )
    check_lengths(x=data.columns[0], y=data.y, weights=data.weights, offset=data.offset)
    return data


def _optional(argument: str, values: Any) -> Array | None:
    return None if values is None else read_vector(argument, values)


def estimate_curve(data: Data, curve: Curve) -> Estimate:
    curve = curve.covering(data)
    return Estimate.of_curve(curve, solve_in_batches(curve, data))


def estimate_free_knots(data: Data, curve: Curve) -> Estimate:
    if not is_jax(data):
        return _on_free_knots(curve, data)
    return in_batches(_on_free_knots, _BATCH_ROWS // max(len(data.y), 1))(curve, data)


def _on_free_knots(curve: Curve, data: Data) -> Estimate:
    return Estimate.of_free_knots(*solve_free_knots(curve, data), data)


def solve_in_batches(model: Curve | Additive, data: Data) -> Solution:
    if not is_jax(data):
        return _solve(model, data)
    return in_batches(_solve, _BATCH_ROWS // max(len(data.y), 1))(model, data)


def _solve(model: Curve | Additive, data: Data) -> Solution:
    if isinstance(model, Curve):
        return model.solve(data)
    return model.solve(data, namespace(data).zeros((), data.y.dtype))


def _estimate_terms(
    x: Any, y: Any, terms: Mapping[Any, Any], likelihood: AbstractLikelihood, weights: Any, offset: Any
) -> Estimate:
    blocks = tuple(_with_levels(block, terms) for block in read_terms(terms, lambda _: False))
    bases = [basis for block in blocks for basis in block.bases]
    for basis in bases:
        basis.check_placed()
    check_size(blocks)
    keys = tuple(dict.fromkeys(key for block in blocks for key in block.keys))
    model = Additive(blocks, keys, likelihood)

    table = columns_of(x)
    y, weights, offset = (
        column(table, each) if isinstance(each, str) else each for each in (y, weights, offset)
    )
    given = {f"column {key.name!r}": column(table, key.name) for key in keys}
    check_aligned(**given, y=y, weights=weights, offset=offset)
    columns = read_columns(table, model)
    data = Data(columns, read_vector("y", y), _optional("weights", weights), _optional("offset", offset))
    check_lengths(x=columns[0], y=data.y, weights=data.weights, offset=data.offset)

    def check(dtype: np.dtype) -> None:
        for basis in bases:
            basis.check_resolution(dtype)

    return follow_data(_estimate_additive, (data,), (model,), check)


def _with_levels(block: Block, terms: Mapping[Any, Any]) -> Block:
    if block.levels is None:
        return block
    factor = column(columns_of(terms), block.by)
    if not isinstance(factor, Factor) or factor.levels is None:
        raise ValueError(
            f"terms[{block.by!r}] needs its count of levels, as in Factor(levels=3), since estimate cannot "
            "look at the data. Its column holds the codes from 0."
        )
    return replace(block, levels=tuple(range(factor.levels)))


def _estimate_additive(data: Data, model: Additive) -> Estimate:
    model = model.covering(data)
    return Estimate.of_terms(model, solve_in_batches(model, data))
