"""One curve: from a basis, a penalty and a shape to the engine, and back to a spline."""

from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..bases import Basis, CSpline, Polynomial, Spline
from ..bases._knotted import KnotBasis
from ..dispatch import Array, Flag, namespace, stop_gradient
from ..inputs import live_extent
from ..model.designs import AbstractDesign, curve_design
from ..model.likelihoods import AbstractLikelihood, Gaussian
from ..model.model import Model
from ..model.penalties import Lasso, Penalty, Ridge, lasso_columns, shrunk_coef
from ..model.shapes import Shape
from ..trees import Node, replace
from .equations import RowSums
from .lasso import Path
from .passes import Data, first_pass
from .solution import Solution, read_sums, solve_model
from .status import Status, gravest


class Curve(Node):
    """A model of one term, which holds its own constant. The basis is placed."""

    basis: Basis
    penalty: Penalty | None = None
    shape: Shape = eqx.field(static=True, default=())
    likelihood: AbstractLikelihood = Gaussian()

    def covering(self, data: Data) -> Self:
        return replace(self, basis=covering_rows(self.basis, data.columns[0], data.weights))

    def model(self, design: AbstractDesign | None = None) -> Model:
        return Model.of_curve(self.basis, self.penalty, self.shape, self.likelihood, design)

    def read(self, data: Data, tails: bool = True) -> RowSums:
        """The first pass over the rows. Without `tails`, they must all lie inside the boundary."""
        frame = self.basis.frame()
        design = curve_design(frame, len(data.y), tails)
        return first_pass(design, self.likelihood, frame.size, data, self._like)

    def solve(self, data: Data | None, sums: RowSums | None = None, tails: bool = True) -> Solution:
        """From the rows, or from the sums of a first pass over them, or both."""
        model = self.model(None if data is None else curve_design(self.basis.frame(), len(data.y), tails))
        if sums is None:
            assert data is not None
            sums = read_sums(model, data, self._like)
        solution = solve_model(model, data, sums)
        troubles = {Status.BAD_MODEL: is_malformed(self.basis, self.penalty)}
        if sums.outside is not None and not follows_outside(self.basis, self.shape):
            troubles[Status.OUTSIDE] = sums.outside > 0
        return solution._replace(status=gravest(namespace(sums.level), troubles, solution.status))

    @property
    def has_errors(self) -> bool:
        """A lasso chooses its terms from the same data, so no formula gives its standard errors."""
        return not isinstance(self.penalty, Lasso)

    @property
    def one(self) -> Float[Array, " p"]:
        """The constant, in the basis's frame."""
        assert self.basis.boundary is not None
        return self.basis.frame().one.astype(self.basis.boundary.dtype)

    @property
    def _like(self) -> Array:
        """A curve is solved in the namespace and dtype of its basis."""
        assert self.basis.boundary is not None
        return self.basis.boundary[0]

    def frame_coef(self, solution: Solution) -> Float[Array, " p"]:
        return solution.coef + solution.sums.level * self.one

    def coef(self, solution: Solution) -> Float[Array, " df"]:
        """As users see them."""
        weights = None if solution.weights is None else solution.weights[:, None]
        return reported_coef(self.basis, self.penalty, self.frame_coef(solution)[:, None], weights)[:, 0]

    def spline(self, solution: Solution) -> Spline:
        basis = self.basis
        spline = Spline.from_frame(basis, self.frame_coef(solution), level_tails="nonnegative" in self.shape)
        if not isinstance(self.penalty, Ridge | Lasso) or spline.basis is not basis:
            return spline
        coef = self.coef(solution)
        own = coef[-basis.columns_count :]
        return replace(spline, coef=own, intercept=coef[0] if len(coef) > len(own) else spline.intercept)

    def path(self, solution: Solution) -> Path:
        """The lasso's, with coefficients as users see them."""
        path = solution.path or replace(self, penalty=Lasso()).solve(None, solution.sums).path
        assert path is not None
        curves = lasso_columns(self.basis)[0] @ path.coef.T + solution.sums.level * self.one[:, None]
        return path._replace(coef=reported_coef(self.basis, self.penalty, curves, path.coef.T).T)


def reported_coef(
    basis: Basis, penalty: Penalty | None, coef: Float[Array, "p curves"], weights: Array | None = None
) -> Float[Array, "df curves"]:
    """Frame coefficients as users see them: any added terms, then the basis's own."""
    if isinstance(penalty, Ridge):
        return shrunk_coef(basis, coef)
    if not isinstance(penalty, Lasso) or weights is None:
        return basis.from_frame(coef)
    # The lasso's own weights hold its exact zeros. The free terms are what is left of the curve.
    xp = namespace(coef, weights)
    n_free = max(basis.unshrunk, 1)
    shrunk = weights[n_free:]
    if basis.unshrunk:
        return xp.concatenate([basis.from_frame(coef)[:n_free], shrunk])
    return xp.concatenate([(coef - basis.to_frame(shrunk))[:1], shrunk])


def follows_outside(basis: Basis, shape: Shape = ()) -> bool:
    """Whether a model is still a combination of its frame outside the boundary."""
    if basis.periodic or not isinstance(basis, KnotBasis):
        return basis.periodic or "nonnegative" not in shape
    refused = ("zero", "nan", "constant") if isinstance(basis, CSpline) else ("zero", "nan")
    return basis.extrapolate not in refused and "nonnegative" not in shape


def follows_rows(basis: Basis) -> bool:
    """Plain powers need no placing, so they are solved on whatever interval their rows cover."""
    return isinstance(basis, Polynomial) and basis.recurrence is None


def covering_rows(basis: Basis, x: Array, weights: Array | None) -> Basis:
    return covering(basis, stop_gradient(live_extent(x, weights))) if follows_rows(basis) else basis


def covering(basis: Basis, extent: Float[Array, " 2"]) -> Basis:
    """A polynomial basis on that interval, widened if it is empty."""
    xp = namespace(extent)
    info = np.finfo(extent.dtype)
    low, high = xp.where(xp.isfinite(extent).all(), extent, 0)
    high = xp.maximum(high, low + 4 * info.eps * abs(low) + info.tiny**0.5)
    return replace(basis, boundary=xp.stack([low, high]))


def is_malformed(basis: Basis, penalty: Penalty | None) -> Flag | bool:
    """What the constructors refuse when they can see values, and must let by under a trace."""
    xp = namespace(basis, penalty)
    if xp is np:
        return False
    is_sound = xp.asarray(True)
    if isinstance(basis, KnotBasis):
        assert basis.knots is not None and basis.boundary is not None
        low, high = basis.boundary
        is_sound &= (low < high) & ((basis.knots > low) & (basis.knots < high)).all()
    if penalty is not None and penalty.lam is not None:
        is_sound &= penalty.lam >= 0
    return ~is_sound
