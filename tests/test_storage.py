"""Saving, loading and pickling."""

import json
import pickle

import jax
import joblib
import numpy as np
import pytest
from common import CUBIC, U, Y, close, noisy
from saved_fits import KINDS, answers, make

import jaxspline as js


@pytest.mark.parametrize("name", KINDS)
def test_round_trips_are_exact(name, tmp_path):
    fit = make(name)
    fit.save(tmp_path / "fit")
    joblib.dump(fit, tmp_path / "job")
    for x64 in False, True:
        with jax.enable_x64(x64):
            for copy in (
                js.load(tmp_path / "fit"),
                pickle.loads(pickle.dumps(fit)),
                joblib.load(tmp_path / "job"),
            ):
                assert json.dumps(answers(name, copy)) == json.dumps(answers(name, fit))
                assert copy.summary() == fit.summary()
                assert jax.tree.structure(copy) == jax.tree.structure(fit)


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
                arrays["header"].tobytes().replace(b'"version": 1', b'"version": 99'), np.uint8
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
