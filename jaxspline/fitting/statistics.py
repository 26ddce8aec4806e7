"""The statistics that every fitted model reports, whatever its predictors."""

from abc import abstractmethod
from os import PathLike
from typing import Literal

import equinox as eqx
import jax.core
import numpy as np
import scipy
from jaxtyping import Bool, Float

from ..core.scores import Scores
from ..dispatch import Array, is_traced, namespace
from ..exceptions import UndefinedStatistic
from ..inputs import check_choice
from ..model.likelihoods import FAMILIES, SATURATED, AbstractLikelihood
from ..trees import Node

# Why a fit's estimator rules out standard errors, and classical tests.
_NO_ERRORS = {
    "lasso": "the lasso chose its terms from the same data. Refit them without a penalty, or bootstrap",
    "loss": "it was not fitted by least squares or likelihood. Bootstrap the fit instead",
}
_NO_TESTS = _NO_ERRORS | {
    "penalised": "a penalty biases the coefficients. Use interval() for the curve",
    "shaped": "constrained coefficients are not normally distributed. Use interval() for the curve",
    "free knots": "the knots were estimated, and vanish when a coefficient is zero. Compare fits by bic",
}
Estimator = Literal["plain", "penalised", "shaped", "free knots", "lasso", "loss"]

# Stands for infinite residual degrees of freedom, which SciPy's F distribution does not take.
NORMAL_DF = 1e9


