"""Two processes that fit at once, against one alone, with the default thread settings. It needs an idle machine."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from threadpoolctl import threadpool_limits

import gpsysid as gs
from benchmarks.timing import TEXTBOOK, record

#: Name to the arguments of `record`, and the options of the fit.
JOBS = {
    "No options, 3 inputs, N = 600": ((0, 600, 30, 3), {"progress": False}),
    "TC, N = 7,000, n = 1,000, slow plant": ((0, 7000, 250), TEXTBOOK | {"lags": 1000}),
    "TC, N = 7,000, n = 2,500, slow plant": ((0, 7000, 600), TEXTBOOK | {"lags": 2500}),
}


def timed(name, limit, barrier):
    """Seconds a fit, and the cores in use, over at least two seconds from when every process is ready."""
    shape, options = JOBS[name]
    data = gs.Data(*record(*shape))
    warnings.simplefilter("ignore", gs.GpsysidWarning)
    gs.fit(gs.Data(*record(0, 100)))
    barrier.wait()
    start, cpu, count = time.perf_counter(), time.process_time(), 0
    with threadpool_limits(limit) if limit else nullcontext():
        while (taken := time.perf_counter() - start) < 2:
            gs.fit(data, **options)
            count += 1
    return taken / count, (time.process_time() - cpu) / taken


def table():
    lines = [
        "| Job | Alone | Cores used | Two at once, over alone | `threadpool_limits(1)` | Cores used |",
        "|---" * 6 + "|",
    ]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:

        def slowest(name, copies, limit=None):
            barrier = manager.Barrier(copies)
            return max(one.result() for one in [pool.submit(timed, name, limit, barrier) for _ in range(copies)])

        for name in JOBS:
            (pair, _), (one, cores), (limited, held) = slowest(name, 2), slowest(name, 1), slowest(name, 1, 1)
            lines.append(f"| {name} | {one:.3g} s | {cores:.1f} | {pair / one:.1f} | {limited:.3g} s | {held:.1f} |")
    return "\n".join(lines)
