"""The result of a pure fit."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, final

import jax
import numpy as np
from jaxtyping import Float, Int

from ..bases import Spline
from ..columns import as_numbers, as_vector, check_lengths, read, snap
from ..dispatch import Array, is_jax, namespace
from ..inputs import as_count, check_choice
from ..model.links import AbstractLink
from ..tables import Key, column, columns_of
from ..trees import Node, replace
from . import additive
from .additive import Additive, Coefficients
from .covariance import FrameCovariance, scaled, unit_errors
from .curve import Curve
from .free_knots import edf_with_knots, errors_with_knots, with_irls_weights
from .passes import Data
from .solution import Solution
from .status import Status


class _CurvePredictor(Node):
    spline: Spline
    errors: FrameCovariance | None

    def link(self, x: Any, order: int) -> Array:
        return self.spline(x, order)

    def unit_se(self, x: Any, order: int) -> Array:
        if self.errors is None:
            raise ValueError("A lasso fit has no standard errors. Bootstrap it, by vmap over its weights.")
        basis = self.spline.basis
        return basis.follow(unit_errors, (snap(read("x", x), basis.boundary),), (self.errors,), order=order)


class _AdditivePredictor(Node):
    model: Additive
    coefficients: Coefficients

    def link(self, x: Any, order: int) -> Array:
        columns = self._columns(x, order)
        return additive.evaluate(self.model.blocks, self.model.keys, columns, self.coefficients.coef)

    def unit_se(self, x: Any, order: int) -> Array:
        columns = self._columns(x, order)
        return additive.unit_errors(self.model.blocks, self.model.keys, columns, self.coefficients)

    def _columns(self, x: Any, order: int) -> tuple[Array, ...]:
        if order:
            raise ValueError("derivative= needs one curve. For several terms, take jax.grad of predict.")
        return read_columns(x, self.model)


def read_columns(table: Any, model: Additive) -> tuple[Array, ...]:
    """The columns that a model reads, as numbers. A code that is not one of a factor's becomes NaN."""
    table = columns_of(table)
    counts = {block.keys[-1]: block.copies for block in model.blocks if block.levels is not None}

    def one(key: Key) -> Array:
        argument = f"column {key.name!r}"
        values = as_numbers(argument, column(table, key.name))
        values = as_vector(argument, values.reshape(values.shape or 1))
        if not key.is_factor:
            return values
        is_code = (values >= 0) & (values < counts[key]) & (values % 1 == 0)
        return namespace(values).where(is_code, values, np.nan)

    columns = tuple(map(one, model.keys))
    check_lengths(**{f"column {key.name!r}": values for key, values in zip(model.keys, columns, strict=True)})
    return columns


