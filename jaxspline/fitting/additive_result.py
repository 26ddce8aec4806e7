"""A fitted additive model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, final

import equinox as eqx
import numpy as np

from ..bases._sample import Sample
from ..columns import read_beside
from ..core.additive import Additive, Coefficients, PartPlace, evaluate, unit_errors
from ..core.covariance import NULL_TOLERANCE, scaled
from ..core.scores import scores_of
from ..core.solution import Solution
from ..dispatch import Array
from ..exceptions import UndefinedStatistic
from ..factors import plain
from ..inputs import Labels, Rows
from ..model.terms import Block
from ..tables import Encoded, Name, column, columns_of
from ..trees import replace
from .curves import data_of, domain_of
from .effects import Effect, read_new_rows
from .report import has_converged, report_terms
from .statistics import Regression, check_interval, refuse_traced, scheffe
from .summary import Text, describe_additive
from .term_tests import wald_test

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@final
class AdditiveFit(Regression):
    """A constant, its terms and their statistics. Its methods take frames, whose columns are matched by name.

    `coef` holds the constant and then each term's coefficients, as `coef_names` lists them.

    Attributes:
        effects: Each term or, for a term by a factor, each of its levels.
    """

    constant: Coefficients
    effects: tuple[Effect, ...]
    labels: Labels = eqx.field(static=True)
    offset_column: Name | None = eqx.field(static=True, default=None)
    notes: tuple[str, ...] = eqx.field(static=True, default=())

    @classmethod
    def of(
        cls, model: Additive, solution: Solution, rows: Rows, samples: Mapping[Name, Sample]
    ) -> "AdditiveFit":
        notes = report_terms(model, solution, [_name(part) for part in model.parts])
        coef, root, null = model.coefficients(solution)
        whole = Coefficients(
            coef, np.compress(root.any(0), root, axis=1), np.compress(null.any(0), null, axis=1)
        )
        estimator = "penalised" if solution.lam.any() else "plain"
        fit = cls(
            coef=np.asarray(model.coef(solution)),
            scores=scores_of(solution, model.likelihood, model.one(solution), data_of(rows)),
            estimator="shaped" if any(block.shape for block in model.blocks) else estimator,
            family=model.likelihood.name,
            converged=has_converged(solution),
            constant=whole.rows(slice(1)),
            effects=(),
            labels=rows.labels,
            notes=notes,
        )
        try:
            sigma = fit.sigma
            df_resid = fit._reference_df
        except UndefinedStatistic:
            sigma = df_resid = np.nan

        def effect(index: int, part: PartPlace) -> Effect:
            assert solution.part_edf is not None
            block = part.block
            statistic, test_df = wald_test(solution, index, part.columns)
            margins = zip(block.bases, block.inputs, strict=True)
            return Effect(
                block=block,
                linear=whole.rows(part.columns),
                edf=solution.part_edf[index],
                lam=np.asarray(part.own_lams(solution.lam)),
                statistic=np.float64(statistic / max(sigma**2, np.finfo(float).tiny ** 0.9)),
                test_df=np.float64(test_df),
                sigma=np.float64(sigma),
                df_resid=np.float64(df_resid),
                domain=np.reshape(
                    [domain_of(basis, samples[name].extent) for basis, name in margins], (-1, 2)
                ),
                name=_name(part),
                level=part.level,
                dates=tuple(name in rows.x.dates for name in block.inputs),
            )

        return replace(fit, effects=tuple(effect(index, part) for index, part in enumerate(model.parts)))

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
        family = "" if self.likelihood.is_quadratic else f', family="{self.family}"'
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
        blocks = list(self._blocks())
        whole = self._joined([effect.linear for effect in self.effects])
        if errors:
            return unit_errors(blocks, data.keys, data.columns, whole)
        return evaluate(blocks, data.keys, data.columns, whole.coef)

    def _joined(self, parts: list[Coefficients]) -> Coefficients:
        return Coefficients(*map(np.concatenate, zip(self.constant, *parts, strict=True)))

    def _coefficients(self) -> Coefficients:
        return self._joined([effect.coefficients()[1] for effect in self.effects])

    def _coef_rows(self) -> tuple[np.ndarray, np.ndarray]:
        _, root, null = self._coefficients()
        return np.asarray(root), np.linalg.norm(null, axis=1) > NULL_TOLERANCE * np.linalg.norm(root, axis=1)


def _name(part: PartPlace) -> str:
    block = part.block
    name = ":".join(str(key.name) for key in block.keys)
    return name if part.level is None or not block.levels else f"{name}[{block.levels[part.level]}]"