class AbstractFit(Node, kw_only=True):
    """What `Fit` and `AdditiveFit` share.

    A statistic that theory does not give for a fit raises `UndefinedStatistic` with the reason.

    Attributes:
        coef: The coefficients, with any added constant first.
        family: The response's distribution.
        converged: False if an iterative fit ran out of steps.
    """

    coef: Float[np.ndarray, " p"]
    scores: Scores
    estimator: Estimator = eqx.field(static=True, default="plain")
    family: str = eqx.field(static=True, default="gaussian")
    converged: bool = eqx.field(static=True, default=True)

    @property
    @abstractmethod
    def coef_names(self) -> list[str]:
        """A name for each coefficient."""

    @abstractmethod
    def _coef_rows(self) -> tuple[Float[np.ndarray, "p rank"], Bool[np.ndarray, " p"]]:
        """A root of the coefficients' covariance at unit noise, and which of them the data leave open."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to one file, which `load` opens."""
        from ..storage import save

        save(self, path)

    @property
    def n(self) -> int:
        """The number of rows of positive weight."""
        return int(self._sums.n)

    @property
    def rank(self) -> int:
        """How many coefficients the data determine."""
        return int(self._sums.rank)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, counting the constant and each free knot."""
        return float(self._sums.edf)

    @property
    def df_resid(self) -> float:
        return max(self.n - self.edf, 0.0)

    @property
    def rss(self) -> float:
        """The weighted sum of squared residuals, on the scale of the response."""
        return float(self._sums.rss)

    @property
    def deviance(self) -> float:
        return float(self._sums.deviance)

    @property
    def likelihood(self) -> AbstractLikelihood:
        return FAMILIES[self.family]

    @property
    def saturated(self) -> bool:
        """Whether the fit has used up every row."""
        return self.df_resid < SATURATED

    @property
    def sigma(self) -> float:
        """The residual standard error: the root of the dispersion, which is 1 for binomial and Poisson."""
        if not self.likelihood.known_scale:
            self._spare_rows("sigma")
        return float(self.likelihood.sigma(self._sums.pearson, np.asarray(self.df_resid)))

    @property
    def r2(self) -> float:
        """The share of the deviance about a constant that the fit explains."""
        if self._sums.null_deviance <= 0:
            raise UndefinedStatistic("r2 is undefined, because y is constant.")
        return float(1 - self.deviance / self.scores.null_deviance)

    @property
    def adj_r2(self) -> float:
        return 1 - (1 - self.r2) * (self.n - 1) / self._spare_rows("adj_r2")

    @property
    def loglik(self) -> float:
        """As R's `logLik`."""
        if self.estimator == "loss":
            raise UndefinedStatistic(
                "loglik, aic and bic are undefined for a fit to another loss. Use cross_validate."
            )
        return float(self._sums.loglik)

    @property
    def aic(self) -> float:
        """As R's `AIC`, which counts sigma as a parameter. It is infinite for a saturated Gaussian fit."""
        return self._information_criterion(2)

    @property
    def bic(self) -> float:
        """As R's `BIC`."""
        return self._information_criterion(float(np.log(self.n)))

    @property
    def gcv(self) -> float:
        """n * deviance / (n - edf)^2, as in Craven and Wahba (1979)."""
        if self.saturated:
            return np.inf
        return self.n * self.deviance / self.df_resid**2

    @property
    def cov(self) -> Float[np.ndarray, "p p"]:
        """The covariance of `coef`; Bayesian under a penalty. Undetermined ones have infinite variance."""
        root, undetermined = self._coef_rows()
        cov = self.sigma**2 * root @ root.T
        cov[undetermined] = np.nan
        cov[:, undetermined] = np.nan
        cov[undetermined, undetermined] = np.inf
        return cov

    @property
    def coef_se(self) -> Float[np.ndarray, " p"]:
        root, undetermined = self._coef_rows()
        return np.where(undetermined, np.inf, self.sigma * np.linalg.norm(root, axis=1))

    @property
    def t_values(self) -> Float[np.ndarray, " p"]:
        self._check_tests("t_values and p_values are")
        return self.wald()[0]

    @property
    def p_values(self) -> Float[np.ndarray, " p"]:
        """Two-sided, for each coefficient being zero."""
        self._check_tests("t_values and p_values are")
        return self.wald()[1]

    def wald(self) -> tuple[np.ndarray, np.ndarray]:
        """The t and p values by the classical formulas, whether or not those hold."""
        se = self.coef_se
        with np.errstate(divide="ignore"):
            t = np.divide(self.coef, se, out=np.zeros_like(se), where=self.coef != 0)
        return t, 2 * scipy.special.stdtr(self._reference_df, -abs(t))

    @property
    def f_statistic(self) -> float:
        """The F statistic against a constant."""
        self._check_tests("f_statistic is")
        if self.likelihood.known_scale or self.rank < 2 or self.scores.null_deviance <= 0:
            raise UndefinedStatistic(
                "f_statistic needs an estimated scale, a varying y and more than a constant. See anova."
            )
        explained = max(self.scores.null_deviance - self.deviance, 0) / (self.edf - 1)
        if not self.sigma:
            return np.inf
        return float(explained / self.sigma**2)

    @property
    def f_p_value(self) -> float:
        return float(scipy.special.fdtrc(self.edf - 1, self.df_resid, self.f_statistic))

    @property
    def _reference_df(self) -> float:
        """Of the t distribution that estimates are judged against; a normal one if the scale is known."""
        if self.likelihood.known_scale:
            return np.inf
        return self._spare_rows("an interval or a test")

    @property
    def _sums(self) -> Scores:
        refuse_traced(self.scores.n)
        return self.scores

    def _brief(self) -> str:
        return f"n={self.n}, edf={self.edf:.4g}, deviance={self.deviance:.6g}"

    def _spare_rows(self, statistic: str) -> float:
        if self.saturated:
            raise UndefinedStatistic(
                f"{statistic} is undefined: the fit uses up all {self.n} rows. Use a smaller basis."
            )
        return self.df_resid

    def _information_criterion(self, cost: float) -> float:
        """`cost` is that of one parameter."""
        has_scale = not self.likelihood.known_scale
        if has_scale and self.saturated:
            return np.inf
        parameters = self.edf + has_scale
        return -2 * self.loglik + cost * parameters

    def _check_tests(self, subject: str) -> None:
        if self.estimator in _NO_TESTS:
            raise UndefinedStatistic(f"{subject} undefined for this fit: {_NO_TESTS[self.estimator]}.")

    def _check_errors(self) -> None:
        if self.estimator in _NO_ERRORS:
            raise UndefinedStatistic(
                f"Standard errors are undefined for this fit: {_NO_ERRORS[self.estimator]}."
            )

    def _respond(self, eta: Array, scale: str, offset: Array | None) -> Array:
        check_choice("scale", scale, ("response", "link"))
        # Far out, or where the data say nothing, a mean or a limit is rightly infinite.
        with np.errstate(all="ignore"):
            if offset is not None:
                eta = eta + offset
            if scale == "link":
                return eta
            return self.likelihood.link.inverse(eta)

    def _band(
        self, eta: Array, se: Array, level: float, kind: str, weights: Array | None, critical: float | None
    ) -> tuple[Array, Array]:
        if kind == "prediction":
            se = self._with_noise(se, weights)
        elif weights is not None:
            raise ValueError('weights= applies only to kind="prediction".')
        return band(eta, se, critical or t_critical(self._reference_df, level))

    def _with_noise(self, se: Array, weights: Array | None) -> Array:
        """The standard error of a new row."""
        if not self.likelihood.is_quadratic:
            raise UndefinedStatistic(
                f'A {self.family} response has no normal prediction limits. Use kind="confidence".'
            )
        if weights is None:
            return namespace(se).hypot(se, self.sigma)
        if not is_traced(weights) and not (weights > 0).all():
            raise ValueError("weights of new rows must be above 0, and none may be missing.")
        return namespace(se, weights).hypot(se, self.sigma / weights**0.5)


def refuse_traced(part: Array | float) -> None:
    """`part` is any array of a fit."""
    if isinstance(part, jax.core.Tracer):
        raise TypeError(
            "This needs a fit that is not traced. Close over the fit, as in jax.jit(fit.se) or "
            "jax.jit(lambda x: fit.se(x)), and do not pass it as an argument."
        )


def t_critical(df: float, level: float) -> float:
    return float(scipy.special.stdtrit(df, (1 + level) / 2))


def band(center: Array, se: Array, critical: float) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        half_width = se * critical
        return center - half_width, center + half_width


def check_interval(level: float, kind: str) -> None:
    check_choice("kind", kind, ("confidence", "prediction", "simultaneous"))
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level}.")


def scheffe(rank: int, df: float, level: float) -> float:
    """The multiple of the standard error that covers every linear function of the coefficients at once.

    See Scheffé (1953), "A method for judging all contrasts in the analysis of variance".
    """
    quantile = scipy.special.fdtri(rank, min(df, NORMAL_DF), level)
    return float(np.sqrt(rank * quantile))