@final
class Estimate(Node):
    """What `estimate` returns: a pytree of arrays, so that `vmap` and `scan` stack it.

    A stacked estimate can be called too, and its results then have the same leading axes.

    Attributes:
        coef: As in `Fit` or `AdditiveFit`.
        lam: For one curve a number, 0 with no penalty. For several terms a vector, in their order.
        edf: The effective degrees of freedom, counting the constant and each free knot.
        deviance: For a Gaussian response, the weighted sum of squared residuals.
        sigma: The root of the dispersion: 1 for binomial and Poisson, and NaN if no rows are left for it.
        knots: The interior knots or, for several terms, a list of each basis's.
        parameters: Those of the family, by name.
        status: A `Status`.
        spline: One curve on the link scale, or None for several terms.
    """

    coef: Float[Array, " df"]
    lam: Float[Array, "..."]
    edf: Float[Array, ""]
    deviance: Float[Array, ""]
    sigma: Float[Array, ""]
    knots: Any
    parameters: Mapping[str, Array]
    status: Int[Array, ""]
    spline: Spline | None
    _link: AbstractLink
    _predictor: _CurvePredictor | _AdditivePredictor

    @classmethod
    def of_curve(cls, curve: Curve, solution: Solution) -> "Estimate":
        solution = voided(solution)
        spline = curve.spline(solution)
        errors = FrameCovariance(curve.basis.frame(), solution.root, solution.null)
        predictor = _CurvePredictor(spline, errors if curve.has_errors else None)
        lam = solution.lam.sum()
        return cls._of(curve, solution, lam, curve.basis.knots, spline, predictor)

    @classmethod
    def of_free_knots(cls, curve: Curve, solution: Solution, data: Data) -> "Estimate":
        """From what `solve_free_knots` gives. The edf, sigma and standard errors allow for the knots."""
        knots = curve.basis.knots
        assert knots is not None
        if not len(knots):
            return cls.of_curve(curve, solution)
        edf = edf_with_knots(solution.edf, len(knots), solution.sums.counts.n)
        estimate = cls.of_curve(curve, solution._replace(edf=edf))
        predictor = estimate._predictor
        if curve.has_errors:
            errors = errors_with_knots(curve.basis, with_irls_weights(curve, solution, data))
            predictor = replace(predictor, errors=errors)
        knots = namespace(knots).where(_is_void(solution), np.nan, knots)
        return replace(estimate, knots=knots, _predictor=predictor)

    @classmethod
    def of_terms(cls, model: Additive, solution: Solution) -> "Estimate":
        solution = voided(solution)
        predictor = _AdditivePredictor(model, model.coefficients(solution))
        knots = [basis.knots for block in model.blocks for basis in block.bases]
        lams = [solution.lam[:0], *(part.own_lams(solution.lam) for part in model.parts)]
        return cls._of(model, solution, namespace(solution.lam).concatenate(lams), knots, None, predictor)

    @classmethod
    def _of(
        cls,
        model: Curve | Additive,
        solution: Solution,
        lam: Array,
        knots: Any,
        spline: Spline | None,
        predictor: _CurvePredictor | _AdditivePredictor,
    ) -> "Estimate":
        likelihood = model.likelihood
        sigma = likelihood.sigma(solution.pearson, solution.sums.counts.n - solution.edf)
        return cls(
            coef=model.coef(solution),
            lam=lam,
            edf=solution.edf,
            deviance=solution.deviance,
            sigma=sigma,
            knots=knots,
            parameters={},
            status=solution.status,
            spline=spline,
            _link=likelihood.link,
            _predictor=predictor,
        )

    def __call__(self, x: Any, derivative: int = 0, **options: Any) -> Array:
        """The same as `predict`."""
        return self.predict(x, derivative, **options)

    def predict(
        self,
        x: Any,
        derivative: int = 0,
        scale: Literal["response", "link"] = "response",
        *,
        offset: Any = None,
    ) -> Array:
        """The fitted mean at x, or its derivative. `offset` is that of the new rows, by default 0."""
        check_choice("scale", scale, ("response", "link"))
        order = as_count("derivative", derivative)
        shift = 0.0 if offset is None else as_numbers("offset", offset)

        def one(member: Estimate) -> Array:
            def link(order: int) -> Array:
                return member._predictor.link(x, order) + (0.0 if order else shift)

            return link(order) if scale == "link" else member._link.mean_derivative(link, order)

        return self._each(one)

    def se(self, x: Any, derivative: int = 0) -> Array:
        """The standard error of the curve or a derivative, on the link scale; infinite with no data."""
        order = as_count("derivative", derivative)
        return self._each(lambda member: scaled(member._predictor.unit_se(x, order), member.sigma))

    def _each(self, function: Callable[["Estimate"], Array]) -> Array:
        for _ in self.status.shape:
            function = jax.vmap(function)
        return function(self)


def _is_void(solution: Solution) -> Array:
    return (solution.status == int(Status.BAD_DATA)) | (solution.status == int(Status.BAD_MODEL))


def voided(solution: Solution) -> Solution:
    """With NaN for every number of a fit whose data or model were bad."""
    is_void = _is_void(solution)
    if not is_jax(is_void) and not is_void:
        return solution
    xp = namespace(is_void)
    names = ("coef", "weights", "lam", "edf", "deviance", "rss", "pearson")
    numbers = {name: getattr(solution, name) for name in names}
    return solution._replace(**jax.tree.map(lambda array: xp.where(is_void, np.nan, array), numbers))
