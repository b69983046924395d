import os
import struct
import sys
from itertools import starmap

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat, savemat

from gpsysid.errors import DataError
from gpsysid.reading.read import read

U = np.arange(20.0).reshape(10, 2)
Y = np.arange(10) ** 2
SAVERS = {
    "log.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "log.mat": lambda path, arrays: savemat(path, arrays, do_compression=True),
    "plain.MAT": lambda path, arrays: savemat(path, arrays, appendmat=False),
}


@pytest.fixture(params=SAVERS)
def path(request, tmp_path):
    arrays = {"u": U, "wide": U.T, "y": Y[:, None], "t": np.arange(10) / 4, "short": Y[:3], "z": Y * 1j}
    SAVERS[request.param](tmp_path / request.param, {**arrays, "Ts": 0.25, "cube": np.ones((2, 3, 4)), "who": "me"})
    return tmp_path / request.param


@pytest.mark.parametrize("inputs", ["u", "WIDE", ["u[0]", "u[1]"], [0, 1]])
def test_vectors_and_matrices(path, inputs):
    data = read(path, inputs=inputs, outputs="y", time="t")
    assert_array_equal(np.c_[data.u, data.y], np.c_[U, Y])
    assert data.dt == 0.25


@pytest.mark.parametrize(
    ("outputs", "message"),
    [("short", "10 samples .* has 3"), ("z", "complex"), ("cube", r"\(2, 3, 4\)"), ("Ts", "shape"), ("x", "no column")],
)
def test_what_is_no_signal(path, outputs, message):
    with pytest.raises(DataError, match=message):
        read(path, inputs="u", outputs=outputs)


def test_struct_fields(tmp_path):
    savemat(tmp_path / "log.mat", {"run": {"u": U, "out": {"y": Y}}})
    data = read(tmp_path / "log.mat", inputs="run.u", outputs="run.out.y")
    assert_array_equal(np.c_[data.u, data.y], np.c_[U, Y])


def test_a_truncated_file(path):
    whole = path.read_bytes()
    for size in (3, 100, 140, len(whole) - 9):
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match="damaged"):
            read(path, inputs="u", outputs="y")


def test_a_stored_sample_time(path, tmp_path):
    assert [read(path, inputs="u", outputs="y", dt=dt).dt for dt in (None, 2)] == [0.25, 2]
    cell = lambda value: np.array([value, None], dtype=object)[:1]  # noqa: E731
    fields = {"InputData": cell(U), "OutputData": cell(Y), "Ts": cell(0.08)}
    savemat(tmp_path / "z.mat", {"z": fields, "unknown": {"u": U, "y": Y, "Ts": -1}})
    data = read(tmp_path / "z.mat", inputs="z.InputData", outputs="z.OutputData")
    assert (data.dt, data.notes, data.u.shape) == (0.08, ("dt is 0.08, from 'z.Ts'.",), (10, 2))
    assert read(tmp_path / "z.mat", inputs="unknown.u", outputs="unknown.y").dt == 1


def test_struct_arrays(tmp_path):
    signals = np.array([("Drive", U[:, 0]), ("Speed", Y)], dtype=[("Name", "O"), ("Data", "O")])
    samples = np.array(list(zip(U[:, 0], Y, strict=True)), dtype=[("u", "O"), ("y", "O")])
    savemat(tmp_path / "log.mat", {"run": {"Y": signals}, "rows": samples})
    for inputs, outputs in (("run.Y[0].Data", "run.Y(2).Data"), ("Drive", "speed"), ("rows.u", "rows.y")):
        data = read(tmp_path / "log.mat", inputs=inputs, outputs=outputs)
        assert_array_equal(np.c_[data.u, data.y], np.c_[U[:, 0], Y])


def element(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def test_objects_do_not_spoil_the_other_variables(tmp_path):
    savemat(tmp_path / "log.mat", {"u": U, "y": Y})
    number = [(6, struct.pack("<II", 13, 0)), (5, struct.pack("<ii", 1, 1)), (1, b""), (6, struct.pack("<I", 1))]
    with (tmp_path / "log.mat").open("ab") as file:
        for name in (b"plant", b"z"):  # class 17: a name, a type system and a class, then a matrix of references
            parts = [(6, struct.pack("<II", 17, 0)), (1, name), (1, b"MCOS"), (1, b"tf")]
            file.write(element(14, b"".join(starmap(element, [*parts, (14, b"".join(starmap(element, number)))]))))
    assert_array_equal(read(tmp_path / "log.mat", inputs="u", outputs="y").u, U)
    with pytest.raises(DataError, match="'plant' is a MATLAB object"):
        read(tmp_path / "log.mat", inputs="plant.u", outputs="y")


def test_version_7_3(tmp_path, monkeypatch):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "log.mat"
    pytest.importorskip("mat73")
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("run").attrs["MATLAB_class"] = np.bytes_("struct")
        for name, value in {"run/u": U.T, "run/y": 1.0 * Y[None], "run/Ts": [[0.5]]}.items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    data = read(path, inputs="run.u", outputs="run.y")
    assert_array_equal(np.c_[data.u, data.y, data.time], np.c_[U, Y, np.arange(10) / 2])
    monkeypatch.setitem(sys.modules, "mat73", None)
    with pytest.raises(DataError, match=r"gpsysid\[matlab\]"):
        read(path, inputs="run.u", outputs="run.y")


def test_parquet(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    path = tmp_path / "log.parquet"
    pd.DataFrame({"u": U[:, 0], "y": Y}, index=pd.date_range("2024-01-01", periods=10, freq="2s")).to_parquet(path)
    data = read(path, inputs="u", outputs="y")
    assert_array_equal(np.c_[data.u, data.y, data.time], np.c_[U[:, 0], Y, 2 * np.arange(10)])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DataError, match=r"gpsysid\[parquet\]"):
        read(path, inputs="u", outputs="y")


def test_captures_from_the_field(public_data):
    path = public_data / "motor/dataset.mat"
    data = read(path, inputs="cigan.Y[2].Data", outputs='"Model Root"/"Switch"/"Out1"', time="cigan.X.Data")
    signals = loadmat(path, simplify_cells=True)["cigan"]["Y"]
    assert_array_equal(np.c_[data.u, data.y], np.c_[signals[2]["Data"], signals[1]["Data"]])
    assert data.dt == 0.00072
    assert read(public_data / "frf/MultisineTypeA.mat", inputs="iq_adx", outputs="theta_mx").dt == 1 / 2500


def test_no_pickle_is_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    np.savez(tmp_path / "log.npz", u=U, y=Y, extra=np.array([Marker()]))
    assert len(read(tmp_path / "log.npz", inputs="u", outputs="y")) == 10
    with pytest.raises(DataError, match="never loaded"):
        read(tmp_path / "log.npz", inputs="u", outputs="extra")
    assert not (tmp_path / "unpickled").exists()
