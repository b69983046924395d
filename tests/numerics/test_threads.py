from types import SimpleNamespace

import pytest
import reference
import torch
from threadpoolctl import threadpool_limits

import gpsysid as gs
from gpsysid.numerics import threads
from gpsysid.numerics.threads import PARALLEL_SIZE, calm_threads, suit_threads


@pytest.fixture
def machine(monkeypatch):
    """Four cores and a stand-in clock. Calling it lets a second pass with so many cores free, and gives the threads."""
    state = SimpleNamespace(now=0.0, spare=0.0)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(threads, "_spare_seconds", lambda: state.spare)
    monkeypatch.setattr(threads, "_quota", lambda: 4)

    def after(free, size=PARALLEL_SIZE):
        state.now, state.spare = state.now + 1, state.spare + free
        suit_threads(size)
        (count,) = set(threads._torch_threads())
        return count

    before = torch.get_num_threads()
    with threadpool_limits(4):
        torch.set_num_threads(4)
        yield after
    torch.set_num_threads(before)


def test_only_large_matrices_take_free_cores(machine):
    with calm_threads(PARALLEL_SIZE):
        assert [machine(1.5), machine(2.9), machine(4, PARALLEL_SIZE - 1), machine(16)] == [1, 3, 1, 4]
        with calm_threads(repeatable=True):
            assert machine(4) == 1
        assert machine(4) == 4
    assert threads._torch_threads() == (4, 4)


def test_threads_are_given_up_at_once_and_taken_back_slowly(machine):
    with calm_threads(PARALLEL_SIZE):
        assert [machine(4), machine(2), machine(4)] == [4, 2, 2]
        assert [machine(4) for _ in range(20)][-1] == 4


@pytest.mark.parametrize("api", [None, "blas", "openmp"])
def test_a_callers_limit_holds_and_ends_with_its_block(machine, api):
    with threadpool_limits(1, api):
        before = threads._torch_threads()
        with calm_threads(PARALLEL_SIZE):
            assert [machine(4), machine(4)] == [1, 1]
        assert threads._torch_threads() == before
    assert threads._torch_threads() == (4, 4)


def test_a_search_looks_at_the_load_as_it_goes(machine, monkeypatch):
    looks = []
    monkeypatch.setattr(threads, "PARALLEL_SIZE", 4)
    monkeypatch.setattr(threads._Budget, "free_cores", lambda self: looks.append(self) or 1)
    gs.fit(gs.Data(*reference.record(0)[:2]), **reference.textbook(30))
    assert len(looks) > 5


def test_work_of_this_process_counts_as_spare():
    start, cpu = threads._spare_seconds(), threads.time.process_time()
    sum(range(500_000))
    used = threads.time.process_time() - cpu
    assert threads._spare_seconds() - start >= used > 0
