"""Fits as text."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ..bases import Basis, Fourier, Polynomial
from ..bases._basis import show
from ..bases._knotted import KnotBasis
from ..dispatch import Array
from ..exceptions import UndefinedStatistic
from .statistics import AbstractFit

if TYPE_CHECKING:
    from .additive_result import AdditiveFit
    from .result import Fit


# As in R, smaller p values are not told apart.
_LEAST_P_VALUE = 2e-16
_SECONDS_A_DAY = 86_400


class Text(str):
    """A string that shows itself unquoted at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """Names flush left and numbers flush right. NaN is left blank."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *numbers in cells:
        justified = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]
        lines.append("  ".join(justified).rstrip())
    return "\n".join(lines)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    if np.isnan(value):
        return ""
    return f"{value:.6g}"


def p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    if p < _LEAST_P_VALUE:
        return f"<{_LEAST_P_VALUE}"
    return f"{p:.3g}"


def if_defined(*lines: Callable[[], str]) -> list[str]:
    """Those lines whose statistics the fit has."""
    found = []
    for line in lines:
        try:
            found.append(line())
        except UndefinedStatistic:
            continue
    return found


def coefficient_table(fit: AbstractFit, shown: slice | np.ndarray = slice(None)) -> str:
    names = np.array(fit.coef_names, object)[shown]
    coef = fit.coef[shown]
    if fit.saturated and not fit.likelihood.known_scale:
        return table(["", "Estimate"], zip(names, coef, strict=True))
    t, p = fit.wald()
    t_texts = [f"{value:.3f}" for value in t[shown]]
    rows = zip(names, coef, fit.coef_se[shown], t_texts, map(p_value, p[shown]), strict=True)
    letter = "z" if fit.likelihood.known_scale else "t"
    return table(["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"], rows)


def closing_lines(fit: AbstractFit) -> list[str]:
    lines = _goodness_of_fit(fit)
    lines += if_defined(lambda: f"AIC: {fit.aic:.2f},  BIC: {fit.bic:.2f},  GCV: {fit.gcv:.6g}")
    if not fit.converged:
        lines.append("The fit did not converge.")
    return lines


def _goodness_of_fit(fit: AbstractFit) -> list[str]:
    if fit.estimator == "loss":
        # Sums of squares say nothing of a curve that minimises another loss.
        return []
    on_df = f"on {round(fit.df_resid, 2):.10g} degrees of freedom"
    if not fit.likelihood.is_quadratic:
        return if_defined(
            lambda: f"Deviance: {fit.deviance:.6g} {on_df},  null deviance: {fit.scores.null_deviance:.6g}",
            lambda: f"Deviance explained: {fit.r2:.4g},  dispersion: {fit.sigma**2:.4g}",
        )
    on_f_df = f"on {fit.rank - 1} and {fit.n - fit.rank} DF"
    return if_defined(
        lambda: f"Residual standard error: {fit.sigma:.4g} {on_df}",
        lambda: f"Multiple R-squared: {fit.r2:.4g},  Adjusted R-squared: {fit.adj_r2:.4g}",
        lambda: f"F-statistic: {fit.f_statistic:.4g} {on_f_df},  p-value: {p_value(fit.f_p_value)}",
    )


def heading(fit: AbstractFit, response: str, predictors: Iterable[str]) -> str:
    parts = [f"{_cell(response)} ~ {' + '.join(map(_cell, predictors))}"]
    if not fit.likelihood.is_quadratic:
        parts.append(f"{fit.family} with {fit.likelihood.link.name} link")
    parts += [f"n = {fit.n:,}", f"edf = {fit.edf:.4g}"]
    return ",  ".join(parts)


def describe(fit: "Fit") -> Text:
    head = [
        heading(fit, fit.labels.y, [fit.labels.x]),
        f"Basis: {fit.basis!r}",
        f"Penalty: {fit.penalty or 'none'}",
    ]
    if fit.shape:
        head.append(f"Shape: {', '.join(fit.shape)}")
    if fit.labels.dates:
        first, last = as_dates(fit.domain)
        head.append(f"{_cell(fit.labels.x)} is in days since 1970-01-01, from {first} to {last}.")
    if fit.estimator == "plain" and fit.rank < len(fit.coef):
        head.append(f"Rank {fit.rank} of {len(fit.coef)}: this is the smoothest of many equally good fits.")
    return _paragraphs([*head, *fit.notes], _tables(fit), closing_lines(fit))


def describe_additive(fit: "AdditiveFit") -> Text:
    head = [heading(fit, fit.labels.y, [effect.name for effect in fit.effects]), *fit.notes]
    tables = [coefficient_table(fit, fit.parametric), _term_table(fit)]
    return _paragraphs(head, tables, closing_lines(fit))


def _paragraphs(head: list[str], tables: list[str], foot: list[str]) -> Text:
    paragraphs = ["\n".join(head), *tables, "\n".join(foot)]
    return Text("\n\n".join(paragraphs).rstrip())


def _term_table(fit: "AdditiveFit") -> str:
    known_scale = fit.likelihood.known_scale
    rows = []
    for effect in fit.effects:
        block = effect.block
        bases = " x ".join(map(_basis_name, block.bases)) or "Factor"
        kind = ", ".join([bases, *block.shape])
        lams = ", ".join(f"{lam:.3g}" for lam in effect.lam)
        edf = round(float(effect.edf), 3)
        statistic = effect.statistic
        if not known_scale:
            statistic = statistic / max(effect.test_df, 1)
        rows.append(
            (effect.name, kind, lams, edf, effect.test_df, f"{statistic:.4g}", p_value(effect.p_value))
        )
    test = "Chi.sq" if known_scale else "F"
    text = table(["Term", "Basis", "lam", "edf", "Test df", test, "p-value"], rows)
    if fit.estimator != "plain":
        text += "\nTests of penalised and shaped terms are approximate."
    return text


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


def as_dates(days: Array) -> list[str]:
    seconds = np.round(days * _SECONDS_A_DAY).astype("datetime64[s]")
    return list(np.datetime_as_string(seconds, "auto"))


def _tables(fit: "Fit") -> list[str]:
    if fit.estimator == "free knots":
        return if_defined(lambda: _knot_table(fit), lambda: _slope_table(fit))
    if fit.estimator == "lasso":
        return [_lasso_table(fit)]
    if fit.estimator == "plain":
        return [coefficient_table(fit)]
    return []


def _lasso_table(fit: "Fit") -> str:
    kept = [(name, value) for name, value in zip(fit.coef_names, fit.coef, strict=True) if value]
    zeros = len(fit.coef) - len(kept)
    return table(["", "Estimate"], kept) + f"\nThe other {zeros} coefficients are zero."


def _knot_table(fit: "Fit") -> str:
    places = as_dates(fit.knots) if fit.labels.dates else fit.knots
    # A knot that could be anywhere between its neighbours marks no change that the data can show.
    ends = np.r_[fit.domain[0], fit.knots, fit.domain[1]]
    is_loose = 2 * fit.knot_se > ends[2:] - ends[:-2]
    marks = np.where(is_loose, "poorly determined: try fewer knots", "").tolist()
    names = [f"Knot {k + 1}" for k in range(len(places))]
    rows = zip(names, places, fit.knot_se, marks, strict=True)
    return table(["", "Estimate", "Std. Error", ""], rows)


def _slope_table(fit: "Fit") -> str:
    ends, *slopes = fit.segments
    ends = as_dates(ends) if fit.labels.dates else [f"{end:.6g}" for end in ends]
    names = (f"{low} to {high}" for low, high in pairwise(ends))
    header = ["Segment", "Slope", "Std. Error", "Change in slope", "Std. Error"]
    return table(header, zip(names, *slopes, strict=True))
