"""A fitted additive model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, final

import equinox as eqx
import numpy as np
from jaxtyping import Bool

from ..bases._sample import Sample
from ..columns import read_beside
from ..core.additive import Additive, Coefficients, PartPlace, evaluate, unit_errors
from ..core.covariance import scaled, undetermined_rows
from ..core.scores import scores_of
from ..core.solution import Solution
from ..dispatch import Array
from ..exceptions import UndefinedStatistic
from ..factors import Level, plain
from ..inputs import Labels, Rows
from ..model.terms import Block
from ..tables import Encoded, Name, column, columns_of
from ..trees import replace
from .curves import data_of, domain_of
from .effects import Effect, read_new_rows
from .report import has_converged, report_terms
from .statistics import AbstractFit, Estimator, check_interval, refuse_traced, scheffe
from .summary import Text, describe_additive
from .term_tests import wald_test

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# An exact fit has no noise, and its test statistics still divide by it.
_LEAST_DISPERSION = np.finfo(float).tiny ** 0.9


@final
class AdditiveFit(AbstractFit):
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
        # Padding leaves columns of zeros.
        root = np.compress(root.any(0), root, axis=1)
        null = np.compress(null.any(0), null, axis=1)
        whole = Coefficients(coef, root, null)
        fit = cls(
            coef=np.asarray(model.coef(solution)),
            scores=scores_of(solution, model.likelihood, model.one(solution), data_of(rows)),
            estimator=_estimator(model, solution),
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
            sigma = np.nan
            df_resid = np.nan

        def effect(index: int, part: PartPlace) -> Effect:
            assert solution.part_edf is not None
            block = part.block
            statistic, test_df = wald_test(solution, index, part.columns)
            margins = zip(block.bases, block.inputs, strict=True)
            domains = [domain_of(basis, samples[name].extent) for basis, name in margins]
            return Effect(
                block=block,
                linear=whole.rows(part.columns),
                edf=solution.part_edf[index],
                lam=np.asarray(part.own_lams(solution.lam)),
                statistic=np.float64(statistic / max(sigma**2, _LEAST_DISPERSION)),
                test_df=np.float64(test_df),
                sigma=np.float64(sigma),
                df_resid=np.float64(df_resid),
                domain=np.reshape(domains, (-1, 2)),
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
        eta = self._eta(self._read(data, offset=offset))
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
        eta = self._eta(encoded)
        weights = read_beside("weights", weights, eta.shape)
        offset = read_beside("offset", offset, eta.shape)
        critical = None
        if kind == "simultaneous":
            critical = scheffe(self.rank, self._reference_df, level)
        lower, upper = self._band(eta, se, level, kind, weights, critical)
        return self._respond(lower, "response", offset), self._respond(upper, "response", offset)

    def term(self, name: Any, level: Any = None) -> Effect:
        """The term under that key of `terms`. For a term by a factor, say which `level`."""
        name = tuple(map(plain, name)) if isinstance(name, tuple) else plain(name)
        if level is not None:
            level = plain(level)
        for effect in self.effects:
            if name == effect.name and level is None:
                return effect
            if name in _term_keys(effect.block) and level == _level_of(effect):
                return effect
        names = ", ".join(repr(effect.name) for effect in self.effects)
        raise KeyError(f"The fit has no term {name!r}. Its terms are {names}.")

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
    def parametric(self) -> Bool[np.ndarray, " p"]:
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
        unit_se = unit_errors(list(self._blocks()), data.keys, data.columns, self._whole())
        return scaled(unit_se, self.sigma)

    def _offset(self, data: Any, offset: Any) -> Any:
        if offset is None:
            offset = self.offset_column
        if isinstance(offset, str):
            return column(columns_of(data), offset)
        return offset

    def _eta(self, data: Encoded) -> Array:
        return evaluate(list(self._blocks()), data.keys, data.columns, self._whole().coef)

    def _whole(self) -> Coefficients:
        """On the columns of the model's blocks, which are not those that users see."""
        return self._joined([effect.linear for effect in self.effects])

    def _joined(self, parts: list[Coefficients]) -> Coefficients:
        return Coefficients(*map(np.concatenate, zip(self.constant, *parts, strict=True)))

    def _coefficients(self) -> Coefficients:
        return self._joined([effect.coefficients()[1] for effect in self.effects])

    def _coef_rows(self) -> tuple[np.ndarray, np.ndarray]:
        _, root, null = self._coefficients()
        return np.asarray(root), undetermined_rows(root, null)


def _estimator(model: Additive, solution: Solution) -> Estimator:
    if any(block.shape for block in model.blocks):
        return "shaped"
    if solution.lam.any():
        return "penalised"
    return "plain"


def _term_keys(block: Block) -> tuple[object, ...]:
    """The keys of `terms` that could have given this block."""
    if not block.bases:
        return (block.by,)
    if len(block.inputs) == 1:
        return block.inputs, block.inputs[0]
    return (block.inputs,)


def _level_of(effect: Effect) -> Level | None:
    if effect.level is None or not effect.block.levels:
        return None
    return effect.block.levels[effect.level]


def _name(part: PartPlace) -> str:
    block = part.block
    name = ":".join(str(key.name) for key in block.keys)
    if part.level is None or not block.levels:
        return name
    return f"{name}[{block.levels[part.level]}]"
