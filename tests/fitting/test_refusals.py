"""Bad input gets an error that names the cause."""

import gpytorch
import numpy as np
import pytest
import reference
import torch

import gpsysid as gs

U, Y, _ = reference.record(0, 60)
DATA = gs.Data(U, Y)


class Indefinite(gpytorch.kernels.Kernel):
    def forward(self, x1, x2, **params):
        return 1 + (x1 - x2.mT).abs()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernal": "tc"}, "no option 'kernal'. Did you mean 'kernel'"),
        ({"kernel": "TC"}, "Did you mean 'tc'"),
        ({"kernel": ["tc", "dc"]}, "2 entries, but the data has 1"),
        ({"kernel": gs.kernels.TCKernel}, "not valid"),
        ({"kernel": gs.kernels.TCKernel(batch_shape=torch.Size([2]))}, "batch shape"),
        ({"kernel": Indefinite()}, "not positive semidefinite"),
        ({"model": "arx", "noise": "ar"}, "its own noise model"),
        ({"model": "fir", "lags": (2, 3)}, "orders of an ARX model"),
        ({"lags": 0}, "lags must be"),
        ({"lags": 2.5}, "lags must be"),
        ({"delay": 1.5}, "delay must be"),
        ({"offset": 1}, "offset=1 is not valid"),
        ({"noise_variance": -1}, "positive number"),
        ({"noise_variance": 1.0, "hyperparameters": {"noise_variance": 2.0}}, "given twice"),
        ({"hyperparameters": {"decy": 0.5}}, "no hyperparameter 'decy'"),
        ({"hyperparameters": {"decay": 1.5}}, "decay must lie between 0 and 1"),
        ({"hyperparameters": [0.5]}, "must map names"),
        ({"basis": np.ones((30, 2))}, "cannot tell the basis responses apart"),
        ({"device": "nowhere"}, "device='nowhere'"),
        ({"lags": 10**9}, "limit is 12,000"),
        ({"delay": 10**9}, "no excitation"),
        ({"lags": 60, "initial": "discard"}, "Too few samples"),
    ],
)
def test_options(options, message):
    with pytest.raises(gs.GpsysidError, match=message):
        gs.fit(DATA, **options)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (gs.Data(0 * U, Y), {}, "no excitation"),
        (gs.Data(0 * U + 0.1, Y), {"initial": "steady"}, 'initial="zero"'),
        (gs.Data(np.column_stack([U, 0 * U]), Y), reference.textbook(5, share="none"), "Input u2 gives no excitation"),
        (gs.Data(np.column_stack([U, np.nan * U]), Y), {}, "input u2 is missing"),
        (gs.Data(U, 0 * Y + 0.1), {}, "is constant"),
        (gs.Data(U, Y * np.nan), {}, "missing"),
        (DATA[:2], {}, "Too few samples"),
        ((U, Y), {}, "Pass a Data object"),
        ([], {}, "Pass a Data object"),
        ([DATA, gs.Data(U, Y, dt=2)], {}, "dt = 2"),
        ([DATA, gs.Data(U, Y, inputs="valve")], {}, "same signals"),
    ],
)
def test_data(data, options, message):
    with pytest.raises(gs.DataError, match=message):
        gs.fit(data, **options)
