"""Tests between nested fits."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy
from jaxtyping import Float

from ..bases._frames import apply
from ..bases._spline import fine_grid
from ..kernels.rows import map_rows
from ..model.likelihoods import FAMILIES
from .result import Fit
from .summary import Text, p_value, table

# Fits to the same rows agree on the null deviance to within this share.
_SAME_DATA_TOLERANCE = 1e-8
# A column that peaks at 1 lies in another basis's span if it can be matched to within this.
_NESTED_TOLERANCE = 1e-7
# A column that is zero on the whole grid is still divided by its peak.
_LEAST_PEAK = 1e-300


@dataclass(frozen=True, repr=False)
class Anova:
    """R's table, an entry a fit. `f` and `p` test each against the one before, so they start with NaN.

    For a family other than the Gaussian, `rss` holds deviances. If its scale is known, `p` is from
    chi-squared, and `f` is the change in deviance for each degree of freedom.
    """

    df_resid: Float[np.ndarray, " fits"]
    rss: Float[np.ndarray, " fits"]
    f: Float[np.ndarray, " fits"]
    p: Float[np.ndarray, " fits"]
    family: str = "gaussian"

    def summary(self) -> Text:
        sums = (self.df_resid, self.rss)
        changes = [_drops(column) for column in sums]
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
        if not _have_same_data(first, second):
            raise ValueError(
                f"Fits {number} and {number + 1} differ in their rows, y, weights or family. Fit the same "
                "data."
            )
        if not _is_nested(*sorted((first, second), key=lambda fit: len(fit.coef))):
            raise ValueError(
                f"Fits {number} and {number + 1} are not nested: {first.basis!r} and {second.basis!r}. Give "
                "the larger all the knots of the smaller, or compare them by aic or cross_validate."
            )
    df_resid = np.array([fit.df_resid for fit in fits])
    rss = np.array([fit.deviance for fit in fits])
    largest = fits[df_resid.argmin()]
    df = _drops(df_resid)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_square = np.maximum(_drops(rss) / df, 0)
        f = np.where(df != 0, mean_square / largest.sigma**2, np.nan)
    if largest.likelihood.known_scale:
        p = scipy.special.chdtrc(abs(df), f * abs(df))
    else:
        p = scipy.special.fdtrc(abs(df), largest.df_resid, f)
    return Anova(df_resid, rss, f, p, largest.family)


def _drops(column: np.ndarray) -> np.ndarray:
    """How far each entry is below the one before."""
    return -np.diff(column, prepend=np.nan)


def _have_same_data(first: Fit, second: Fit) -> bool:
    if first.n != second.n or first.family != second.family:
        return False
    totals = (first.scores.null_deviance, second.scores.null_deviance)
    return bool(np.isclose(*totals, rtol=_SAME_DATA_TOLERANCE, atol=0))


def _is_nested(small: Fit, large: Fit) -> bool:
    domains = [fit.domain for fit in (small, large) if not fit.basis.periodic] or [small.domain, large.domain]
    extent = np.array([np.min(domains), np.max(domains)])
    grid = np.unique(np.concatenate([fine_grid(fit.basis, extent) for fit in (small, large)]))
    inner = _model_matrix(small, grid)
    outer = _model_matrix(large, grid)
    projected = outer @ np.linalg.lstsq(outer, inner)[0]
    return bool(abs(inner - projected).max() < _NESTED_TOLERANCE)


def _model_matrix(fit: Fit, x: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n p"]:
    """With each column scaled to peak at 1."""
    frame = fit.basis.frame()
    subspace = frame.subspace()
    if subspace is None:
        subspace = np.eye(frame.size)
    columns = frame.curves(subspace, 0, len(x))
    matrix = np.nan_to_num(map_rows(apply, columns, x, subspace.shape[1:]))
    return matrix / np.maximum(abs(matrix).max(0), _LEAST_PEAK)
