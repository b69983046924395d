"""How many threads the arithmetic gets: one, except that large factorisations take the cores that are idle.

The threads of OpenMP and OpenBLAS spin while they wait for each other. Once they outnumber the free cores, every
operation waits for the scheduler, and a fit can take thirty times as long as on one thread.
"""

from __future__ import annotations

import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

#: Below this size a factorisation has one thread, so its rounding never depends on the machine's load.
PARALLEL_SIZE = 1000

#: Seconds between looks at the load, at least. The system counts idle time in steps of 0.01 s.
_WINDOW = 0.1

#: After the threads outnumbered the free cores for some time, their number stays down for this many times as long.
_BACK_OFF = 20

#: OpenMP's threads do not survive a fork, and a child that waits for them hangs.
_UNFORKED = os.getpid()


class _Budget:
    """The torch threads of one caller, who allows at `most` so many."""

    def __init__(self, most: int, current: int) -> None:
        self.most, self.current = most, current
        self._free, self._raise_after = 1, -math.inf
        self._last: tuple[float, float] | None = None

    def use(self, count: int) -> None:
        if count != self.current:
            torch.set_num_threads(count)
            self.current = count

    def free_cores(self) -> int:
        """The cores that other processes left alone since the last look; 1 until there have been two looks."""
        now = time.monotonic()
        if self._last is None:
            self._last = now, _spare_seconds()
        elif (elapsed := now - self._last[0]) >= _WINDOW:
            spare = _spare_seconds()
            free = max(min(int((spare - self._last[1]) / elapsed + 0.25), self.most, _quota()), 1)
            if free < self._free:  # several fits may have taken the same idle cores, and would do so again
                self._raise_after = now + _BACK_OFF * elapsed
            if free < self._free or now >= self._raise_after:
                self._free = free
            self._last = now, spare
        return self._free


_budget: ContextVar[_Budget | None] = ContextVar("gpsysid_threads", default=None)
_lock = threading.Lock()
_holders: list = []  # the OpenBLAS limiter, once for each thread now inside; the last one out restores the pools


@contextmanager
def calm_threads(size: int = 0, *, repeatable: bool = False) -> Iterator[None]:
    """One OpenBLAS thread, and as many torch threads as suit matrices of this `size`. Both are restored on exit.

    If `repeatable`, torch keeps one thread at any size, so that rounding is the same in every run.
    """
    with _limited() as budget:
        most, before = budget.most, budget.current
        budget.most = 1 if repeatable else most
        try:
            suit_threads(size)
            yield
        finally:
            budget.most = most
            budget.use(before)


def suit_threads(size: int) -> None:
    """Within `calm_threads`: one torch thread for small matrices, and the free cores for large ones."""
    if budget := _budget.get():
        parallel = size >= PARALLEL_SIZE and budget.most > 1 and len(_holders) == 1 and os.getpid() == _UNFORKED
        budget.use(budget.free_cores() if parallel else 1)


@contextmanager
def _limited() -> Iterator[_Budget]:
    """The caller's budget. The outermost call puts every pool on one thread, and restores them."""
    if budget := _budget.get():
        yield budget
        return
    with _lock:
        # A caller's limit reaches only the libraries that were loaded then, so the lowest stands for all of them.
        limits = [pool.num_threads for pool in _pools().lib_controllers]
        _holders.append(_holders[0] if _holders else _pools().select(internal_api="openblas").limit(limits=1))
    before = openmp, mkl = _torch_threads()
    budget = _Budget(min(*before, *limits), max(before))
    token = _budget.set(budget)
    try:
        budget.use(1)
        yield budget
    finally:
        _budget.reset(token)
        budget.use(mkl)
        if openmp != mkl:
            _pools().select(user_api="openmp").limit(limits=openmp)
        with _lock:
            limiter = _holders.pop()
            if not _holders:
                limiter.restore_original_limits()


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a pool of its own, which must be loaded to be found)

    return ThreadpoolController()


def _torch_threads() -> tuple[int, int]:
    """Of torch's OpenMP pool, and of the MKL that is linked into it, which threadpoolctl cannot see or limit."""
    openmp = torch.get_num_threads()
    mkl = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    return openmp, int(mkl[1]) if mkl else openmp


def _spare_seconds() -> float:
    """A running total of the time that this process's cores were idle or worked for it."""
    import psutil

    cores = dict(enumerate(psutil.cpu_times(percpu=True)))
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else cores
    return sum(times.idle for core, times in cores.items() if core in own) + time.process_time()


@cache
def _quota() -> int:
    """The cores that a container allows, however many of its host's are idle."""
    import joblib

    return joblib.cpu_count()
