"""Fits as files. docs/saving.md describes the format.

`archive` moves plain trees to and from the disk, `v1` upgrades an old tree, and `v2` alone knows the classes.
"""

import os

from ..fitting.additive_result import AdditiveFit
from ..fitting.many_result import Fits
from ..fitting.result import Fit
from ..fitting.statistics import AbstractFit
from . import archive, v1, v2
from .record import Record, Unsupported

VERSION = 2
# Each turns the record of one format into that of the next.
_UPGRADES = {1: v1.upgrade}


def save(fit: AbstractFit | Fits, path: str | os.PathLike[str]) -> None:
    archive.write({"format": "jaxspline", "version": VERSION, "fit": v2.to_record(fit)}, path)


def load(path: str | os.PathLike[str]) -> Fit | AdditiveFit | Fits:
    """Open a `Fit`, an `AdditiveFit` or `Fits`, saved in any release. Nothing in the file is executed."""
    with open(path, "rb") as file:
        try:
            return v2.from_record(_current_record(Record(archive.read(file))))
        except Unsupported as error:
            raise ValueError(f"{path} has {error}. Upgrade jaxspline.") from None
        # The built-in errors come from constructors, on arguments that no saved fit had.
        except (archive.Damaged, ValueError, TypeError, OverflowError) as error:
            raise ValueError(
                f"{path} is not a saved jaxspline fit, or it is truncated or damaged. Save the fit again."
            ) from error


def _current_record(header: Record) -> Record:
    version = header.count("version")
    if header.text("format") != "jaxspline" or version < 1:
        raise archive.Damaged("The header is not jaxspline's.")
    if version > VERSION:
        raise Unsupported(f"format {version}, and this jaxspline reads up to {VERSION}")
    fields = header.child("fit").fields
    for old in range(version, VERSION):
        try:
            fields = _UPGRADES[old](fields)
        except (LookupError, AttributeError, RecursionError) as error:
            raise archive.Damaged(f"The record is not of format {old}.") from error
    return Record(fields)
