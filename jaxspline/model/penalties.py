"""The penalties that users name, and the matrix that each one stands for."""

from functools import cache
from math import perm
from typing import Any, Literal, Self, TypeAlias, final

import equinox as eqx
import numpy as np
import scipy

from ..bases import Basis, TruncatedPower
from ..bases._basis import show
from ..bases._frames import BSplineFrame, FormulaCurves, FormulaFrame, Frame, apply
from ..bases._powers import powers_as_bsplines
from ..dispatch import Array, namespace
from ..inputs import as_count, as_positive, check_choice
from ..kernels.bsplines import blossom, nonzero, taylor, windows
from ..kernels.rows import map_rows
from ..trees import Module, replace
from .criteria import GCV, REML, AbstractCriterion, TargetDf


@final
class Smooth(Module):
    """A roughness penalty: the fit minimises sum(w r^2) + lam * roughness.

    Args:
        lam: In x's own units, as in SciPy. With neither `lam` nor `df`, it is chosen from the data.
        df: The effective degrees of freedom to reach, the constant included.
        by: How to choose lam: "reml" or "gcv".
        order: Which derivative or difference to penalise. It is capped at the degree.
        kind: "derivative" integrates the square of that derivative over the boundary. "difference" sums the
            squared differences of the coefficients of B-splines whose knots continue past the boundary
            (P-splines). Steps always use first differences.
    """

    lam: Array | None
    df: Array | None
    by: str = eqx.field(static=True)
    order: int = eqx.field(static=True)
    kind: str = eqx.field(static=True)

    def __init__(
        self,
        lam: Any = None,
        *,
        df: Any = None,
        by: Literal["reml", "gcv"] = "reml",
        order: int = 2,
        kind: Literal["derivative", "difference"] = "derivative",
    ) -> None:
        if lam is not None and df is not None:
            raise ValueError("Give only one of lam and df=.")
        check_choice("by", by, ("reml", "gcv"))
        check_choice("kind", kind, ("derivative", "difference"))
        self.lam, self.df = _check_lam(lam), None if df is None else as_positive("df", df)
        self.by, self.order, self.kind = by, as_count("order", order, 1), kind

    def at(self, lam: Array) -> Self:
        """The same penalty with its lam settled."""
        return replace(self, lam=lam, df=None)

    def criterion(self, known_scale: bool, is_alone: bool = True) -> AbstractCriterion | None:
        """What chooses lam, unless it is given. `is_alone` says whether the model has no other term."""
        if self.lam is not None:
            return None
        if self.df is not None:
            return TargetDf(self.df)
        return REML(known_scale) if self.by == "reml" else GCV()

    def __repr__(self) -> str:
        choice = f'by="{self.by}"' if self.df is None else f"df={show(self.df)}"
        options = [choice if self.lam is None else f"lam={show(self.lam)}"]
        options += [f"order={self.order}"] * (self.order != 2) + [f'kind="{self.kind}"'] * (
            self.kind != "derivative"
        )
        return f"Smooth({', '.join(options)})"


class _Shrinkage(Module):
    lam: Array | None = None

    def __init__(self, lam: Any = None) -> None:
        self.lam = _check_lam(lam)

    def at(self, lam: Array) -> Self:
        """The same penalty with its lam settled."""
        return replace(self, lam=lam)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.lam is None else f'lam={show(self.lam)}'})"


@final
class Ridge(_Shrinkage):
    """The penalty lam * sum(c^2). With no `lam`, GCV chooses it.

    The model keeps a free constant. On `TruncatedPower`, only the knot terms are penalised.
    """

    def criterion(self, known_scale: bool, is_alone: bool = True) -> AbstractCriterion | None:
        """As `Smooth.criterion`. Several lams are always chosen together, by REML."""
        if self.lam is not None:
            return None
        return GCV() if is_alone else REML(known_scale)


@final
class Lasso(_Shrinkage):
    """The penalty lam * sum(|c|), which sets coefficients exactly to zero. With no `lam`, BIC chooses it.

    The model keeps a free constant. On `TruncatedPower`, only the knot terms are penalised, so it selects
    knots.
    """


Penalty: TypeAlias = Smooth | Ridge | Lasso


def lam_of(penalty: Penalty) -> Array:
    """Of a penalty whose lam is settled."""
    assert penalty.lam is not None
    return penalty.lam


def criterion_of(penalty: Penalty) -> str:
    """What chooses a lam that is left open."""
    return penalty.by if isinstance(penalty, Smooth) else "gcv" if isinstance(penalty, Ridge) else "bic"


def choice_note(penalty: Penalty | None) -> tuple[str, ...]:
    """For a summary, what chose a lam that the user left open."""
    if penalty is None or penalty.lam is not None or getattr(penalty, "df", None) is not None:
        return ()
    return (f"lam was chosen by {criterion_of(penalty).upper()}.",)


def _check_lam(lam: Any) -> Array | None:
    return None if lam is None else as_positive("lam", lam, or_zero=True)


def check_penalty(penalty: Any) -> None:
    if penalty is not None and not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be Smooth(), Ridge(), Lasso() or None; got {penalty!r:.80}.")


def default_penalty(basis: Any, penalty: Penalty | None) -> Penalty | None:
    """A basis with no size, or with a knot at every x, is smoothed unless the user says otherwise."""
    is_smoothed = isinstance(basis, Basis) and (basis.df is None or basis.follows_every_x)
    return Smooth() if penalty is None and is_smoothed else penalty


