"""Progress bars."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, what: str, total: int | None = None) -> Any:
    """A bar that shows only on a terminal, and only once a run has taken a second."""
    return tqdm(items, desc=what, total=total, delay=1, disable=None, leave=False)
