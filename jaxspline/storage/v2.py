"""Format 2: fits to records and back. This is the only part of storage that knows the library's classes.

The keys and the words in quotes are the format, and stay. All else follows the classes as they change.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias, cast

import numpy as np

from .. import bases
from ..bases import Basis, Spline
from ..bases._knotted import KnotBasis
from ..core.additive import Coefficients
from ..core.covariance import Covariance, FrameCovariance
from ..core.curve import Curve
from ..core.lasso import Path
from ..core.scores import Scores
from ..core.state_space import SmootherCovariance
from ..core.status import Status
from ..fitting.additive_result import AdditiveFit
from ..fitting.effects import Effect
from ..fitting.many_batches import FreeKnots, Member, Stack, band_of
from ..fitting.many_result import Fits
from ..fitting.result import Fit
from ..fitting.statistics import AbstractFit
from ..inputs import Labels
from ..model.likelihoods import FAMILIES
from ..model.penalties import Lasso, Penalty, Ridge, Smooth
from ..model.shapes import SHAPES
from ..model.terms import Block
from ..tables import Name
from ..trees import replace
from .archive import Damaged
from .record import Record, Unsupported

Fields: TypeAlias = dict[str, Any]

_BASES: dict[str, type[Basis]] = {
    "bspline": bases.BSpline,
    "cspline": bases.CSpline,
    "fourier": bases.Fourier,
    "ispline": bases.ISpline,
    "mspline": bases.MSpline,
    "natural": bases.Natural,
    "piecewise": bases.Piecewise,
    "polynomial": bases.Polynomial,
    "rbf": bases.RBF,
    "step": bases.Step,
    "truncated_power": bases.TruncatedPower,
}
_BASIS_KINDS = {family: kind for kind, family in _BASES.items()}
_ESTIMATORS = ("plain", "penalised", "shaped", "free knots", "lasso", "loss")
_WITHOUT_COVARIANCE = ("lasso", "loss")
_STATISTICS = ("n", "rank", "edf", "rss", "deviance", "null_deviance", "pearson", "loglik")
_EXTRAPOLATIONS = ("linear", "constant", "polynomial", "zero", "nan")


def to_record(fit: AbstractFit | Fits) -> Fields:
    if isinstance(fit, Fits):
        return _many_record(fit)
    if isinstance(fit, AdditiveFit):
        return _shared_record(fit) | _additive_record(fit)
    assert isinstance(fit, Fit)
    return _shared_record(fit) | _curve_record(fit)


def from_record(record: Record) -> Fit | AdditiveFit | Fits:
    readers = {"curve": _read_curve, "additive": _read_additive, "many": _read_many}
    return readers[record.word("kind", readers)](record)


def _require(holds: bool, claim: str) -> None:
    if not holds:
        raise Damaged(f"It should hold that {claim}.")


# What every fit has.


def _shared_record(fit: Fit | AdditiveFit) -> Fields:
    return {
        "family": _family_record(fit.family),
        "estimator": fit.estimator,
        "converged": bool(fit.converged),
        "coef": np.asarray(fit.coef),
        "statistics": {
            "n": fit.n,
            "rank": fit.rank,
            "edf": fit.edf,
            "rss": fit.rss,
            "deviance": fit.deviance,
            "null_deviance": float(fit.scores.null_deviance),
            "pearson": float(fit.scores.pearson),
            "loglik": float(fit.scores.loglik),
        },
        "labels": _labels_record(fit.labels),
        "notes": fit.notes,
    }


def _read_shared(record: Record) -> Fields:
    """The arguments that the classes of all fits take."""
    return {
        "family": _read_family(record.child("family")),
        "estimator": record.word("estimator", _ESTIMATORS),
        "converged": record.flag("converged"),
        "coef": record.array("coef", None),
        "scores": _read_statistics(record.child("statistics")),
        "labels": _read_labels(record.child("labels")),
        "notes": record.texts("notes"),
    }


def _labels_record(labels: Labels) -> Fields:
    return {"x": labels.x, "y": labels.y, "dates": bool(labels.dates)}


def _read_labels(record: Record) -> Labels:
    return Labels(x=record.text("x"), y=record.text("y"), dates=record.flag("dates"))


def _family_record(family: str) -> Fields:
    return {"name": family, "link": FAMILIES[family].link.name, "parameters": {}}


def _read_family(record: Record) -> str:
    family = record.word("name", FAMILIES)
    record.word("link", (FAMILIES[family].link.name,))
    if record.child("parameters").fields:
        raise Unsupported(f"parameters of the {family} family, which this jaxspline does not know")
    return family


def _read_statistics(record: Record) -> Scores:
    return Scores(
        n=np.asarray(record.count("n"), float),
        rank=np.asarray(record.count("rank"), float),
        edf=np.asarray(record.number("edf")),
        rss=np.asarray(record.number("rss")),
        deviance=np.asarray(record.number("deviance")),
        null_deviance=np.asarray(record.number("null_deviance")),
        pearson=np.asarray(record.number("pearson")),
        loglik=np.asarray(record.number("loglik")),
    )


# One curve.


def _curve_record(fit: Fit) -> Fields:
    record = {
        "kind": "curve",
        "basis": _basis_record(fit.basis),
        "spline": {
            "basis": _basis_record(fit.spline.basis),
            "coef": np.asarray(fit.spline.coef),
            "intercept": float(fit.spline.intercept),
            "slope": float(fit.spline.slope),
            "level_tails": bool(fit.spline.level_tails),
        },
        "domain": np.asarray(fit.domain),
        "penalty": _penalty_record(fit.penalty),
        "shape": fit.shape,
        "covariance": _covariance_record(fit),
        "history": _host(fit.extras.get("history")),
        "knot_se": _host(fit.extras.get("knot_se")),
    }
    if "path" in fit.extras:
        record["path"] = {
            "lam": np.asarray(fit.path.lam),
            "coef": np.asarray(fit.path.coef),
            "df": np.asarray(fit.path.df),
            "rss": np.asarray(fit.path.rss),
        }
    return record


def _read_curve(record: Record) -> Fit:
    shared = _read_shared(record)
    basis = _read_basis(record.child("basis"))
    spline = _read_spline(record.child("spline"))
    penalty = _read_penalty(record)
    _require(spline.basis.frame().size == basis.frame().size, "the spline lies in the space of the basis")
    size = _coef_count(basis, penalty)
    _require(len(shared["coef"]) == size, "there is a coefficient for each column")

    knots = np.asarray(basis.knots)
    extras: Fields = {}
    if record.has("history"):
        extras["history"] = record.array("history", None)
    if record.has("path"):
        extras["path"] = _read_path(record.child("path"), size)
    if record.has("knot_se") or shared["estimator"] == "free knots":
        extras["knot_se"] = record.array("knot_se", len(knots))

    errors = None
    if shared["estimator"] == "free knots":
        covariance = record.child("covariance")
        covariance.word("kind", ("root",))
        # To first order, moving a knot adds a function of the basis that has the knot twice.
        doubled = replace(spline.basis, knots=np.repeat(knots, 2))
        errors = _read_root(covariance, doubled)
        extras["knot_root"] = covariance.array("knot_root", len(knots), errors.root.shape[1])
    elif record.has("covariance") or shared["estimator"] not in _WITHOUT_COVARIANCE:
        errors = _read_covariance(record.child("covariance"), basis)

    return Fit(
        basis=basis,
        spline=spline,
        domain=record.array("domain", 2),
        penalty=penalty,
        shape=record.words("shape", SHAPES),
        errors=errors,
        extras=extras,
        **shared,
    )


def _coef_count(basis: Basis, penalty: Penalty | None) -> int:
    # Ridge and lasso add a free constant to a basis that has none.
    constant = isinstance(penalty, Ridge | Lasso) and not basis.unshrunk
    return basis.columns_count + basis.added + constant


def _read_spline(record: Record) -> Spline:
    return Spline(
        _read_basis(record.child("basis")),
        record.array("coef", None),
        record.number("intercept"),
        record.number("slope"),
        level_tails=record.flag("level_tails"),
    )


def _read_path(record: Record, size: int) -> Path:
    lam = record.array("lam", None)
    return Path(
        lam=lam,
        coef=record.array("coef", len(lam), size),
        df=record.array("df", len(lam)),
        rss=record.array("rss", len(lam)),
    )


def _covariance_record(fit: Fit) -> Fields | None:
    errors = fit.errors
    if errors is None:
        return None
    if isinstance(errors, FrameCovariance):
        record = {"kind": "root", "root": np.asarray(errors.root), "null": _host(errors.null)}
        if "knot_root" in fit.extras:
            record["knot_root"] = np.asarray(fit.extras["knot_root"])
        return record
    assert isinstance(errors, SmootherCovariance)
    return {
        "kind": "state_space",
        "knots": np.asarray(errors.knots),
        "forward": np.asarray(errors.forward),
        "backward": np.asarray(errors.backward),
        "lam": float(errors.lam),
        "weight_scale": float(errors.weight_scale),
    }


def _read_covariance(record: Record, basis: Basis) -> Covariance:
    if record.word("kind", ("root", "state_space")) == "root":
        return _read_root(record, basis)
    count = len(np.asarray(basis.knots)) + 2
    return SmootherCovariance(
        knots=record.array("knots", count),
        forward=record.array("forward", 3, count),
        backward=record.array("backward", 3, count),
        lam=np.asarray(record.number("lam")),
        weight_scale=np.asarray(record.number("weight_scale")),
    )


def _read_root(record: Record, basis: Basis) -> FrameCovariance:
    frame = basis.frame()
    null = record.array("null", frame.size, None) if record.has("null") else None
    return FrameCovariance(frame=frame, root=record.array("root", frame.size, None), null=null)


def _host(array: Any) -> np.ndarray | None:
    return None if array is None else np.asarray(array)


# Many curves. Each array has a leading axis of curves.


def _many_record(fits: Fits) -> Fields:
    curve = fits.curve
    members, nulls = fits.stack
    size = members.root.shape[1]
    free = None
    if members.free is not None:
        free = {"knots": members.free.knots, "fixed_statistics": _stacked_record(members.free.fixed_scores)}
    return {
        "kind": "many",
        "family": _family_record(curve.likelihood.name),
        "labels": _labels_record(fits.names),
        "notes": fits.notes,
        "basis": _basis_record(curve.basis),
        "domain": np.asarray(fits.domain),
        "penalty": _penalty_record(curve.penalty),
        "shape": curve.shape,
        "curves": fits.levels,
        "extents": fits.extents,
        "status": members.status.astype(float),
        "lam": members.lam,
        "coef": members.coef,
        "working_coef": members.frame_coef,
        "spline": {"coef": members.spline_coef, "intercept": members.intercept, "slope": members.slope},
        "statistics": _stacked_record(members.scores),
        "free_knots": free,
        "gram": members.gram,
        "covariance": {
            "kind": "root",
            "root": members.root,
            "null": np.reshape(list(nulls.values()), (-1, size, size)),
            "null_curves": np.array(list(nulls), float),
        },
    }


def _stacked_record(scores: Scores) -> Fields:
    return {name: getattr(scores, name) for name in _STATISTICS}


def _read_stacked(record: Record, count: int) -> Scores:
    return Scores(**{name: record.array(name, count) for name in _STATISTICS})


def _read_many(record: Record) -> Fits:
    likelihood = FAMILIES[_read_family(record.child("family"))]
    basis = _read_basis(record.child("basis"))
    curve = Curve(basis, _read_penalty(record), record.words("shape", SHAPES), likelihood)
    levels = record.names("curves")
    count = len(levels)
    _require(len(set(levels)) == count > 0, "each curve has a label of its own")
    return Fits(
        curve=curve,
        stack=_read_stack(record, curve, count),
        levels=cast(tuple[Name, ...], levels),
        domain=record.array("domain", 2),
        extents=record.array("extents", count, 2),
        names=_read_labels(record.child("labels")),
        notes=record.texts("notes"),
    )


def _read_stack(record: Record, curve: Curve, count: int) -> Stack:
    basis = curve.basis
    frame = basis.frame()
    spline = record.child("spline")
    covariance = record.child("covariance")
    covariance.word("kind", ("root",))
    status = record.array("status", count)
    if not np.isin(status, list(Status)).all():
        raise Unsupported("a status that this jaxspline does not know")
    free = None
    size = frame.size
    if record.has("free_knots"):
        own = record.child("free_knots")
        knots = own.array("knots", count, len(np.asarray(basis.knots)))
        free = FreeKnots(knots, _read_stacked(own.child("fixed_statistics"), count))
        size += knots.shape[1]
    members = Member(
        coef=record.array("coef", count, _coef_count(basis, curve.penalty)),
        frame_coef=record.array("working_coef", count, frame.size),
        spline_coef=spline.array("coef", count, basis.stable_form().columns_count),
        intercept=spline.array("intercept", count),
        slope=spline.array("slope", count),
        root=covariance.array("root", count, size, size),
        gram=record.array("gram", count, band_of(frame), frame.size),
        lam=record.array("lam", count),
        scores=_read_stacked(record.child("statistics"), count),
        status=status.astype(np.int32),
        free=free,
    )
    owners = covariance.array("null_curves", None)
    _require(bool(np.isin(owners, np.arange(count)).all()), "each null space belongs to a curve")
    nulls = covariance.array("null", len(owners), size, size)
    return Stack(members, dict(zip(map(int, owners), nulls, strict=True)))


# Additive models.


def _additive_record(fit: AdditiveFit) -> Fields:
    terms: list[Fields] = []
    for effect in fit.effects:
        # A term by a factor has an effect for each level.
        if not effect.level:
            terms.append(_term_record(effect))
        terms[-1]["effects"].append(_effect_record(effect))
    parts = [fit.constant, *(effect.linear for effect in fit.effects)]
    return {
        "kind": "additive",
        "intercept": float(fit.constant.coef[0]),
        "terms": terms,
        "offset": fit.offset_column,
        "covariance": {
            "kind": "root",
            "root": np.concatenate([part.root for part in parts]),
            "null": np.concatenate([part.null for part in parts]),
        },
    }


def _term_record(effect: Effect) -> Fields:
    block = effect.block
    margins = zip(block.inputs, block.bases, np.asarray(effect.domain), effect.dates, strict=True)
    return {
        "margins": [
            {"column": column, "basis": _basis_record(basis), "domain": domain, "dates": bool(dates)}
            for column, basis, domain, dates in margins
        ],
        "penalty": _penalty_record(block.penalty),
        "shape": block.shape,
        "by": block.by,
        "levels": block.levels,
        "effects": [],
    }


def _effect_record(effect: Effect) -> Fields:
    return {
        "name": effect.name,
        "coef": np.asarray(effect.linear.coef),
        "edf": float(effect.edf),
        "lam": np.asarray(effect.lam),
        "statistic": float(effect.statistic),
        "test_df": float(effect.test_df),
        "sigma": float(effect.sigma),
        "df_resid": float(effect.df_resid),
    }


def _read_additive(record: Record) -> AdditiveFit:
    shared = _read_shared(record)
    terms = record.children("terms")
    coefs = [np.array([record.number("intercept")])]
    for term in terms:
        coefs += [effect.array("coef", None) for effect in term.children("effects")]
    parts = _split_covariance(record.child("covariance"), coefs)
    constant = next(parts)
    fit = AdditiveFit(
        constant=constant,
        effects=tuple(effect for term in terms for effect in _read_effects(term, parts)),
        offset_column=cast(Name | None, record.name("offset")),
        **shared,
    )
    _require(len(fit.coef) == len(fit.coef_names), "there is a coefficient for each column")
    return fit


def _split_covariance(record: Record, coefs: list[np.ndarray]) -> Iterator[Coefficients]:
    """Each run of coefficients, with its rows of the covariance."""
    record.word("kind", ("root",))
    size = sum(map(len, coefs))
    root = record.array("root", size, None)
    null = record.array("null", size, None)
    start = 0
    for coef in coefs:
        rows = slice(start, start + len(coef))
        yield Coefficients(coef=coef, root=root[rows], null=null[rows])
        start = rows.stop


def _read_effects(term: Record, parts: Iterator[Coefficients]) -> Iterator[Effect]:
    """A term's effects, each of which takes the next of `parts`."""
    block = _read_block(term)
    margins = term.children("margins")
    effects = term.children("effects")
    is_by_factor = bool(block.bases) and block.levels is not None
    count = block.copies if is_by_factor else 1
    _require(len(effects) == count, "a term has one effect, or one for each level")
    for index, effect in enumerate(effects):
        linear = next(parts)
        _require(len(linear.coef) * count == block.width * block.copies, "an effect fits its term")
        yield Effect(
            block=block,
            linear=linear,
            edf=np.float64(effect.number("edf")),
            lam=effect.array("lam", None),
            statistic=np.float64(effect.number("statistic")),
            test_df=np.float64(effect.number("test_df")),
            sigma=np.float64(effect.number("sigma")),
            df_resid=np.float64(effect.number("df_resid")),
            domain=np.reshape([margin.array("domain", 2) for margin in margins], (-1, 2)),
            name=effect.text("name"),
            level=index if is_by_factor else None,
            dates=tuple(margin.flag("dates") for margin in margins),
        )


