"""Time every job beside its peers: python benchmarks/run.py [words in a job's name] [--no-r].

Each job runs in a new process, so its first call includes compilation and its peak memory is its own.
R peers need Rscript, on the PATH or in $RSCRIPT.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import harness
from harness import duration


def row(name, result):
    peers = result["peers"]
    fastest = min(peers, key=peers.get, default=None)
    against = (
        [f"{fastest}, {duration(peers[fastest])}", f"{peers[fastest] / result['warm']:.1f}x"]
        if peers
        else ["", ""]
    )
    goal = f"{result['goal']}x" if result["goal"] else ""
    share = f" ({result['bandwidth']:.0%} of a copy's bandwidth)" if result["bandwidth"] else ""
    if fastest in result["remarks"]:
        name += f" ({result['remarks'][fastest]})"
    cells = [
        name + share,
        duration(result["warm"]),
        *against,
        goal,
        f"{result['first']:.2f} s",
        f"{result['memory']:.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose name holds one of these")
    parser.add_argument("--no-r", action="store_true", help="leave out the peers that need R")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for module in sorted(Path(__file__).parent.glob("jobs_*.py")):
        importlib.import_module(module.stem)
    if options.child:
        print(json.dumps(harness.measure(options.child, not options.no_r)))
        return 0
    environment = {
        key: value
        for key, value in os.environ.items()
        if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    print(
        "| job | warm | fastest peer | ratio | goal | first call | peak memory added "
        "|\n|---|---|---|---|---|---|---|"
    )
    failures = 0
    for name in harness.JOBS:
        if not options.words or any(word in name for word in options.words):
            command = [sys.executable, __file__, "--child", name, *["--no-r"] * options.no_r]
            child = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
            failures += bool(child.returncode)
            print(
                f"| {name} | failed |"
                if child.returncode
                else row(name, json.loads(child.stdout.splitlines()[-1])),
                flush=True,
            )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
