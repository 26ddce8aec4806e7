"""Progress bars."""

import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    """With a lock for threads only. Making tqdm's own fixes the start method of `multiprocessing`."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


def progress(items: Iterable[Any] | None, what: str, total: int | None = None) -> Any:
    """A bar that shows only on a terminal, and only once a run has taken a second."""
    return _Bar(items, desc=what, total=total, delay=1, disable=None, leave=False)