def penalty_root(basis: Basis, penalty: Smooth | Ridge) -> Array:
    """R such that the penalty is |R c|^2, for coefficients c in the basis's frame."""
    frame = basis.frame()
    if isinstance(penalty, Ridge):
        return shrunk_coef(basis, _identity(frame))[max(basis.unshrunk, 1) :]
    if isinstance(frame, FormulaFrame):
        if penalty.kind == "difference":
            raise ValueError(
                f'kind="difference" needs B-splines, which {basis!r} lacks. Use kind="derivative".'
            )
        return _quadrature_root(frame, penalty.order)
    assert isinstance(frame, BSplineFrame)
    order = min(penalty.order, max(frame.degree, 1))
    use_differences = penalty.kind == "difference" or frame.degree == 0
    return _difference_root(frame, order) if use_differences else _derivative_root(frame, order)


def tie_breaker(basis: Basis) -> Array:
    """The roughness that picks among equally good fits: curvature, or less if the basis may kink or jump."""
    frame = basis.frame()
    smoothness = frame.degree + 1 - getattr(basis, "repeats", 1) if isinstance(frame, BSplineFrame) else 2
    return penalty_root(
        basis, Smooth(order=min(smoothness, 2)) if smoothness else Smooth(order=1, kind="difference")
    )


def shrunk_coef(basis: Basis, coef: Array) -> Array:
    """A ridge model's coefficients. If the basis spans the constant, as much as helps moves to a free one."""
    model = basis.from_frame(coef)
    if basis.unshrunk:
        return model
    one = basis.from_frame(basis.frame().one[:, None].astype(coef.dtype))
    level = one.T @ model / (one**2).sum()
    return namespace(model).concatenate([level, model - one * level])


def lasso_columns(basis: Basis) -> tuple[Array, int]:
    """The model's columns in the frame, and how many leading ones are not penalised."""
    frame, xp = basis.frame(), namespace(basis)
    assert basis.boundary is not None
    own = basis.to_frame(xp.eye(basis.columns_count, dtype=basis.boundary.dtype))
    free = [frame.one[:, None].astype(own.dtype)]
    if isinstance(basis, TruncatedPower) or basis.added == 2:
        # Only the span of the free columns matters, and raw powers of years would lose it.
        low, high = basis.boundary
        centred = replace(frame, t=(frame.t - (low + high) / 2) / (high - low))  # pyright: ignore
        free = [powers_as_bsplines(centred)[:, : basis.unshrunk]]  # pyright: ignore
    return xp.concatenate([*free, own[:, basis.unshrunk - basis.added :]], axis=1), max(basis.unshrunk, 1)


def _identity(frame: Frame) -> Array:
    like = frame.t if isinstance(frame, BSplineFrame) else getattr(frame, "extent")  # noqa: B009
    return namespace(frame).eye(frame.size, dtype=like.dtype)


@cache
def _gauss(count: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = scipy.special.roots_legendre(count)
    return ((1 + nodes) / 2).astype(dtype), (weights / 2).astype(dtype)


def _derivative_root(frame: BSplineFrame, order: int) -> Array:
    xp, spans, size = namespace(frame), frame.span_index, frame.degree + 1
    if xp is np and abs(np.log10(length := np.ptp(frame.breaks))) * (2 * order - 1) > 270:
        raise ValueError(f"x spans {length:.3g}, and a roughness in such units overflows. Rescale x.")
    nodes, weights = _gauss(size - order, frame.t.dtype)
    at_nodes = np.stack([perm(k, order) * nodes ** max(k - order, 0) * weights**0.5 for k in range(size)], 1)
    series = taylor(frame.t, spans, frame.identity(len(spans)))[:, 0]
    local = xp.einsum("gk,ksj->sgj", at_nodes, series) * nonzero(xp.diff(frame.breaks))[:, None, None] ** (
        0.5 - order
    )
    offset = (np.arange(frame.size) - spans[:, None])[:, None]
    placed = xp.take_along_axis(local, np.clip(offset, 0, size - 1), axis=2) * (
        (offset >= 0) & (offset < size)
    )
    return placed.reshape(-1, frame.size)


def _difference_root(frame: BSplineFrame, order: int) -> Array:
    xp, degree, identity = namespace(frame), frame.degree, _identity(frame)
    if frame.cycle:
        return xp.diff(identity[frame.free[np.arange(frame.cycle + order) % frame.cycle]], order, axis=0)
    breaks, steps = frame.breaks, np.arange(1, degree + 1, dtype=frame.t.dtype)
    before, after = (
        breaks[0] - (breaks[1] - breaks[0]) * steps[::-1],
        breaks[-1] + (breaks[-1] - breaks[-2]) * steps,
    )
    open_knots = xp.concatenate([before, breaks, after])
    # Only the coefficients at each end change, and each is the polar form of the end span at its knots.
    first, last = np.arange(degree), np.arange(max(degree, frame.size - degree), frame.size)
    spans = np.r_[0 * first, 0 * last + frame.size - degree - 1]
    points = windows(open_knots, degree, np.r_[first, last] + 1)[..., None]
    ends = blossom(
        windows(frame.t, 2 * degree, spans + 1)[..., None], windows(identity, degree + 1, spans), points
    )
    opened = xp.concatenate([ends[:degree], identity[degree : frame.size - len(last)], ends[degree:]])
    return xp.diff(opened, order, axis=0)


def _quadrature_root(frame: FormulaFrame, order: int) -> Array:
    nodes, weights = _gauss(4 * frame.size, frame.extent.dtype)
    low, high = frame.extent
    values = map_rows(
        apply, FormulaCurves(frame.formula, None, order), low + (high - low) * nodes, (frame.size,)
    )
    return values * (weights * (high - low))[:, None] ** 0.5
