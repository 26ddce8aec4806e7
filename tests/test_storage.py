"""Saving, loading and pickling."""

import ast
import copy
import io
import json
import pickle
import stat
import struct
import tracemalloc
import zipfile
from collections import namedtuple
from pathlib import Path

import jax
import joblib
import numpy as np
import pytest
from common import CUBIC, U, Y, close, noisy
from saved_fits import KINDS, SAVED, answers, make

import jaxspline as js
from jaxspline.storage import archive, v1, v2

DAMAGED = "not a saved jaxspline fit, or it is truncated or damaged"


def read(path):
    with open(path, "rb") as file:
        return archive.read(file)


def assert_identical(ours, wanted):
    assert jax.tree.structure(ours) == jax.tree.structure(wanted)
    for pair in zip(jax.tree.leaves(ours), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("name", KINDS)
def test_round_trips_are_exact(name, tmp_path):
    fit = make(name)
    fit.save(tmp_path / "fit")
    joblib.dump(fit, tmp_path / "job")
    for x64 in False, True:
        with jax.enable_x64(x64):
            wanted = json.dumps(answers(name, fit))
            for twin in (
                js.load(tmp_path / "fit"),
                pickle.loads(pickle.dumps(fit)),
                joblib.load(tmp_path / "job"),
            ):
                assert json.dumps(answers(name, twin)) == wanted
                assert twin.summary() == fit.summary()
                assert_identical(twin, fit)


@pytest.mark.parametrize(
    "basis",
    [
        js.BSpline(0, n_knots=2),
        js.BSpline(2, continuity=0, period=1.5, n_knots=2, intercept=False),
        js.BSpline(knots=[0.5], spacing="uniform", extrapolate="nan"),
        js.ISpline(df=5, intercept=False),
        js.Piecewise(0, n_knots=1),
        js.Polynomial(0),
        js.RBF(1),
    ],
    ids=repr,
)
def test_every_option_of_a_basis_is_kept(basis, tmp_path):
    fit = js.fit(U, Y, basis)
    fit.save(tmp_path / "fit")
    assert_identical(js.load(tmp_path / "fit"), fit)


def test_names_and_levels_keep_their_types(tmp_path):
    levels = [1, 2.5, np.inf, "1", "NaN", "array", 'a "b"\n\u00fc']
    labels = np.array(levels, object)[np.arange(101) % len(levels)]
    data = {7: U, "7": labels, "array": U > 0.5}
    fit = js.fit_additive(data, Y, {7: js.Natural(df=3), "7": js.Factor(), "array": js.Factor()})
    fit.save(tmp_path / "fit")
    loaded = js.load(tmp_path / "fit")
    assert loaded.coef_names == fit.coef_names
    close(loaded(data), fit(data), 0)
    curve, factor, flag = read(tmp_path / "fit")["fit"]["terms"]
    assert repr([curve["margins"][0]["column"], factor["by"], flag["levels"]]) == "[7, '7', [False, True]]"
    assert sorted(map(repr, factor["levels"])) == sorted(map(repr, levels))
    # The header is strict JSON, which has no Infinity or NaN.
    json.loads(np.load(tmp_path / "fit")["header"].tobytes(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("Fit", "plain"),
        ("FrameCovariance", "knots"),
        ("SmootherCovariance", "smoothing_spline"),
        ("Scores", "plain"),
        ("Labels", "dates"),
        ("Path", "lasso"),
        ("AdditiveFit", "additive"),
        ("Effect", "additive"),
        ("Block", "additive"),
    ],
)
def test_a_class_may_be_renamed_and_gain_a_field(name, file, monkeypatch, tmp_path):
    path = SAVED / "1" / f"{file}.npz"
    js.load(path).save(tmp_path / "before")
    old = getattr(v2, name)
    if issubclass(old, tuple):
        new = namedtuple("Renamed", [*old._fields, "novel"], defaults=[7])
    else:
        new = type("Renamed", (old,), {"__annotations__": {"novel": int}, "novel": 7})
    monkeypatch.setattr(v2, name, new)
    for each in path, tmp_path / "before":
        fit = js.load(each)
        parts = jax.tree.leaves([fit, fit.labels], is_leaf=lambda part: isinstance(part, new))
        assert {part.novel for part in [*parts, fit.labels] if isinstance(part, new)} == {7}
        fit.save(tmp_path / "after")
        assert_identical(read(tmp_path / "after"), read(tmp_path / "before"))


@pytest.mark.parametrize("module", [archive, v1])
def test_the_archive_and_the_upgrade_know_nothing_of_the_library(module):
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not ast.unparse(node).startswith("from .")
            assert "jaxspline" not in ast.unparse(node)


def test_a_file_holds_no_rows(tmp_path):
    js.fit(*noisy(100_000), CUBIC).save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 10_000


def test_damaged_foreign_and_newer_files(tmp_path):
    path = tmp_path / "fit.npz"
    js.fit(U, Y, CUBIC).save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole[:-1],
        b"x,y\n1,2\n",
        pickle.dumps([1]),
        whole[:400] + b"?" + whole[401:],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved jaxspline fit"):
            js.load(path)
    np.savez(path, other=U)
    with pytest.raises(ValueError, match="not a saved jaxspline fit"):
        js.load(path)
    np.savez(
        path,
        **arrays
        | {
            "header": np.frombuffer(
                arrays["header"].tobytes().replace(b'"version": 2', b'"version": 99'), np.uint8
            )
        },
    )
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        js.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fit = js.fit(U, Y, CUBIC)
    fit.save(tmp_path / "fit")

    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="disk full"):
        js.fit(U, -Y, CUBIC).save(tmp_path / "fit")
    close(js.load(tmp_path / "fit").coef, fit.coef, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_overwriting_keeps_the_permissions(tmp_path):
    fit = js.fit(U, Y, CUBIC)
    fit.save(tmp_path / "fit")
    (tmp_path / "other").touch()
    assert (tmp_path / "fit").stat().st_mode == (tmp_path / "other").stat().st_mode
    for mode in 0o600, 0o664:
        (tmp_path / "fit").chmod(mode)
        fit.save(tmp_path / "fit")
        assert stat.S_IMODE((tmp_path / "fit").stat().st_mode) == mode


def declare_shape(whole, entry, shape):
    """The archive with sound checksums, in which one entry declares another shape."""
    declared = io.BytesIO()
    np.lib.format.write_array_header_1_0(declared, {"descr": "<f8", "fortran_order": False, "shape": shape})
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, declared.getvalue() if name == entry else old.read(name))
    return result.getvalue()


