"""What the command hands to `fit`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpsysid.data import Data

COLUMNS = "-i u1 -o y1 -t time"


class Handed(Exception):
    pass


@pytest.fixture
def handed(run, monkeypatch):
    """The records and options with which a command line calls `fit`."""

    def stop(records, **options):
        raise Handed(records, options)

    def call(line):
        with pytest.raises(Handed) as caught:
            run(line)
        return caught.value.args

    monkeypatch.setattr("gpsysid.fitting.fit.fit", stop)
    return call


@pytest.mark.parametrize("rows", [101, 105, 109, 110])
def test_holdout_keeps_the_rows_that_split_keeps(log, handed, rows):
    log[:rows].to_csv("log.csv")
    for holdout, share in ((0.3, 0.7), (0.9, 0.1)):
        (data,), _ = handed(f"fit log.csv {COLUMNS} --holdout {holdout}")
        assert len(data) == len(Data(log.u1[:rows], log.y1[:rows]).split(share)[0])


def test_options_are_passed_on_only_when_given(log, handed):
    assert handed(f"fit log.csv {COLUMNS}")[1] == {"progress": False}
    line = "fit log.csv -i u1 -o y1 --setpoint Time --feedback yes --integrating 1 --lags auto,9 --delay Hot=2,b=auto"
    (data,), options = handed(line)
    given = {"feedback": True, "integrating": 1, "lags": ["auto", 9], "delay": {"Hot": 2, "b": "auto"}}
    assert options == {"progress": False, **given}
    assert_array_equal(data.setpoint[:, 0], log.Time)


def test_excluded_rows_and_times(log, handed, refused):
    (data,), _ = handed(f"fit log.csv {COLUMNS} --exclude 3:5 --exclude 110..111 --exclude 159..")
    assert np.flatnonzero(data.excluded).tolist() == [3, 4, 20, 21, 22, 118, 119]
    assert "holds no sample" in refused(f"fit log.csv {COLUMNS} --exclude 3..5")
    assert "280:340" in refused(f"fit log.csv {COLUMNS} --exclude 2024-03-31..2024-04-01")
    stamps = pd.date_range("2024-03-31", periods=120, freq="h", tz="Europe/Berlin").tz_localize(None)
    log.assign(Time=stamps).to_csv("local.csv")
    assert "--timezone Europe/Berlin" in refused(f"fit local.csv {COLUMNS}")
    (data,), _ = handed(
        f"fit local.csv {COLUMNS} --timezone Europe/Berlin --exclude 2024-03-31T05:00..2024-03-31T06:00"
    )
    assert np.flatnonzero(data.excluded).tolist() == [4, 5]


def test_a_gap_stays_a_gap(log, handed):
    log.drop(index=range(50, 55)).to_csv("gap.csv")
    (data,), _ = handed(f"fit gap.csv {COLUMNS}")
    assert_allclose(data.u[:, 0], log.u1.mask(log.index.isin(range(50, 55))))


def test_files_of_one_signal_each_are_one_experiment(log, handed, run):
    log[["Time", "u1"]].to_csv("in.csv", index=False)
    log[["Time", "y1"]][::7].to_csv("out.csv", index=False)
    (data,), _ = handed("fit in.csv out.csv -i u1 -o y1")
    assert_allclose(np.c_[data.u, data.y], np.c_[log.u1, log.y1.where(log.index % 7 == 0)])
    run("validate true.npz out.csv in.csv --csv v.csv")
    assert_allclose(pd.read_csv("v.csv")[["time", "measured"]].dropna(), log[["Time", "y1"]][::7])
