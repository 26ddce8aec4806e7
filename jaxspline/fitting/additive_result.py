"""A fitted additive model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, final

import equinox as eqx
import numpy as np

from ..bases._sample import Sample
from ..columns import read_beside
from ..dispatch import Array
from ..exceptions import UndefinedStatistic
from ..factors import plain
from ..inputs import Labels, Rows
from ..solvers.coordinates import Part
from ..solvers.terms import Block
from ..tables import Encoded, Name, column, columns_of
from ..trees import replace
from .closed_form import domain_of
from .effects import Effect, Linear, evaluate, read_new_rows
from .errors import NULL_TOLERANCE
from .likelihood import Likelihood, report
from .statistics import Regression, check_interval, refuse_traced, scaled, scheffe
from .summary import Text, describe_additive

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@final
class AdditiveFit(Regression):
    """A constant, its terms and their statistics. Its methods take frames, whose columns are matched by name.

    `coef` holds the constant and then each term's coefficients, as `coef_names` lists them.

    Attributes:
        effects: Each term or, for a term by a factor, each of its levels.
    """

    constant: Linear
    effects: tuple[Effect, ...]
    labels: Labels = eqx.field(static=True)
    offset_column: Name | None = eqx.field(static=True, default=None)
    notes: tuple[str, ...] = eqx.field(static=True, default=())

    @classmethod
    def of(cls, fitted: Likelihood, rows: Rows, family: str, samples: dict[Any, Sample]) -> "AdditiveFit":
        whole, parts = Linear(fitted.estimate.coef, fitted.root, fitted.null), fitted.coordinates.parts
        fit = cls(
            coef=np.zeros(0),
            scores=fitted.scores,
            estimator=fitted.estimator,
            family=family,
            converged=fitted.estimate.converged,
            constant=Linear(*(array[:1] for array in whole)),
            effects=(),
            labels=rows.labels,
            notes=report(fitted, [_name(part) for part in parts]),
        )
        try:
            noise = fit.sigma, fit._reference_df
        except UndefinedStatistic:
            noise = np.nan, np.nan
        fit = replace(
            fit, effects=tuple(_effect(fitted, whole, part, rows, samples, *noise) for part in parts)
        )
        return replace(fit, coef=fit._coefficients().coef)

    def __call__(self, data: Any, **options: Any) -> Array:
        """The same as `predict`."""
        return self.predict(data, **options)

    def predict(
        self, data: Any, scale: Literal["response", "link"] = "response", *, offset: Any = None
    ) -> Array:
        """The fitted mean of each row. `offset` is an array or a name; by default the fit's column, or 0."""
        offset = self._offset(data, offset)
        eta = self._evaluate(self._read(data, offset=offset), False)
        return self._respond(eta, scale, read_beside("offset", offset, eta.shape))

    def se(self, data: Any) -> Array:
        """The standard error of each row's prediction, on the link scale."""
        return self._se(self._read(data))

    def interval(
        self,
        data: Any,
        level: float = 0.95,
        kind: Literal["confidence", "prediction", "simultaneous"] = "confidence",
        *,
        weights: Any = None,
        offset: Any = None,
    ) -> tuple[Array, Array]:
        """As `Fit.interval`. Simultaneous limits are Scheffe's, and cover every possible row at once."""
        check_interval(level, kind)
        offset = self._offset(data, offset)
        encoded = self._read(data, weights=weights, offset=offset)
        se = self._se(encoded)
        eta = self._evaluate(encoded, False)
        weights = read_beside("weights", weights, eta.shape)
        offset = read_beside("offset", offset, eta.shape)
        critical = scheffe(self.rank, self._reference_df, level) if kind == "simultaneous" else None
        lower, upper = self._band(eta, se, level, kind, weights, critical)
        return self._respond(lower, "response", offset), self._respond(upper, "response", offset)

    def term(self, name: Any, level: Any = None) -> Effect:
        """The term under that key of `terms`. For a term by a factor, say which `level`."""
        name = tuple(map(plain, name)) if isinstance(name, tuple) else plain(name)
        level = None if level is None else plain(level)
        for effect in self.effects:
            block = effect.block
            own_level = None if effect.level is None or not block.levels else block.levels[effect.level]
            keys = (block.inputs, *block.inputs[: len(block.inputs) == 1]) if block.bases else (block.by,)
            if (name in keys and level == own_level) or (name == effect.name and level is None):
                return effect
        raise KeyError(
            f"The fit has no term {name!r}. Its terms are {', '.join(repr(e.name) for e in self.effects)}."
        )

    def summary(self) -> Text:
        """The constant, levels and lines, each term's edf and test, and the statistics, as text."""
        return describe_additive(self)

    def plot(self) -> "Figure":
        """Draw a panel for each term, with its 95% band."""
        from ..plotting import plot_additive

        return plot_additive(self)

    @property
    def lam(self) -> dict[str, Any]:
        """The smoothing parameter of each penalised term, by name. A tensor has two."""
        return {effect.name: effect.lam.squeeze()[()] for effect in self.effects if len(effect.lam)}

    @property
    def coef_names(self) -> list[str]:
        return ["(Intercept)", *(name for effect in self.effects for name in effect.coefficients()[0])]

    @property
    def parametric(self) -> np.ndarray:
        """Which coefficients have a test of their own: the constant, levels, and unpenalised lines."""
        tested = [True]
        for effect in self.effects:
            count = len(effect.coefficients()[0])
            is_plain = not effect.lam.any() and not effect.block.shape
            is_curve = bool(effect.block.bases) and count > 1
            tested += [is_plain and not is_curve] * count
        return np.array(tested)

    def __repr__(self) -> str:
        family = f', family="{self.family}"' * (self.family != "gaussian")
        terms = " + ".join(effect.name for effect in self.effects)
        return f"AdditiveFit({self.labels.y} ~ {terms}{family}, {self._brief()})"

    def _blocks(self) -> Iterator[Block]:
        return (effect.block for effect in self.effects if not effect.level)

    def _read(self, data: Any, **beside: Any) -> Encoded:
        refuse_traced(self.coef)
        if not isinstance(data, Encoded):
            data = read_new_rows(columns_of(data), list(self._blocks()), **beside)
        for effect in self.effects:
            if not effect.level:
                effect.warn_outside(data)
        return data

    def _se(self, data: Encoded) -> Array:
        self._check_errors()
        return scaled(self._evaluate(data, True), self.sigma)

    def _offset(self, data: Any, offset: Any) -> Any:
        offset = self.offset_column if offset is None else offset
        return column(columns_of(data), offset) if isinstance(offset, str) else offset

    def _evaluate(self, data: Encoded, errors: bool) -> Array:
        return evaluate(list(self._blocks()), self._joined([e.linear for e in self.effects]), data, errors)

    def _joined(self, parts: list[Linear]) -> Linear:
        return Linear(*map(np.concatenate, zip(self.constant, *parts, strict=True)))

    def _coefficients(self) -> Linear:
        return self._joined([effect.coefficients()[1] for effect in self.effects])

    def _coef_rows(self) -> tuple[np.ndarray, np.ndarray]:
        _, root, null = self._coefficients()
        return np.asarray(root), np.linalg.norm(null, axis=1) > NULL_TOLERANCE * np.linalg.norm(root, axis=1)


