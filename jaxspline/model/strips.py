"""An additive model's rows as strips. Column 0 is the constant, and each block's columns follow."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..bases._frames import BSplineFrame, FormulaCurves, FormulaFrame, Frame, Local
from ..dispatch import Array, bucket, layout, stack
from ..kernels.strips import WIDTH, Strips
from ..tables import Key
from ..trees import Node
from .terms import Block, block_starts

Margin: TypeAlias = Local | FormulaCurves


class _Reader(Node):
    """One block, as a function of its own columns: one for each margin, and then any `by` column."""

    margins: tuple[Margin, ...]
    sizes: Int[Array, " margins"]
    start: Int[Array, ""]
    has_levels: bool = eqx.field(static=True)

    def __call__(self, own: Sequence[Array]) -> tuple[Int[Array, "strips n"], Float[Array, "strips n width"]]:
        """The first column of each strip, and its values from there on."""
        first, values = self._by(own)
        if not self.margins:
            return self.start + first, jnp.pad(values[..., None], ((0, 0), (0, 0), (0, WIDTH - 1)))
        if len(self.margins) == 2:
            # A tensor has strips along its second margin, for each nonzero function of its first.
            outer, local = _local(self.margins[0], own[0])
            first = first * self.sizes[0] + outer[None] + np.arange(local.shape[1], dtype=np.int32)[:, None]
            values = values * local.T
        inner, local = _local(self.margins[-1], own[len(self.margins) - 1])
        local = jnp.pad(local, ((0, 0), (0, -local.shape[1] % WIDTH)))
        first = self.start + first * self.sizes[-1] + inner[None]
        shifts = range(0, local.shape[1], WIDTH)
        firsts = [first + shift for shift in shifts]
        strips = [values[..., None] * local[None, :, shift : shift + WIDTH] for shift in shifts]
        return jnp.concatenate(firsts), jnp.concatenate(strips)

    def _by(self, own: Sequence[Array]) -> tuple[Int[Array, "1 n"], Float[Array, "1 n"]]:
        """Which copy of the block each row is in, and what multiplies it."""
        shape = (1, len(own[0]))
        zeros = jnp.zeros(shape, jnp.int32)
        ones = jnp.ones(shape, own[0].dtype)
        if len(own) == len(self.margins):
            return zeros, ones
        by = own[-1][None]
        if not self.has_levels:
            return zeros, by
        # A missing level makes the row NaN.
        return jnp.nan_to_num(by).astype(jnp.int32), ones + 0 * by


def _margin(frame: Frame, rows: int) -> Margin:
    if isinstance(frame, FormulaFrame):
        return FormulaCurves(frame.formula, None, 0)
    assert isinstance(frame, BSplineFrame)
    return frame.local(0, rows)


def _local(margin: Margin, x: Float[Array, " n"]) -> tuple[Int[jax.Array, " n"], Float[jax.Array, "n k"]]:
    """The first function that is not zero at each x, and the values from there on."""
    if isinstance(margin, Local):
        return margin(x)
    return jnp.zeros(len(x), jnp.int32), margin(x)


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
        starts = block_starts(blocks)
        readers = defaultdict(list)
        inputs = defaultdict(list)
        for block, start in zip(blocks, starts[:-1], strict=True):
            frames = [basis.frame() for basis in block.bases]
            reader = _Reader(
                margins=tuple(_margin(frame, rows) for frame in frames),
                sizes=np.array([frame.size for frame in frames], np.int32),
                start=np.array(start, np.int32),
                has_levels=block.levels is not None,
            )
            form = (layout(reader), len(block.keys))
            readers[form].append(reader)
            inputs[form].append(tuple(map(keys.index, block.keys)))
        return cls(
            readers=tuple(map(stack, readers.values())),
            inputs=tuple(map(tuple, inputs.values())),
            size=bucket(starts[-1] + WIDTH),
        )

    def __call__(self, columns: Sequence[Array]) -> Strips:
        parts = []
        for readers, inputs in zip(self.readers, self.inputs, strict=True):
            own = [jnp.stack([columns[index] for index in indices]) for indices in zip(*inputs, strict=True)]
            strips = jax.lax.map(lambda pair: pair[0](pair[1]), (readers, own))
            parts.append([jax.lax.collapse(array, 0, 2) for array in strips])
        first, values = map(jnp.concatenate, zip(*parts, strict=True))
        return Strips(first, values, self.size)
