"""Progress lines, which appear only on a terminal or in a notebook, and once a job has proved to be long."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: Seconds of silence first.
PATIENCE = 3.0


def progress_bar(enabled: bool, delay: float = PATIENCE, **options: Any) -> Any:
    """A tqdm bar on standard error that appears after `delay` seconds, and never in a file or a pipe."""
    from tqdm.auto import tqdm

    return tqdm(disable=None if enabled else True, delay=delay, leave=False, **options)


class _Line:
    def __init__(self) -> None:
        self.started, self.stage, self.count = time.monotonic(), "tuning", 0
        self.bar: Any = None


_current: ContextVar[_Line | None] = ContextVar("gpsysid_progress", default=None)


@contextmanager
def showing(enabled: bool) -> Iterator[None]:
    """Within this, `tick` and `stage` write to standard error."""
    line = _Line() if enabled else None
    token = _current.set(line)
    try:
        yield
    finally:
        _current.reset(token)
        if line is not None and line.bar is not None:
            line.bar.close()


def stage(name: str) -> None:
    """Name what is being done from now on."""
    if line := _current.get():
        line.stage = name


def tick() -> None:
    """Count one evaluation of the evidence."""
    if not (line := _current.get()):
        return
    line.count += 1
    if line.bar is None and time.monotonic() - line.started > PATIENCE:
        line.bar = progress_bar(True, 0, desc=f"gpsysid: {line.stage}", unit=" evaluations", initial=line.count - 1)
    if line.bar is not None:
        line.bar.set_description_str(f"gpsysid: {line.stage}", refresh=False)
        line.bar.update()
