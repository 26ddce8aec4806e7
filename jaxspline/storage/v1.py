"""The upgrade from format 1, which mirrored the classes of release 0.1.0, to format 2.

This file is frozen. It maps dicts to dicts, and imports nothing from the library.
"""

from typing import Any, TypeAlias

import numpy as np

Fields: TypeAlias = dict[str, Any]

_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "gamma": "log"}
_SUMS = ("n", "rank", "edf", "rss", "deviance", "null_deviance", "pearson", "loglik")
_BASES = {
    "BSpline": "bspline",
    "CSpline": "cspline",
    "Fourier": "fourier",
    "ISpline": "ispline",
    "MSpline": "mspline",
    "Natural": "natural",
    "Piecewise": "piecewise",
    "Polynomial": "polynomial",
    "RBF": "rbf",
    "Step": "step",
    "TruncatedPower": "truncated_power",
}
_PENALTIES = {"Smooth": "smooth", "Ridge": "ridge", "Lasso": "lasso"}


def upgrade(tree: Fields) -> Fields:
    fit = _unwrap(tree)
    shared = {
        "family": {"name": fit["family"], "link": _LINKS[fit["family"]], "parameters": {}},
        "estimator": fit["estimator"],
        "converged": fit["converged"],
        "coef": fit["coef"],
        "statistics": _pick(fit["scores"], *_SUMS),
        "labels": _pick(fit["labels"], "x", "y", "dates"),
        "notes": fit["notes"],
    }
    own = {"Fit": _curve, "AdditiveFit": _additive}[fit["class"]]
    return shared | own(fit)


def _unwrap(value: Any) -> Any:
    """Without the wrappers of numbers and of fields. An object's class becomes one more field."""
    if isinstance(value, list):
        return [_unwrap(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "number" in value:
        return value["number"]
    fields = {name: _unwrap(item) for name, item in value["fields"].items()}
    return fields | {"class": value.get("class")}


def _pick(fields: Fields, *names: str) -> Fields:
    return {name: fields[name] for name in names}


def _curve(fit: Fields) -> Fields:
    spline = fit["spline"]
    extras = fit["extras"]
    record = {
        "kind": "curve",
        "basis": _basis(fit["basis"]),
        "spline": _pick(spline, "coef", "intercept", "slope", "level_tails"),
        "domain": fit["domain"],
        "penalty": _penalty(fit["penalty"]),
        "shape": fit["shape"],
        "covariance": _covariance(fit["errors"]),
        "history": extras.get("history"),
        "knot_se": extras.get("knot_se"),
    }
    record["spline"]["basis"] = _basis(spline["basis"])
    if "knot_root" in extras:
        record["covariance"]["knot_root"] = extras["knot_root"]
    if "path" in extras:
        record["path"] = _pick(extras["path"], "lam", "coef", "df", "rss")
    return record


def _covariance(errors: Fields | None) -> Fields | None:
    if errors is None:
        return None
    if errors["class"] == "FrameErrors":
        return {"kind": "root", "root": errors["root"], "null": errors["null"]}
    return {
        "kind": "state_space",
        "knots": errors["at"],
        "forward": errors["before"],
        "backward": errors["after"],
        "lam": errors["lam"],
        "weight_scale": errors["typical"],
    }


def _additive(fit: Fields) -> Fields:
    terms = []
    for effect in fit["effects"]:
        # A term by a factor has an effect for each level, and each repeats the term.
        if not effect["level"]:
            terms.append(_term(effect))
        terms[-1]["effects"].append(_effect(effect))
    parts = [fit["constant"], *(effect["linear"] for effect in fit["effects"])]
    return {
        "kind": "additive",
        "intercept": fit["constant"]["coef"].item(),
        "terms": terms,
        "offset": fit["offset_column"],
        "covariance": {
            "kind": "root",
            "root": np.concatenate([part["root"] for part in parts]),
            "null": np.concatenate([part["null"] for part in parts]),
        },
    }


def _term(effect: Fields) -> Fields:
    block = effect["block"]
    margins = zip(block["inputs"], block["bases"], effect["domain"], effect["dates"], strict=True)
    return {
        "margins": [
            {"column": column, "basis": _basis(basis), "domain": domain, "dates": dates}
            for column, basis, domain, dates in margins
        ],
        "penalty": _penalty(block["penalty"]),
        "effects": [],
        **_pick(block, "shape", "by", "levels"),
    }


def _effect(effect: Fields) -> Fields:
    return {
        "coef": effect["linear"]["coef"],
        **_pick(effect, "name", "edf", "lam", "statistic", "test_df", "sigma", "df_resid"),
    }


def _basis(basis: Fields) -> Fields:
    kind = _BASES[basis["class"]]
    record: Fields = {"kind": kind}
    if kind == "fourier":
        return record | _pick(basis, "harmonics", "period")
    if kind == "rbf":
        return record | _pick(basis, "centers", "width")
    if kind == "polynomial":
        return record | _pick(basis, "degree", "orthogonal", "boundary", "recurrence")
    record |= _pick(basis, "knots", "boundary", "intercept", "spacing")
    if basis["period"] is None:
        record["extrapolate"] = basis["extrapolate"]
    else:
        record["period"] = basis["period"]
    if kind == "step":
        record["closed"] = basis["closed"]
    elif kind != "natural":
        record["degree"] = basis["degree"]
    if kind == "bspline":
        record["continuity"] = basis["degree"] - basis["repeats"]
    return record


def _penalty(penalty: Fields | None) -> Fields | None:
    if penalty is None:
        return None
    record = {"kind": _PENALTIES[penalty["class"]], "lam": penalty["lam"]}
    if record["kind"] == "smooth":
        record |= _pick(penalty, "df", "by", "order")
        record["roughness"] = penalty["kind"]
    return record
