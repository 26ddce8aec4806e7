"""One fitted term of an additive model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, final

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Float

from ..bases import Spline
from ..core.additive import Coefficients, evaluate, reported_term, skipped_columns, unit_errors
from ..core.covariance import scaled
from ..dispatch import Array
from ..exceptions import UndefinedStatistic
from ..model.terms import Block
from ..tables import Encoded, Key, Table, columns_of, encode, is_table
from ..trees import Node, replace
from .result import warn_outside
from .statistics import NORMAL_DF, band, check_interval, refuse_traced, t_critical
from .terms import ends_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Scalar: TypeAlias = np.float64 | Float[Array, ""]


@final
class Effect(Node):
    """A centred curve or surface on the link scale, or a factor's differences from its first level.

    Call it on the values of its column, of its two columns, or on a frame that holds them.

    Attributes:
        name: What `AdditiveFit.term` and the summary call it.
        edf: Its effective degrees of freedom.
        lam: Its smoothing parameters: none, one, or two for a tensor.
        statistic: The Wald statistic for the term being zero, on `test_df` degrees of freedom.
        domain: The range of each of its columns.
    """

    block: Block
    linear: Coefficients
    edf: Scalar
    lam: Float[np.ndarray, " lams"]
    statistic: Scalar
    test_df: Scalar
    sigma: Scalar
    df_resid: Scalar
    domain: Float[np.ndarray, "columns 2"]
    name: str = eqx.field(static=True)
    level: int | None = eqx.field(static=True)
    dates: tuple[bool, ...] = eqx.field(static=True)

    def __call__(self, *x: Any) -> Array:
        block, data = self._read(x)
        return evaluate([block], data.keys, data.columns, self._as_model().coef)

    def se(self, *x: Any) -> Array:
        """Its standard error."""
        refuse_traced(self.sigma)
        if np.isnan(self.sigma):
            raise UndefinedStatistic(
                "Standard errors are undefined: the fit uses up all its rows. Use fewer columns."
            )
        block, data = self._read(x)
        unit_se = unit_errors([block], data.keys, data.columns, self._as_model())
        return scaled(unit_se, float(self.sigma))

    def interval(self, *x: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Its pointwise band, as `(lower, upper)`."""
        check_interval(level, "confidence")
        return band(self(*x), self.se(*x), t_critical(float(self.df_resid), level))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw it with its band; a surface as contours."""
        from ..plotting import plot_effect

        return plot_effect(self, ax)

    @property
    def p_value(self) -> float:
        """For the term being zero. It is approximate under a penalty, and takes no account of a shape."""
        f_statistic = self.statistic / max(self.test_df, 1)
        return float(scipy.special.fdtrc(self.test_df, min(self.df_resid, NORMAL_DF), f_statistic))

    @property
    def spline(self) -> Spline:
        """A term of one basis as a pure `Spline`, for its derivatives and integrals."""
        if len(self.block.bases) != 1:
            raise TypeError(f"Term {self.name!r} is not one curve, so it has no spline.")
        return Spline.from_frame(self.block.bases[0], self.linear.coef)

    def coefficients(self) -> tuple[list[str], Coefficients]:
        """Its coefficients as users see them, and their names. A constant column gives way to the model's."""
        mapped = reported_term(self.block, np.column_stack(self.linear))
        coef, root, null = np.split(mapped, [1, 1 + self.linear.root.shape[1]], axis=1)
        names = self._names()[skipped_columns(self.block) :]
        return names, Coefficients(coef[:, 0], root, null)

    def _names(self) -> list[str]:
        block = self.block
        if len(block.bases) == 0:
            return [f"{self.name}[{level}]" for level in block.levels or ()]
        if len(block.bases) != 1:
            return [f"{self.name}.{k + 1}" for k in range(len(self.linear.coef))]
        (basis,) = block.bases
        column = str(block.inputs[0])
        names = ["(Intercept)", column][: basis.added] + basis.column_names(column)
        return [self.name if own == column and block.by is None else f"{self.name}.{own}" for own in names]

    def warn_outside(self, data: Encoded) -> None:
        for basis, name, domain in zip(self.block.bases, self.block.inputs, self.domain, strict=True):
            if not basis.periodic:
                warn_outside(data[Key(name, False)], domain, f"column {name!r}")

    def __repr__(self) -> str:
        return f"Effect({self.name!r}, edf={self.edf:.4g})"

    def _read(self, x: tuple[Any, ...]) -> tuple[Block, Encoded]:
        """The term without its `by` column, and the rows at which it is wanted."""
        refuse_traced(self.sigma)
        block = self.block
        if block.bases:
            block = replace(block, by=None, levels=None)
        names = [key.name for key in block.keys]
        is_frame = len(x) == 1 and (is_table(x[0]) or len(names) == 2)
        if not is_frame and len(x) != len(names):
            raise TypeError(
                f"Term {self.name!r} takes the values of {' and '.join(map(repr, names))}, or a frame."
            )
        columns = columns_of(x[0]) if is_frame else dict(zip(names, x, strict=True))
        data = read_new_rows(columns, [block])
        self.warn_outside(data)
        return block, data

    def _as_model(self) -> Coefficients:
        """Those of a model with this one term and a constant of 0."""
        return Coefficients(*(np.concatenate([0 * part[:1], part]) for part in self.linear))


def read_new_rows(columns: Table, blocks: Sequence[Block], **beside: Any) -> Encoded:
    """The columns that fitted blocks need, with each factor coded by their levels."""
    levels = {key: block.levels if key.is_factor else None for block in blocks for key in block.keys}
    encoded, _ = encode(columns, levels, ends_of(blocks), **beside)
    return encoded
