"""Tests between nested fits."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy

from ..bases._frames import apply
from ..bases._spline import fine_grid
from ..kernels.rows import map_rows
from ..model.likelihoods import FAMILIES
from .result import Fit
from .summary import Text, p_value, table


@dataclass(frozen=True, repr=False)
class Anova:
    """R's table, an entry a fit. `f` and `p` test each against the one before, so they start with NaN.

    For a family other than the Gaussian, `rss` holds deviances. If its scale is known, `p` is from
    chi-squared, and `f` is the change in deviance for each degree of freedom.
    """

    df_resid: np.ndarray
    rss: np.ndarray
    f: np.ndarray
    p: np.ndarray
    family: str = "gaussian"

    def summary(self) -> Text:
        sums = (self.df_resid, self.rss)
        changes = [-np.diff(column, prepend=np.nan) for column in sums]
        if FAMILIES[self.family].is_quadratic:
            headings = ["Res.Df", "RSS", "Df", "Sum of Sq"]
        else:
            headings = ["Resid. Df", "Resid. Dev", "Df", "Deviance"]
        columns = {"": map(str, range(1, len(self.rss) + 1))}
        columns |= dict(zip(headings, [*sums, *changes], strict=True))
        if FAMILIES[self.family].known_scale:
            columns |= {"Pr(>Chi)": map(p_value, self.p)}
        else:
            columns |= {"F": self.f, "Pr(>F)": map(p_value, self.p)}
        return Text(table(list(columns), zip(*columns.values(), strict=True)))

    def __repr__(self) -> str:
        return self.summary()


def anova(*fits: Fit) -> Anova:
    """Tests between unpenalised fits to the same rows, each nested in the next, as R's `anova` does.

    Example:
        >>> from jaxspline import Polynomial, fit
        >>> x, y = [0, 1, 2, 3, 4], [0, 1, 5, 8, 16]
        >>> anova(fit(x, y, Polynomial(1)), fit(x, y, Polynomial(2))).df_resid
        array([3., 2.])
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova needs two or more results of fit, as separate arguments.")
    for fit in fits:
        fit._check_tests("anova is")
    for number, (first, second) in enumerate(pairwise(fits), 1):
        same_total = np.isclose(first.scores.null_deviance, second.scores.null_deviance, rtol=1e-8, atol=0)
        if first.n != second.n or first.family != second.family or not same_total:
            raise ValueError(
                f"Fits {number} and {number + 1} differ in their rows, y, weights or family. Fit the same "
                "data."
            )
        if not _is_nested(*sorted((first, second), key=lambda fit: len(fit.coef))):
            raise ValueError(
                f"Fits {number} and {number + 1} are not nested: {first.basis!r} and {second.basis!r}. Give "
                "the larger all the knots of the smaller, or compare them by aic or cross_validate."
            )
    df_resid, rss = np.array([(fit.df_resid, fit.deviance) for fit in fits]).T
    largest, df = fits[df_resid.argmin()], -np.diff(df_resid, prepend=np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.where(df != 0, np.maximum(-np.diff(rss, prepend=np.nan) / df, 0) / largest.sigma**2, np.nan)
    if largest.likelihood.known_scale:
        p = scipy.special.chdtrc(abs(df), f * abs(df))
    else:
        p = scipy.special.fdtrc(abs(df), largest.df_resid, f)
    return Anova(df_resid, rss, f, p, largest.family)


def _is_nested(small: Fit, large: Fit) -> bool:
    domains = [fit.domain for fit in (small, large) if not fit.basis.periodic] or [small.domain, large.domain]
    extent = np.array([np.min(domains), np.max(domains)])
    grid = np.unique(np.concatenate([fine_grid(fit.basis, extent) for fit in (small, large)]))
    inner, outer = (_model_matrix(fit, grid) for fit in (small, large))
    return bool(abs(inner - outer @ np.linalg.lstsq(outer, inner)[0]).max() < 1e-7)


def _model_matrix(fit: Fit, x: np.ndarray) -> np.ndarray:
    frame = fit.basis.frame()
    span = frame.subspace()
    span = np.eye(frame.size) if span is None else span
    matrix = np.nan_to_num(map_rows(apply, frame.curves(span, 0, len(x)), x, span.shape[1:]))
    return matrix / np.maximum(abs(matrix).max(0), 1e-300)
