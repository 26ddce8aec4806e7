"""Two processes, joined by `jax.distributed`, fit one spline to rows that neither sees in full.

With no arguments this starts both on one machine. On a cluster, run it on each host with ADDRESS and RANK.
"""

import socket
import subprocess
import sys

import jax
import numpy as np

import jaxspline as js


def work(address, rank):
    jax.distributed.initialize(address, num_processes=2, process_id=rank, coordinator_bind_address=address)
    rng = np.random.default_rng(rank)
    own = rng.uniform(rank, rank + 1, 30_000 + 20_001 * rank)
    x, y, weights = js.shard_rows(own, np.sin(3 * own) + rng.standard_normal(len(own)))
    basis = js.BSpline(knots=np.linspace(0, 2, 12)[1:-1], boundary=(0, 2))
    fit = js.fit(x, y, basis, penalty=js.Smooth(), weights=weights)
    print(f"Process {rank} holds {len(own):,} of {fit.n:,} rows, and finds f(0.5) = {fit(0.5):.6f}")


def start_both():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, str(rank), "cpu"]) for rank in (0, 1)]
    if any([worker.wait() for worker in workers]):  # noqa: C419
        sys.exit("A process failed.")


if len(sys.argv) == 1:
    start_both()
else:
    # Two processes on one machine cannot share a card.
    jax.config.update("jax_platforms", "".join(sys.argv[3:]))
    work(sys.argv[1], int(sys.argv[2]))
