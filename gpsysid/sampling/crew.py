"""Runs one task for each chain, here or through joblib, under a progress bar."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import joblib
from joblib.parallel import LokyBackend, get_active_backend

from gpsysid.numerics.progress import progress_bar

T = TypeVar("T")

#: A worker process takes about this long to start, nearly all of it to import torch.
_START_SECONDS = 5.0


class Crew(ExitStack):
    """A context for `total` draws over all the chains.

    With `workers` None and no joblib configuration, the chains start in this process, and move to worker processes
    once the measured pace shows that those would save more time than they take to start.
    """

    def __init__(self, chains: int, workers: int | None, total: int, progress: bool) -> None:
        super().__init__()
        backend, configured = get_active_backend()
        self._chains, self._workers, self._left, self._progress = chains, workers, total, progress
        self._automatic = workers is None and configured is None and isinstance(backend, LokyBackend)
        self._parallel: joblib.Parallel | None = None

    def __enter__(self) -> Self:
        self._bar = self.enter_context(
            progress_bar(self._progress, delay=1, total=self._left, desc="Sampling", unit=" draws")
        )
        if not self._automatic and self._workers != 1:
            self._hire(self._workers and min(joblib.effective_n_jobs(self._workers), self._chains))
        return self

    def _hire(self, workers: int | None) -> None:
        self._parallel = self.enter_context(joblib.Parallel(n_jobs=workers, batch_size=1, max_nbytes=None))

    def run(self, task: Callable[..., T], arguments: Sequence[tuple[Any, ...]], draws: int = 0) -> list[T]:
        """`task` on each of `arguments`. One that makes `draws` draws takes a `tick` to call after each."""
        done = draws * len(arguments)
        self._left -= done
        if self._parallel is not None:
            results = self._parallel(joblib.delayed(task)(*one) for one in arguments)
            self._bar.update(done)
            return results
        start = time.thread_time()  # a busy machine would stretch the clock, and has no cores to offer
        results = [task(*one, tick=self._bar.update) if draws else task(*one) for one in arguments]
        if self._automatic and done:
            workers = min(self._chains, joblib.cpu_count())
            if (time.thread_time() - start) / done * self._left * (1 - 1 / workers) > _START_SECONDS:
                self._hire(workers)
        return results