def _name(part: Part) -> str:
    block = part.block
    name = ":".join(str(key.name) for key in block.keys)
    return name if part.level is None or not block.levels else f"{name}[{block.levels[part.level]}]"


def _effect(
    fitted: Likelihood,
    whole: Linear,
    part: Part,
    rows: Rows,
    samples: dict[Any, Sample],
    sigma: float,
    df: float,
) -> Effect:
    block, data = part.block, rows.x
    assert isinstance(data, Encoded)
    statistic, test_df = _wald(fitted, part)
    domain = [
        domain_of(basis, samples[name].extent) for basis, name in zip(block.bases, block.inputs, strict=True)
    ]
    return Effect(
        block,
        Linear(*(array[part.columns] for array in whole)),
        fitted.estimate.answer.edf[part.own].sum(),
        fitted.estimate.lams[part.lams],
        np.float64(statistic / max(sigma**2, 1e-300)),
        np.float64(test_df),
        np.float64(sigma),
        np.float64(df),
        np.reshape(domain, (-1, 2)),
        _name(part),
        part.level,
        tuple(name in data.dates for name in block.inputs),
    )


def _wald(fitted: Likelihood, part: Part) -> tuple[float, int]:
    """On the term's fitted values, in as many directions of most variance as it has degrees of freedom."""
    answer, own = fitted.estimate.answer, part.own
    if own.start == own.stop:
        return 0.0, 0
    values, vectors = np.linalg.eigh(fitted.estimate.problem.gram[own, own])
    to_values = (vectors * np.sqrt(np.maximum(values, 0))).T
    root = to_values @ answer.inverse.root[own]
    variances, directions = np.linalg.eigh(root @ root.T)
    rank = int(
        np.clip(
            np.ceil(answer.reference_df[own].sum() - 0.05),
            1,
            max((variances > 1e-12 * variances[-1]).sum(), 1),
        )
    )
    return float(
        (
            (to_values @ answer.coef[own] @ directions[:, -rank:]) ** 2
            / np.maximum(variances[-rank:], 1e-300)
        ).sum()
    ), rank
