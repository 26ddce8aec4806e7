"""Laying rows out over devices."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .dispatch import double_precision, pad
from .inputs import as_numbers, as_vector, check_lengths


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
    named["weights"] = np.ones(len(columns[0])) if weights is None else weights
    host = {name: np.asarray(as_vector(name, as_numbers(name, data)), float) for name, data in named.items()}
    check_lengths(**host)
    mesh = Mesh(np.array(jax.devices()), "rows") if mesh is None else mesh
    sharding, devices = NamedSharding(mesh, PartitionSpec(mesh.axis_names)), len(mesh.local_devices)
    with double_precision():
        each = int(
            multihost_utils.process_allgather(np.array(max(1, -(-len(host["weights"]) // devices)))).max()
        )
        return tuple(
            jax.make_array_from_process_local_data(sharding, pad(values, each * devices))
            for values in host.values()
        )
