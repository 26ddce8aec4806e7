"""The penalties that users name, and which coefficients each one acts on."""

from typing import Any, ClassVar, Literal, Self, TypeAlias, final

import equinox as eqx
from jaxtyping import Float

from ..bases import Basis, TruncatedPower
from ..bases._basis import show
from ..bases._frames import BSplineFrame, FormulaFrame
from ..bases._knotted import KnotBasis
from ..bases._powers import powers_as_bsplines
from ..dispatch import Array, namespace
from ..inputs import as_count, as_positive, check_choice
from ..trees import Module, replace
from .criteria import GCV, REML, AbstractCriterion, TargetDf
from .roughness import derivative_root, difference_root, frame_identity, quadrature_root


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
            (the P-splines of Eilers and Marx, 1996). Steps always use first differences.
    """

    lam: Float[Array, ""] | None
    df: Float[Array, ""] | None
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
        self.lam = _check_lam(lam)
        self.df = None if df is None else as_positive("df", df)
        self.by = by
        self.order = as_count("order", order, 1)
        self.kind = kind

    @property
    def chosen_by(self) -> str | None:
        """The name of what chooses lam, if the data do."""
        return self.by if self.lam is None and self.df is None else None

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
        if self.lam is not None:
            options = [f"lam={show(self.lam)}"]
        elif self.df is not None:
            options = [f"df={show(self.df)}"]
        else:
            options = [f'by="{self.by}"']
        if self.order != 2:
            options.append(f"order={self.order}")
        if self.kind != "derivative":
            options.append(f'kind="{self.kind}"')
        return f"Smooth({', '.join(options)})"


class _Shrinkage(Module):
    lam: Float[Array, ""] | None = None
    _default_criterion: ClassVar[str]

    def __init__(self, lam: Any = None) -> None:
        self.lam = _check_lam(lam)

    @property
    def chosen_by(self) -> str | None:
        """The name of what chooses lam, if the data do."""
        return self._default_criterion if self.lam is None else None

    def at(self, lam: Array) -> Self:
        """The same penalty with its lam settled."""
        return replace(self, lam=lam)

    def __repr__(self) -> str:
        option = "" if self.lam is None else f"lam={show(self.lam)}"
        return f"{type(self).__name__}({option})"


@final
class Ridge(_Shrinkage):
    """The penalty lam * sum(c^2). With no `lam`, GCV chooses it.

    The model keeps a free constant. On `TruncatedPower`, only the knot terms are penalised.
    """

    _default_criterion: ClassVar[str] = "gcv"

    def criterion(self, known_scale: bool, is_alone: bool = True) -> AbstractCriterion | None:
        """As `Smooth.criterion`. Several lams are always chosen together, by REML."""
        if self.lam is not None:
            return None
        return GCV() if is_alone else REML(known_scale)


@final
class Lasso(_Shrinkage):
    """The penalty lam * sum(|c|), which sets coefficients exactly to zero. With no `lam`, BIC chooses it.

    The model keeps a free constant. On `TruncatedPower`, only the knot terms are penalised, so it selects
    knots. See Tibshirani (1996), "Regression shrinkage and selection via the lasso".
    """

    _default_criterion: ClassVar[str] = "bic"


Penalty: TypeAlias = Smooth | Ridge | Lasso


def lam_of(penalty: Penalty) -> Array:
    """Of a penalty whose lam is settled."""
    assert penalty.lam is not None
    return penalty.lam


def choice_note(penalty: Penalty | None) -> tuple[str, ...]:
    """For a summary, what chose a lam that the user left open."""
    if penalty is None or penalty.chosen_by is None:
        return ()
    return (f"lam was chosen by {penalty.chosen_by.upper()}.",)


def _check_lam(lam: Any) -> Array | None:
    return None if lam is None else as_positive("lam", lam, or_zero=True)


def check_penalty(penalty: Any) -> None:
    if penalty is not None and not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be Smooth(), Ridge(), Lasso() or None; got {penalty!r:.80}.")


def default_penalty(basis: Any, penalty: Penalty | None) -> Penalty | None:
    """A basis with no size, or with a knot at every x, is smoothed unless the user says otherwise."""
    is_smoothed = isinstance(basis, Basis) and (basis.df is None or basis.follows_every_x)
    if penalty is None and is_smoothed:
        return Smooth()
    return penalty


def penalty_root(basis: Basis, penalty: Smooth | Ridge) -> Float[Array, "rows frame"]:
    """R such that the penalty is |R c|^2, for coefficients c in the basis's frame."""
    frame = basis.frame()
    if isinstance(penalty, Ridge):
        n_unpenalised = max(basis.unshrunk, 1)
        return shrunk_coef(basis, frame_identity(frame))[n_unpenalised:]
    if isinstance(frame, FormulaFrame):
        if penalty.kind == "difference":
            raise ValueError(
                f'kind="difference" needs B-splines, which {basis!r} lacks. Use kind="derivative".'
            )
        return quadrature_root(frame, penalty.order)
    assert isinstance(frame, BSplineFrame)
    order = min(penalty.order, max(frame.degree, 1))
    if penalty.kind == "difference" or frame.degree == 0:
        return difference_root(frame, order)
    return derivative_root(frame, order)


def tie_breaker(basis: Basis) -> Float[Array, "rows frame"]:
    """The roughness that picks among equally good fits: curvature, or less if the basis may kink or jump."""
    frame = basis.frame()
    order = 2
    if isinstance(frame, BSplineFrame):
        repeats = basis.repeats if isinstance(basis, KnotBasis) else 1
        order = min(frame.degree + 1 - repeats, order)
    if not order:
        return penalty_root(basis, Smooth(order=1, kind="difference"))
    return penalty_root(basis, Smooth(order=order))


def shrunk_coef(basis: Basis, coef: Array) -> Array:
    """A ridge model's coefficients. If the basis spans the constant, as much as helps moves to a free one."""
    model = basis.from_frame(coef)
    if basis.unshrunk:
        return model
    one = basis.from_frame(basis.frame().one[:, None].astype(coef.dtype))
    level = one.T @ model / (one**2).sum()
    return namespace(model).concatenate([level, model - one * level])


def lasso_columns(basis: Basis) -> tuple[Float[Array, "frame p"], int]:
    """The model's columns in the frame, and how many leading ones are not penalised."""
    frame = basis.frame()
    xp = namespace(basis)
    assert basis.boundary is not None
    own = basis.to_frame(xp.eye(basis.columns_count, dtype=basis.boundary.dtype))
    unpenalised = frame.one[:, None].astype(own.dtype)
    if isinstance(basis, TruncatedPower) or basis.added == 2:
        # Only the span of these columns matters, and raw powers of years would lose it.
        assert isinstance(frame, BSplineFrame)
        low, high = basis.boundary
        centred = replace(frame, t=(frame.t - (low + high) / 2) / (high - low))
        unpenalised = powers_as_bsplines(centred)[:, : basis.unshrunk]
    penalised = own[:, basis.unshrunk - basis.added :]
    return xp.concatenate([unpenalised, penalised], axis=1), max(basis.unshrunk, 1)
