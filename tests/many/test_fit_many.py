import joblib
import numpy as np
import pytest
import reference
from reference import assert_close, textbook

import gpsysid as gs
from gpsysid.many import fit_many as module


def curves(count=60, samples=50):
    rng = np.random.default_rng(0)
    time = np.arange(samples, dtype=float)
    u = time**3 * np.exp(-time / 1.5)
    y = reference.regressors(u, samples, 0) @ np.exp(-time[:, None] / rng.uniform(1, 10, count))
    y += rng.standard_normal(y.shape) * 10 ** rng.uniform(-1, 0.5, count)
    y[:, 5] = rng.standard_normal(samples)  # background
    return u, y


@pytest.mark.parametrize(
    "changes", [{"kernel": "ss"}, {"offset": True}, {"offset": "linear", "initial": "discard", "lags": 9}]
)
def test_a_shared_input_gives_what_fit_gives(changes, monkeypatch):
    u, y = curves()
    options = textbook(50, delay=0) | changes
    monkeypatch.setattr(module, "estimate_of", None)  # no record may take the slow way
    fits = gs.fit_many(gs.Data(u, y, dt=2.0), **options)
    assert not fits.failures
    for index in range(0, 60, 5):
        data, post = gs.Data(u, y[:, index], dt=2.0), fits[index]
        assert post.log_evidence > gs.fit(data, **options).log_evidence - 2e-3
        same = gs.fit(data, **options, hyperparameters=post.hyperparameters)
        assert post.log_evidence == pytest.approx(same.log_evidence, abs=1e-6)
        assert post.degrees_of_freedom == pytest.approx(same.degrees_of_freedom, abs=1e-3)
        for name in ("mean", "std"):
            assert_close(getattr(post.simulate(u), name), getattr(same.simulate(u), name), 1e-6)
        assert np.array_equal(fits.impulse(9).mean[:, index], post.impulse(9).mean)
    assert fits.to_frame().shape == (60, 4)


def test_odd_records_go_alone_and_bad_ones_are_reported():
    u, y = curves()
    y[3, 1], y[:, 2], y[:, 0] = np.nan, 0, np.convolve(u, [1, 0.5])[:50]
    records = [gs.Data(u, one) for one in y.T] + ["not data"]
    options = textbook(20, delay=0)
    with pytest.warns(gs.FailedRecordWarning, match="2 of 61 records.*Record 2: .*constant"):
        fits = gs.fit_many(records, **options)
    assert list(fits.failures) == [2, 60]
    assert fits[2] is None
    assert np.flatnonzero(np.isnan(fits.log_evidence)).tolist() == [2, 60]
    for index in (0, 1):
        assert fits[index].log_evidence == gs.fit(records[index], **options).log_evidence


def test_a_bad_option_stops_the_call():
    with pytest.raises(gs.OptionError, match="Did you mean 'lags'"):
        gs.fit_many(gs.Data(*curves()), lag=3)


def test_findings_are_gathered_into_one_warning():
    rng = np.random.default_rng(0)
    with pytest.warns(gs.NoResponseWarning, match="On 2 of 2 records") as caught:
        gs.fit_many([gs.Data(*rng.standard_normal((2, 80))) for _ in range(2)])
    assert len(caught) == 1


def test_the_multiprocessing_backend_gives_the_serial_results():
    records = [gs.Data(*reference.record(seed, 80)[:2]) for seed in range(3)]
    with joblib.parallel_config(backend="multiprocessing"):
        forked = gs.fit_many(records, workers=2, **textbook(20))
    assert np.array_equal(forked.log_evidence, gs.fit_many(records, **textbook(20)).log_evidence)


def test_a_dask_cluster_gives_the_serial_results():
    distributed = pytest.importorskip("dask.distributed")
    u, y = curves()
    records = [gs.Data(u, one) for one in y.T] + [gs.Data(*reference.record(seed, 80)[:2]) for seed in range(4)]
    serial = gs.fit_many(records, **textbook(20))
    with (
        distributed.LocalCluster(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = gs.fit_many(records, **textbook(20))
    assert np.array_equal(remote.log_evidence, serial.log_evidence)
    assert np.array_equal(remote.impulse(20).std, serial.impulse(20).std)
