"""Matrices made of blocks."""

from collections.abc import Sequence

from ..dispatch import Array, namespace


def block_diagonal(blocks: Sequence[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    xp = namespace(blocks)
    after = sum(block.shape[1] for block in blocks)
    before = 0
    rows = []
    for block in blocks:
        after -= block.shape[1]
        left = xp.zeros((len(block), before), block.dtype)
        right = xp.zeros((len(block), after), block.dtype)
        rows.append(xp.concatenate([left, block, right], axis=1))
        before += block.shape[1]
    return xp.concatenate(rows)