def _read_block(term: Record) -> Block:
    margins = term.children("margins")
    levels = term.names("levels") if term.has("levels") else None
    _require(levels is None or (len(levels) > 0 and term.has("by")), "a factor has a column and levels")
    _require(len(margins) in (1, 2) or (not margins and levels is not None), "a term has its columns")
    penalty = _read_penalty(term)
    if isinstance(penalty, Lasso):
        raise Unsupported("a term with a lasso, which this jaxspline does not know")
    return Block(
        bases=tuple(_read_basis(margin.child("basis")) for margin in margins),
        inputs=tuple(cast(Name, margin.name("column")) for margin in margins),
        penalty=penalty,
        shape=term.words("shape", SHAPES),
        by=cast(Name | None, term.name("by")),
        levels=cast(tuple[Name, ...] | None, levels),
    )


# Bases and penalties, as the arguments of their constructors.


def _basis_record(basis: Basis) -> Fields:
    record: Fields = {"kind": _BASIS_KINDS[type(basis)]}
    if isinstance(basis, bases.Fourier):
        return record | {"harmonics": basis.harmonics, "period": float(basis.period)}
    if isinstance(basis, bases.RBF):
        return record | {"centers": _host(basis.centers), "width": _host(basis.width)}
    record["boundary"] = _host(basis.boundary)
    if isinstance(basis, bases.Polynomial):
        record["recurrence"] = _host(basis.recurrence)
        return record | {"degree": basis.degree, "orthogonal": basis.orthogonal}
    assert isinstance(basis, KnotBasis)
    record |= {"knots": _host(basis.knots), "intercept": basis.intercept, "spacing": basis.spacing}
    if basis.period is None:
        record["extrapolate"] = basis.extrapolate
    else:
        record["period"] = float(basis.period)
    if isinstance(basis, bases.Step):
        record["closed"] = basis.closed
    elif not isinstance(basis, bases.Natural):
        record["degree"] = basis.degree
    if isinstance(basis, bases.BSpline):
        record["continuity"] = basis.degree - basis.repeats
    return record


