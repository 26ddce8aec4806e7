"""Fits as text."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..bases import Basis, Fourier, Polynomial
from ..bases._basis import show
from ..bases._knotted import KnotBasis
from ..exceptions import UndefinedStatistic
from .statistics import Regression

if TYPE_CHECKING:
    from .additive_result import AdditiveFit
    from .result import Fit


class Text(str):
    """A string that shows itself unquoted at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Names flush left and numbers flush right. NaN is left blank."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justified = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in justified)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    return "" if np.isnan(value) else f"{value:.6g}"


def p_value(p: float) -> str:
    return "" if np.isnan(p) else "<2e-16" if p < 2e-16 else f"{p:.3g}"


def if_defined(*lines: Callable[[], str]) -> list[str]:
    found = []
    for line in lines:
        try:
            found.append(line())
        except UndefinedStatistic:
            continue
    return found


def coefficient_table(fit: Regression, shown: Any = slice(None)) -> str:
    names, letter = np.array(fit.coef_names, object)[shown], "z" if fit.likelihood.known_scale else "t"
    if fit.saturated and letter == "t":
        return table(["", "Estimate"], zip(names, fit.coef[shown], strict=True))
    coef, se, t, p = (values[shown] for values in (fit.coef, fit.coef_se, *fit.wald()))
    rows = zip(names, coef, se, (f"{value:.3f}" for value in t), map(p_value, p), strict=True)
    return table(["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"], rows)


def closing_lines(fit: Regression) -> list[str]:
    if fit.estimator == "loss":
        # Sums of squares say nothing of a curve that minimises another loss.
        lines = []
    elif fit.likelihood.is_quadratic:
        lines = if_defined(
            lambda: (
                f"Residual standard error: {fit.sigma:.4g} on {round(fit.df_resid, 2):.10g} degrees of "
                "freedom"
            ),
            lambda: f"Multiple R-squared: {fit.r2:.4g},  Adjusted R-squared: {fit.adj_r2:.4g}",
            lambda: (
                f"F-statistic: {fit.f_statistic:.4g} on {fit.rank - 1} and {fit.n - fit.rank} DF,  "
                f"p-value: {p_value(fit.f_p_value)}"
            ),
        )
    else:
        lines = if_defined(
            lambda: (
                f"Deviance: {fit.deviance:.6g} on {round(fit.df_resid, 2):.10g} degrees of freedom,  "
                f"null deviance: {fit.scores.null_deviance:.6g}"
            ),
            lambda: f"Deviance explained: {fit.r2:.4g},  dispersion: {fit.sigma**2:.4g}",
        )
    lines += if_defined(lambda: f"AIC: {fit.aic:.2f},  BIC: {fit.bic:.2f},  GCV: {fit.gcv:.6g}")
    return lines + ["The fit did not converge."] * (not fit.converged)


def heading(fit: Regression, response: str, predictors: Iterable[str]) -> str:
    family = "" if fit.likelihood.is_quadratic else f",  {fit.family} with {fit.likelihood.link.name} link"
    formula = f"{_cell(response)} ~ {' + '.join(map(_cell, predictors))}"
    return f"{formula}{family},  n = {fit.n:,},  edf = {fit.edf:.4g}"


def describe(fit: "Fit") -> Text:
    head = [
        heading(fit, fit.labels.y, [fit.labels.x]),
        f"Basis: {fit.basis!r}",
        f"Penalty: {fit.penalty or 'none'}",
    ]
    head += [f"Shape: {', '.join(fit.shape)}"] * bool(fit.shape)
    if fit.labels.dates:
        head.append(
            f"{_cell(fit.labels.x)} is in days since 1970-01-01, from {' to '.join(as_dates(fit.domain))}."
        )
    if fit.estimator == "plain" and fit.rank < len(fit.coef):
        head.append(f"Rank {fit.rank} of {len(fit.coef)}: this is the smoothest of many equally good fits.")
    return Text(
        "\n\n".join(["\n".join([*head, *fit.notes]), *_tables(fit), "\n".join(closing_lines(fit))]).rstrip()
    )


def describe_additive(fit: "AdditiveFit") -> Text:
    head = [heading(fit, fit.labels.y, [effect.name for effect in fit.effects]), *fit.notes]
    known = fit.likelihood.known_scale
    rows = []
    for effect in fit.effects:
        block, statistic = effect.block, effect.statistic / (1 if known else max(effect.test_df, 1))
        kind = " x ".join(map(_basis_name, block.bases)) or "Factor"
        kind += "".join(f", {name}" for name in block.shape)
        lam = ", ".join(f"{lam:.3g}" for lam in effect.lam)
        rows.append(
            (
                effect.name,
                kind,
                lam,
                round(float(effect.edf), 3),
                effect.test_df,
                f"{statistic:.4g}",
                p_value(effect.p_value),
            )
        )
    terms = table(["Term", "Basis", "lam", "edf", "Test df", "Chi.sq" if known else "F", "p-value"], rows)
    terms += "\nTests of penalised and shaped terms are approximate." * (fit.estimator != "plain")
    return Text(
        "\n\n".join(
            ["\n".join(head), coefficient_table(fit, fit.parametric), terms, "\n".join(closing_lines(fit))]
        )
    )


def _basis_name(basis: Basis) -> str:
    """As a user would write it, with a size in place of its knots."""
    if isinstance(basis, Polynomial):
        return f"Polynomial({basis.degree})"
    if isinstance(basis, Fourier):
        return repr(basis)
    options = [f"df={basis.df}"]
    if isinstance(basis, KnotBasis):
        own = basis._own_options()
        options[:0] = [f"{name}={value}" for name, value in own.items() if value is not None]
        if basis.period is not None:
            options.append(f"period={show(basis.period)}")
    return f"{type(basis).__name__}({', '.join(options)})"


def as_dates(days: Any) -> list[str]:
    return list(np.datetime_as_string(np.round(days * 86_400).astype("datetime64[s]"), "auto"))


def _tables(fit: "Fit") -> list[str]:
    if fit.estimator == "free knots":
        return if_defined(lambda: _knot_table(fit), lambda: _slope_table(fit))
    if fit.estimator == "lasso":
        kept = [(name, value) for name, value in zip(fit.coef_names, fit.coef, strict=True) if value]
        return [
            table(["", "Estimate"], kept) + f"\nThe other {len(fit.coef) - len(kept)} coefficients are zero."
        ]
    return [coefficient_table(fit)] if fit.estimator == "plain" else []


def _knot_table(fit: "Fit") -> str:
    places = as_dates(fit.knots) if fit.labels.dates else fit.knots
    # A knot that could be anywhere between its neighbours marks no change that the data can show.
    ends = np.r_[fit.domain[0], fit.knots, fit.domain[1]]
    marks = np.where(2 * fit.knot_se > ends[2:] - ends[:-2], "poorly determined: try fewer knots", "")
    rows = (
        (f"Knot {k + 1}", *row) for k, row in enumerate(zip(places, fit.knot_se, marks.tolist(), strict=True))
    )
    return table(["", "Estimate", "Std. Error", ""], rows)


def _slope_table(fit: "Fit") -> str:
    ends, *slopes = fit.segments
    ends = as_dates(ends) if fit.labels.dates else [f"{end:.6g}" for end in ends]
    names = (f"{low} to {high}" for low, high in pairwise(ends))
    return table(
        ["Segment", "Slope", "Std. Error", "Change in slope", "Std. Error"], zip(names, *slopes, strict=True)
    )
