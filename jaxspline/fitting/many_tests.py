"""The test of each of many curves against a constant."""

import numpy as np
import scipy
from jaxtyping import Float

from ..core.scores import Scores
from ..threads import parallel_map
from .many_batches import Member
from .term_tests import DF_SLACK, NO_VARIANCE

# A block of curves holds about this many entries in each of its matrices.
_BLOCK_ENTRIES = 2**16
# An entry of a smoother, whose eigenvalues are at most 1, is zero below this.
_ROUNDING = 1e-10

Numbers = Float[np.ndarray, " curves"]


def deviance_tests(scores: Scores) -> tuple[Numbers, Numbers]:
    """The fall in deviance from a constant, and its degrees of freedom."""
    return np.maximum(scores.null_deviance - scores.deviance, 0), np.asarray(scores.edf - 1)


def wald_tests(members: Member, one: Float[np.ndarray, " p"]) -> tuple[Numbers, Numbers]:
    """`term_tests.wald_test` for each curve less its weighted mean. `one` is the constant curve."""
    statistic = np.full(len(members.lam), np.nan)
    df = statistic.copy()
    fitted = np.flatnonzero(np.isfinite(members.frame_coef.sum(1) + members.root.sum((1, 2))))
    size = max(_BLOCK_ENTRIES // len(one) ** 2, 1)

    def fill(block: np.ndarray) -> None:
        gram = _dense(np.asarray(members.gram[block]))
        coef = np.asarray(members.frame_coef[block])
        statistic[block], df[block] = _wald_tests(gram, np.asarray(members.root[block]), coef, one)

    list(parallel_map(fill, np.split(fitted, range(size, len(fitted), size))))
    return statistic, df


def p_values(statistic: Numbers, df: Numbers, sigma: Numbers, reference_df: Numbers) -> Numbers:
    """From statistics at unit dispersion. An infinite `reference_df` stands for a known scale."""
    with np.errstate(all="ignore"):
        scaled = statistic / sigma**2
        by_f = scipy.special.fdtrc(df, reference_df, scaled / df)
    return np.where(np.isinf(reference_df), scipy.special.chdtrc(df, scaled), by_f)


def _dense(band: Float[np.ndarray, "curves band p"]) -> Float[np.ndarray, "curves p p"]:
    curves, width, size = band.shape
    matrix = np.zeros((curves, size, size))
    for k in range(width):
        rows = np.arange(size - k)
        matrix[:, rows, rows + k] = band[:, k, : size - k]
        matrix[:, rows + k, rows] = band[:, k, : size - k]
    return matrix


@np.errstate(all="ignore")
def _wald_tests(
    gram: Float[np.ndarray, "curves p p"],
    root: Float[np.ndarray, "curves p p"],
    coef: Float[np.ndarray, "curves p"],
    one: Float[np.ndarray, " p"],
) -> tuple[Numbers, Numbers]:
    totals = gram @ one
    means = np.nan_to_num(totals / (totals @ one)[:, None])
    centred_coef = coef - (means * coef).sum(1, keepdims=True) * one
    weighted_root = root.mT @ gram
    # The eigenvalues of the smoother are also the variances of the fitted values in their principal
    # directions. The constant's is 1, and the centred curve has no part along it.
    variances, parts = _principal_parts(weighted_root @ root, weighted_root @ centred_coef[..., None])
    reference_df = (2 * variances - variances**2).sum(1) - 1
    most = np.maximum((variances > NO_VARIANCE).sum(1) - 1, 1)
    rank = np.clip(np.ceil(reference_df - DF_SLACK), 1, most)
    is_tested = np.arange(len(one), 0, -1) <= rank[:, None] + 1
    return np.sum((parts / variances) ** 2, axis=1, where=is_tested), rank


def _principal_parts(
    matrix: Float[np.ndarray, "curves p p"], vector: Float[np.ndarray, "curves p 1"]
) -> tuple[Float[np.ndarray, "curves p"], Float[np.ndarray, "curves p"]]:
    """The eigenvalues in ascending order, and the vector's part along each eigenvector."""
    diagonal = matrix.diagonal(axis1=1, axis2=2)
    # A fit in the Demmler-Reinsch basis has done this work already.
    if np.count_nonzero(abs(matrix) > _ROUNDING) == np.count_nonzero(diagonal > _ROUNDING):
        order = np.argsort(diagonal)
        return np.take_along_axis(diagonal, order, 1), np.take_along_axis(vector[..., 0], order, 1)
    values, vectors = np.linalg.eigh(matrix)
    return values, (vectors.mT @ vector)[..., 0]
