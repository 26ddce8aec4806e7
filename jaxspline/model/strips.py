"""An additive model's rows as strips. Column 0 is the constant, and each block's columns follow."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..bases._frames import FormulaCurves, FormulaFrame, Local
from ..dispatch import Array, bucket, layout, stack
from ..kernels.strips import WIDTH, Strips
from ..tables import Key
from ..trees import Node
from .terms import Block, block_starts


class _Reader(Node):
    """One block, as a function of its own columns."""

    margins: tuple[Local | FormulaCurves, ...]
    sizes: Array
    start: Array
    has_levels: bool = eqx.field(static=True)

    def __call__(self, own: Sequence[Array]) -> tuple[Array, Array]:
        first, values = jnp.zeros((1, len(own[0])), jnp.int32), jnp.ones((1, len(own[0])), own[0].dtype)
        if len(own) > len(self.margins):
            by = own[-1][None]
            first, values = (
                (jnp.nan_to_num(by).astype(jnp.int32), values + 0 * by) if self.has_levels else (first, by)
            )
        if not self.margins:
            return self.start + first, jnp.pad(values[..., None], ((0, 0), (0, 0), (0, WIDTH - 1)))
        if len(self.margins) == 2:
            outer, local = _local(self.margins[0], own[0])
            first = first * self.sizes[0] + outer[None] + np.arange(local.shape[1], dtype=np.int32)[:, None]
            values = values * local.T
        inner, local = _local(self.margins[-1], own[len(self.margins) - 1])
        local = jnp.pad(local, ((0, 0), (0, -local.shape[1] % WIDTH)))
        first, runs = self.start + first * self.sizes[-1] + inner[None], range(0, local.shape[1], WIDTH)
        return (
            jnp.concatenate([first + run for run in runs]),
            jnp.concatenate([values[..., None] * local[None, :, run : run + WIDTH] for run in runs]),
        )


def _local(margin: Local | FormulaCurves, x: Array) -> tuple[jax.Array, jax.Array]:
    return margin(x) if isinstance(margin, Local) else (jnp.zeros(len(x), jnp.int32), margin(x))


class StripReader(Node):
    """Maps columns, in the order of `keys`, to strips.

    Blocks of one form are stacked, so that they compile once. Columns go by position, so their names compile
    nothing.
    """

    readers: tuple[_Reader, ...]
    inputs: tuple[tuple[tuple[int, ...], ...], ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @classmethod
    def of(cls, blocks: Sequence[Block], keys: Sequence[Key], rows: int) -> "StripReader":
        starts, forms = block_starts(blocks), defaultdict(list)
        for block, start in zip(blocks, starts, strict=False):
            frames: list[Any] = [basis.frame() for basis in block.bases]
            margins = tuple(
                FormulaCurves(frame.formula, None, 0)
                if isinstance(frame, FormulaFrame)
                else frame.local(0, rows)
                for frame in frames
            )
            sizes = np.array([frame.size for frame in frames], np.int32)
            reader = _Reader(margins, sizes, np.array(start, np.int32), block.levels is not None)
            forms[layout(reader), len(block.keys)].append((reader, tuple(map(keys.index, block.keys))))
        readers, inputs = zip(*(zip(*members, strict=True) for members in forms.values()), strict=True)
        return cls(tuple(map(stack, readers)), inputs, bucket(starts[-1] + WIDTH))

    def __call__(self, columns: Sequence[Array]) -> Strips:
        parts = []
        for readers, inputs in zip(self.readers, self.inputs, strict=True):
            own = [jnp.stack([columns[index] for index in indices]) for indices in zip(*inputs, strict=True)]
            strips = jax.lax.map(lambda pair: pair[0](pair[1]), (readers, own))
            parts.append([jax.lax.collapse(array, 0, 2) for array in strips])
        first, values = map(jnp.concatenate, zip(*parts, strict=True))
        return Strips(first, values, self.size)
