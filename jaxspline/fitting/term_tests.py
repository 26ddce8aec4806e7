"""The test of one term being zero."""

import numpy as np

from ..core.solution import Solution

# A term's df are rounded up, unless they pass a whole number by less than this.
DF_SLACK = 0.05
# A direction with less than this share of the largest variance has none.
NO_VARIANCE = 1e-12


def wald_test(solution: Solution, part: int, columns: slice) -> tuple[float, int]:
    """The statistic at unit dispersion, and its degrees of freedom.

    It is taken on the term's fitted values, in as many directions of most variance as the term has degrees
    of freedom. That is the test of Wood (2013), "On p-values for smooth components of an extended generalized
    additive model", with its rank rounded.
    """
    assert solution.part_sizes is not None and solution.part_reference_df is not None
    if not solution.part_sizes[part]:
        return 0.0, 0
    values, vectors = np.linalg.eigh(solution.gram[columns, columns])
    to_values = (vectors * np.sqrt(np.maximum(values, 0))).T
    root = to_values @ solution.root[columns]
    variances, directions = np.linalg.eigh(root @ root.T)
    most = max((variances > NO_VARIANCE * variances[-1]).sum(), 1)
    rank = int(np.clip(np.ceil(solution.part_reference_df[part] - DF_SLACK), 1, most))
    fitted = to_values @ solution.coef[columns] @ directions[:, -rank:]
    return float((fitted**2 / np.maximum(variances[-rank:], np.finfo(float).tiny ** 0.9)).sum()), rank
