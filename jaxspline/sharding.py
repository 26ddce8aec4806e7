"""Laying rows out over devices."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .columns import as_vector, check_aligned, check_lengths, read, read_vector
from .dispatch import double_precision, pad
from .inputs import check_spread, extent_of


def shard_rows(*columns: Any, weights: Any = None, mesh: Mesh | None = None) -> tuple[jax.Array, ...]:
    """Split columns evenly over a mesh, in float64, padding them with rows of zero weight.

    Under `jax.distributed`, every process calls this with its own rows, however many it has.

    Args:
        *columns: Numbers or dates, such as x and y.
        weights: Those of the rows, if they have any.
        mesh: By default, all the devices.

    Returns:
        The columns, and last the weights to pass with them.

    Example:
        >>> from jaxspline import Polynomial, fit
        >>> x, y, w = shard_rows([0, 1, 2], [1, 3, 5])
        >>> fit(x, y, Polynomial(1), weights=w).coef
        array([1., 2.])
    """
    if not columns:
        raise TypeError("shard_rows needs at least one column, as in shard_rows(x, y).")
    named = {f"column {index}": data for index, data in enumerate(columns)}
    check_aligned(**named, weights=weights)
    host = {name: _on_host(name, data) for name, data in named.items()}
    if weights is None:
        weights = np.ones(len(host["column 0"]))
    host["weights"] = np.asarray(read_vector("weights", weights), float)
    check_lengths(**host)
    mesh = Mesh(np.array(jax.devices()), "rows") if mesh is None else mesh
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    devices = len(mesh.local_devices)
    with double_precision():
        each = int(
            multihost_utils.process_allgather(np.array(max(1, -(-len(host["weights"]) // devices)))).max()
        )
        return tuple(
            jax.make_array_from_process_local_data(sharding, pad(values, each * devices))
            for values in host.values()
        )


def _on_host(argument: str, data: Any) -> np.ndarray:
    """In float64, after which no fit could tell that the column had lost digits."""
    column = read(argument, data)
    values = np.asarray(as_vector(argument, column.values), float)
    check_spread(argument, extent_of(values[np.isfinite(values)]), column.stored_as)
    return values