def test_declared_sizes_are_not_believed(tmp_path):
    whole = (SAVED / "1" / "plain.npz").read_bytes()
    # The two sizes of the first entry, in the zip's directory.
    sizes = whole.index(b"PK\x01\x02") + 20
    files = [whole[:sizes] + struct.pack("<II", 10**9, 10**9) + whole[sizes + 8 :]]
    for entry in "header.npy", "array0.npy":
        files += [declare_shape(whole, entry, shape) for shape in [(10**12,), (10**8,), (-1,), (10**30, 0)]]
    tracemalloc.start()
    try:
        for content in files:
            (tmp_path / "fit").write_bytes(content)
            with pytest.raises(ValueError, match=DAMAGED):
                js.load(tmp_path / "fit")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10**7


def test_a_changed_byte_is_damage_or_harmless(tmp_path):
    path = tmp_path / "fit"
    fit = js.load(SAVED / "1" / "fourier.npz")
    fit.save(path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :])
        loaded = load_unless_damaged(path)
        if loaded is not None:
            assert_identical(loaded, fit)


def load_unless_damaged(path):
    try:
        return js.load(path)
    except ValueError as error:
        if DAMAGED not in str(error):
            raise
    return None


def places(tree, path=()):
    """The path to each value in a tree, and the value."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield (*path, key), tree[key]
            yield from places(tree[key], (*path, key))


def changed(tree, path, value):
    tree = copy.copy(tree)
    tree[path[0]] = changed(tree[path[0]], path[1:], value) if path[1:] else value
    return tree


NAMES = ("column", "by", "offset", "levels")
OF_ANY_LENGTH = ("history", "lam")


@pytest.mark.parametrize("name", ["knots", "lasso", "polynomial", "smoothing_spline", "additive"])
def test_wrong_types_and_shapes_are_damage(name, monkeypatch, tmp_path):
    path = tmp_path / "fit"
    js.load(SAVED / "1" / f"{name}.npz").save(path)
    sound = read(path)
    for place, value in places(sound):
        wrong = [np.zeros((1, 1, 1))]
        if isinstance(value, np.ndarray):
            wrong += ["text", value[..., None], value.astype(str)]
            if place[-1] not in OF_ANY_LENGTH:
                wrong += [value[:-1]]
        elif isinstance(value, str) and not set(place) & set(NAMES):
            wrong += [1.5, None]
        elif isinstance(value, int | float) and not set(place) & set(NAMES):
            wrong += ["1", [1]]
        for each in wrong:
            monkeypatch.setattr(archive, "read", lambda _, tree=changed(sound, place, each): tree)  # noqa: B008
            assert load_unless_damaged(path) is None, (place, each)


@pytest.mark.parametrize("name", ["knots", "additive"])
def test_a_broken_record_of_format_1_is_damage_or_harmless(name, monkeypatch):
    path = SAVED / "1" / f"{name}.npz"
    sound = read(path)
    wanted = js.load(path).coef
    for place, _ in places(sound):
        monkeypatch.setattr(archive, "read", lambda _, tree=changed(sound, place, {}): tree)  # noqa: B008
        loaded = load_unless_damaged(path)
        assert loaded is None or np.array_equal(loaded.coef, wanted), place


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("kind",), "mixture"),
        (("covariance", "kind"), "band"),
        (("basis", "kind"), "wavelet"),
        (("penalty", "kind"), "adaptive"),
        (("family", "name"), "tweedie"),
        (("family", "link"), "probit"),
        (("family", "parameters"), {"theta": 2.0}),
    ],
)
def test_what_a_later_release_adds_is_not_called_damage(place, value, tmp_path):
    path = tmp_path / "fit"
    js.load(SAVED / "1" / "smooth.npz").save(path)
    archive.write(changed(read(path), ("fit", *place), value), path)
    with pytest.raises(ValueError, match=r"this jaxspline does not know\. Upgrade"):
        js.load(path)


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    path = tmp_path / "fit"
    fit = js.load(SAVED / "1" / "smooth.npz")
    fit.save(path)
    archive.write(changed(read(path), ("fit", "statistics", "reml"), 1.5), path)
    assert_identical(js.load(path), fit)
