"""Fitting blocks to a response of any family, and the statistics of the result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dispatch import Array, cast, double_precision, namespace, pad
from ..exceptions import ConvergenceWarning, RankWarning, warn
from ..inputs import Rows
from ..kernels.rows import map_rows, sum_rows
from ..solvers.coordinates import Coordinates
from ..solvers.design import Design
from ..solvers.families import FAMILIES
from ..solvers.irls import Estimate, Irls, live_rows, product
from ..solvers.terms import Block
from .closed_form import center_of
from .statistics import Estimator, Scores


class Likelihood(NamedTuple):
    """A fitted model. `root` and `null` are in the design's columns."""

    estimate: Estimate
    coordinates: Coordinates
    design: Design
    root: np.ndarray
    null: np.ndarray
    scores: Scores
    estimator: Estimator

    def working(self, rows: Rows, family: str) -> tuple[Array, Array | None]:
        """The residuals and the weights of the least-squares problem that the fit solves."""
        eta = _link_values(self.design, self.estimate.coef, rows)
        with double_precision():
            model, xp = FAMILIES[family], namespace(eta)
            if family == "gaussian":
                return rows.y - eta, rows.weights
            mean = model.mean(eta)
            slope = xp.maximum(model.mean_slope(mean), 1e-10)
            weights = slope**2 / xp.maximum(model.variance(mean), 1e-20)
            return (rows.y - mean) / slope, weights if rows.weights is None else weights * rows.weights


def maximise(rows: Rows, blocks: Sequence[Block], family: str) -> Likelihood:
    # A floor is measured from 0, so a floored curve cannot be centred.
    center = float(center_of(rows)) if family == "gaussian" and "nonnegative" not in blocks[0].shape else 0.0
    irls = Irls(rows, blocks, family, center)
    estimate, span = irls.estimate(), irls.coordinates.span
    inverse, (n, log_weight) = estimate.answer.inverse, irls.first.counts
    penalised, shaped = bool(estimate.lams.any()), any(block.shape for block in blocks)
    edf = estimate.answer.edf.sum() if penalised else estimate.answer.edf.sum().round()
    deviance = max(float(estimate.problem.deviance), 0.0)
    if family == "gaussian":
        tss = irls.first.deviance - irls.first.vectors[0, 0] ** 2 / irls.first.vectors[0, 1]
        tss = tss if tss > 1e-12 * irls.first.deviance else 0
        scores = Scores.gaussian(n, inverse.rank, edf, deviance, tss, log_weight)
    else:
        eta = _link_values(irls.design, estimate.coef, rows)
        dispersion = np.asarray(
            max(deviance, 1e-300) / float(n if rows.weights is None else _total(rows.weights))
        )
        rss, pearson, saturated = sum_rows(
            _closing_sums, dispersion, (eta, rows.y, rows.weights), family=family
        )
        loglik = saturated - deviance / 2 / (1 if FAMILIES[family].known_scale else dispersion)
        scores = Scores.of(n, inverse.rank, edf, rss, deviance, _null_deviance(rows, family), pearson, loglik)
    null = span[:, :0] if inverse.null is None else span @ inverse.null[:, inverse.null.any(0)]
    estimator = "shaped" if shaped else "penalised" if penalised else "plain"
    root = np.compress(inverse.root.any(0), product(span, inverse.root), axis=1)
    return Likelihood(estimate, irls.coordinates, irls.design, root, null, scores, estimator)


def report(fitted: Likelihood, names: Sequence[str]) -> tuple[str, ...]:
    """Warn of what went wrong, and return it for the summary. `names` are those of the parts."""
    troubles, parts = [], fitted.coordinates.parts
    if fitted.estimate.separated:
        troubles.append(
            (
                "The response is perfectly separated: some fitted means run to the end of their range, so "
                "the coefficients there are really infinite. Use fewer knots, merge rare levels, or add a "
                "Ridge penalty.",
                ConvergenceWarning,
            )
        )
    elif not fitted.estimate.converged:
        troubles.append(
            ("The fit stopped before it converged. Use fewer knots, or add a penalty.", ConvergenceWarning)
        )
    if fitted.null.size and not fitted.estimate.separated:
        moved = np.array([abs(fitted.null[part.columns]).max() for part in parts])
        aliased = ", ".join(
            name for name, size in zip(names, moved, strict=True) if size >= 1e-6 * moved.max()
        )
        troubles.append(
            (
                f"The data determine only {fitted.scores.rank:.0f} of {parts[-1].own.stop} coefficients, "
                f"because of collinear terms or empty spans in: {aliased}. Drop a term or use fewer knots.",
                RankWarning,
            )
        )
    for message, category in troubles:
        warn(message, category)
    return tuple(message for message, _ in troubles)


def link_values(parameters: tuple[Design, Array], *columns: Array) -> jax.Array:
    design, coef = parameters
    return coef[0] + design(cast(columns, coef.dtype)).times(coef)


def _link_values(design: Design, coef: Array, rows: Rows) -> Array:
    data: Any = rows.x
    with double_precision():
        eta = map_rows(link_values, (design, pad(coef, design.size)), data.columns, width=32)
        return eta if rows.offset is None else eta + rows.offset


def _total(values: Array) -> float:
    with double_precision():
        return float(values.sum(dtype=float))


def _closing_sums(
    dispersion: Array, real: Array, eta: Array, y: Array, weights: Array | None, *, family: str
) -> Array:
    model, (y, w) = FAMILIES[family], live_rows(real, y, weights)
    mean = model.mean(eta)
    squares = w * (y - mean) ** 2
    terms = jnp.stack(
        [squares, squares / jnp.maximum(model.variance(mean), 1e-300), model.saturated(y, w, dispersion)]
    )
    return jnp.where(w[None] > 0, terms, 0).sum(1)


def _null_deviance(rows: Rows, family: str) -> float:
    """That of the best constant, which takes Newton's method when there is an offset."""
    mean = np.clip(center_of(rows), 1e-300, 1 - 1e-16 if family == "binomial" else None)
    level = np.log(mean / (1 - mean) if family == "binomial" else mean)
    level -= 0 if rows.offset is None else center_of(rows._replace(y=rows.offset))
    deviance = np.nan
    for _ in range(100):
        deviance, slope, curvature = sum_rows(_constant_sums, np.asarray(level), rows[1:4], family=family)
        if slope**2 <= 1e-13 * curvature * (deviance + 1):
            break
        level -= np.clip(slope / curvature, -2, 2)
    return float(deviance)


def _constant_sums(
    level: Array, real: Array, y: Array, weights: Array | None, offset: Array | None, *, family: str
) -> Array:
    model, (y, w) = FAMILIES[family], live_rows(real, y, weights)
    eta = level + (0 * y if offset is None else offset)
    deviance, slope = jax.jvp(lambda eta: model.deviance(eta, y), (eta,), (jnp.ones_like(eta),))
    return (jnp.stack([deviance, slope, 2 * model.curvature(eta, y)]) * w[None]).sum(1)
