"""Time one job beside its peers, and check that their answers agree."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

JOBS = {}
# A call is repeated until its runs add up to this many seconds.
SECONDS = 1


def job(name, goal, *args):
    """Register `setup(*args)`, which returns a `Contest`."""

    def register(setup):
        JOBS[name] = goal, lambda: setup(*args)
        return setup

    return register


def close(tolerance):
    def agree(ours, theirs):
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        return np.abs(ours - theirs.reshape(ours.shape)).max() <= tolerance * np.abs(theirs).max()

    return agree


@dataclass
class Contest:
    """`peers` maps a name to a function, or to an `R` script. Each returns an answer for `agree`,
    or a function that computes one off the clock.

    `reads` are the device arrays that the job must read, if its bandwidth is of interest.
    `remark` turns our answer and a peer's into a few words for the table.
    """

    ours: Callable
    peers: dict
    agree: Callable
    reads: tuple = ()
    remark: Callable | None = None


@dataclass
class Share:
    """A peer that does only this share of the job, so that its time is scaled up."""

    run: Callable
    share: float

    def __call__(self):
        return self.run()


@dataclass
class R:
    """`timed` runs with `data` as variables and leaves `fit`; `answer` is then computed off the clock."""

    setup: str
    timed: str
    answer: str
    data: dict
    environment: dict | None = None

    def measure(self):
        script = f"""
            invisible(suppressMessages({{ {self.setup} }}))
            times <- c()
            while (length(times) < 2 && sum(times) < 20 || length(times) < 15 && sum(times) < {SECONDS}) {{
                start <- Sys.time()
                fit <- suppressWarnings({{ {self.timed} }})
                times <- c(times, as.double(Sys.time() - start, units = "secs"))
            }}
            warm <- if (length(times) > 1) times[-1] else times
            result <- c(median(warm), {self.answer})
        """
        result = run_r(script, self.data, self.environment)
        return result[0], result[1:]


def run_r(script, data, environment=None):
    """The numbers that a script leaves in `result`, given each entry of `data` as a vector."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in data.items():
            np.asarray(values, float).tofile(Path(folder, name))
        reads = [f'{name} <- readBin("{name}", "double", {np.size(values)})' for name, values in data.items()]
        Path(folder, "job.R").write_text("\n".join([*reads, script, 'writeBin(as.double(result), "result")']))
        command = [os.environ.get("RSCRIPT", "Rscript"), "job.R"]
        subprocess.run(
            command, cwd=folder, check=True, stdout=sys.stderr, env=os.environ | (environment or {})
        )
        return np.fromfile(Path(folder, "result"))


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def once(function):
    start = time.perf_counter()
    answer = jax.block_until_ready(function())
    return time.perf_counter() - start, answer


def warm(function, first):
    """The median of repeated calls. A call that took over 20 s is not repeated."""
    times = []
    while first < 20 and (not times or (len(times) < 200 and sum(times) < SECONDS)):
        times.append(once(function)[0])
    return float(np.median(times or [first]))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def bandwidth(arrays, seconds):
    """The rate at which the job reads its arrays, over the rate at which a copy on the device moves bytes."""
    if not arrays:
        return None
    with jax.enable_x64(True):
        copy = jax.jit(lambda arrays: [array + 1 for array in arrays])
        return warm(lambda: copy(arrays), 0) / 2 / seconds


def measure(name, with_r):
    goal, setup = JOBS[name]
    contest, before = setup(), peak_megabytes()
    first, answer = once(contest.ours)
    memory, ours, peers = peak_megabytes() - before, warm(contest.ours, 0), {}
    remarks = {}
    for peer, run in contest.peers.items():
        if isinstance(run, R):
            if not with_r:
                continue
            seconds, theirs = run.measure()
        else:
            seconds, theirs = once(run)
            seconds = warm(run, seconds)
        if isinstance(run, Share):
            seconds /= run.share
        answer, theirs = (each() if callable(each) else each for each in (answer, theirs))
        if not contest.agree(answer, theirs):
            raise AssertionError(f"{name}: the answer of {peer} differs:\n{theirs}\nOurs is\n{answer}")
        peers[peer] = seconds
        if contest.remark:
            remarks[peer] = contest.remark(answer, theirs)
    return {
        "goal": goal,
        "bandwidth": bandwidth(contest.reads, ours),
        "first": first,
        "warm": ours,
        "memory": memory,
        "peers": peers,
        "remarks": remarks,
    }