def _read_basis(record: Record) -> Basis:
    kind = record.word("kind", _BASES)
    if kind == "fourier":
        return bases.Fourier(record.count("harmonics"), record.number("period"))
    if kind == "rbf":
        return bases.RBF(centers=record.array("centers", None), width=record.number("width"))
    if kind == "polynomial":
        return _read_polynomial(record)
    options: Fields = {
        "knots": record.array("knots", None),
        "boundary": record.array("boundary", 2),
        "intercept": record.flag("intercept"),
    }
    if record.has("period"):
        options["period"] = record.number("period")
    else:
        options["extrapolate"] = record.word("extrapolate", _EXTRAPOLATIONS)
    if kind == "step":
        options["closed"] = record.text("closed")
    elif kind != "natural":
        options["degree"] = record.count("degree")
    if kind == "bspline":
        options["continuity"] = record.number("continuity")
    # No constructor takes both knots="all" and the knots that it gave.
    spacing = record.word("spacing", ("quantile", "uniform", "all"))
    return replace(_BASES[kind](**options), spacing=spacing)


def _read_polynomial(record: Record) -> Basis:
    basis = bases.Polynomial(record.count("degree"), record.flag("orthogonal"))
    recurrence = None
    if basis.orthogonal or record.has("recurrence"):
        recurrence = record.array("recurrence", 2, basis.degree + 1)
    # These come from placing, which needs the rows.
    return replace(basis, boundary=record.array("boundary", 2), recurrence=recurrence)


def _penalty_record(penalty: Penalty | None) -> Fields | None:
    if penalty is None:
        return None
    if isinstance(penalty, Ridge):
        return {"kind": "ridge", "lam": _host(penalty.lam)}
    if isinstance(penalty, Lasso):
        return {"kind": "lasso", "lam": _host(penalty.lam)}
    return {
        "kind": "smooth",
        "lam": _host(penalty.lam),
        "df": _host(penalty.df),
        "by": penalty.by,
        "order": penalty.order,
        "roughness": penalty.kind,
    }


def _read_penalty(owner: Record) -> Penalty | None:
    if not owner.has("penalty"):
        return None
    record = owner.child("penalty")
    kind = record.word("kind", ("smooth", "ridge", "lasso"))
    if kind == "ridge":
        penalty = Ridge()
    elif kind == "lasso":
        penalty = Lasso()
    else:
        penalty = Smooth(
            df=record.number("df") if record.has("df") else None,
            by=record.word("by", ("reml", "gcv")),
            order=record.count("order"),
            kind=record.word("roughness", ("derivative", "difference")),
        )
    if not record.has("lam"):
        return penalty
    # Unlike a given lam, a chosen one may have overflowed in the units of x.
    return penalty.at(np.asarray(record.number("lam")))
