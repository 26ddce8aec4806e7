"""What chooses a smoothing parameter. A criterion scores a penalised fit, and less is better."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, final

import equinox as eqx
from jaxtyping import Float

from ..dispatch import Array, namespace
from ..trees import Node

# GCV is 0 / 0 at interpolation, so at least this many degrees of freedom must be left.
_LEAST_RESIDUAL_DF = 0.5


class Profile(NamedTuple):
    """A penalised fit at some lams. Its deviance is `baseline + misfit`, kept apart to keep their digits.

    Attributes:
        log_det: The log determinant of the penalised Hessian, less that of the penalty on its range.
        residual_rows: The rows that REML has for the dispersion, once the unpenalised columns have theirs.
    """

    baseline: Float[Array, ""]
    misfit: Float[Array, "..."]
    penalty: Float[Array, "..."]
    log_det: Float[Array, "..."]
    edf: Float[Array, "..."]
    n: Float[Array, ""]
    residual_rows: Float[Array, ""]


class AbstractCriterion(Node):
    """`is_joint` says whether it chooses all of a model's lams together, and not each term's alone."""

    is_joint: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, profile: Profile) -> Float[Array, "..."]: ...

    @property
    def target_df(self) -> Array | None:
        return None


@final
class REML(AbstractCriterion):
    """Twice the negative restricted log-likelihood, or its Laplace approximation, less a constant.

    See Wood (2011), "Fast stable restricted maximum likelihood and marginal likelihood estimation of
    semiparametric generalized linear models". An unknown dispersion is profiled out.
    """

    known_scale: bool = eqx.field(static=True)

    is_joint: ClassVar[bool] = True

    def __call__(self, profile: Profile) -> Array:
        excess = profile.misfit + profile.penalty
        if self.known_scale:
            return excess + profile.log_det
        return profile.residual_rows * namespace(profile).log1p(excess / profile.baseline) + profile.log_det

    def precision(self, profile: Profile) -> tuple[Array | float, Array | float]:
        """The first and second derivatives of the score in the penalised deviance."""
        if self.known_scale:
            return 1.0, 0.0
        total = profile.baseline + profile.misfit + profile.penalty
        return profile.residual_rows / total, -profile.residual_rows / total / total


@final
class GCV(AbstractCriterion):
    """n log GCV, from Craven and Wahba (1979), "Smoothing noisy data with spline functions"."""

    def __call__(self, profile: Profile) -> Array:
        xp = namespace(profile)
        most = profile.n - _LEAST_RESIDUAL_DF
        used = xp.minimum(profile.edf, most) / profile.n
        score = xp.log1p(profile.misfit / profile.baseline) - 2 * xp.log1p(-used)
        return xp.where(profile.edf < most, profile.n * score, xp.inf)


@final
class TargetDf(AbstractCriterion):
    df: Float[Array, ""]

    def __call__(self, profile: Profile) -> Array:
        return (profile.edf - self.df) ** 2

    @property
    def target_df(self) -> Array:
        return self.df


def bic(deviance: Array | float, parameters: Array | float, n: Array | float) -> Array:
    """The criterion of Schwarz (1978). `deviance` is minus twice the log-likelihood, up to a constant."""
    return deviance + namespace(deviance, n).log(n) * parameters
