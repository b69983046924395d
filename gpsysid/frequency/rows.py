"""One output's data as complex equations Y(ω) = Σ_c G_c(ω) U_c(ω) + noise, each of which is two real rows.

A measured response has U = 1 on its own input. A time record gives its discrete Fourier transform, and has one more
channel with U = 1: the transient from its unknown start and its cut-off end, which has the plant's poles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gpsysid.data import Data
from gpsysid.errors import DataError
from gpsysid.frequency.data import FrequencyData
from gpsysid.frequency.estimate import warped
from gpsysid.numerics.statistics import Statistics, triangle

#: The fewest distinct frequencies of an input that leave a choice of model.
_FEWEST = 4


@dataclass(frozen=True, eq=False)
class Rows:
    """The equations, by group and within one by rising frequency.

    Attributes:
        omega: (points,).
        drive: U, (points, channels). The first `inputs` channels are the plant's.
        output: Y, (points,).
        std: √E|noise|², up to one factor unless some is `given`; infinite where a point is set aside.
        groups: The points of each measured channel or record, which have a noise model of their own.
        given: For each group, whether the user gave its `std`.
        recorded: For each group, whether it is a time record.
        dt: 0 in continuous time.
    """

    omega: np.ndarray
    drive: np.ndarray
    output: np.ndarray
    std: np.ndarray
    groups: tuple[slice, ...]
    given: tuple[bool, ...]
    recorded: tuple[bool, ...]
    inputs: int
    dt: float

    @classmethod
    def of(
        cls, sources: Sequence[Data | FrequencyData], output: int, band: tuple[float, float], periodic: bool
    ) -> Rows:
        """The points of `sources` within `band`. A `periodic` record has no transient."""
        first = sources[0]
        parts: list[tuple[Any, ...]] = []
        inputs, transients = len(first.inputs), 0 if periodic else sum(isinstance(one, Data) for one in sources)
        unit, channel = np.eye(inputs + transients), inputs
        for one in sources:
            if isinstance(one, FrequencyData):
                for k in range(inputs):
                    std = np.ones(len(one)) if one.std is None else one.std[:, output, k]
                    drive = np.tile(unit[k], (len(one), 1))
                    parts.append((one.omega, drive, one.response[:, output, k], std, one.std is not None, False))
                continue
            signals = np.column_stack([one.u, one.y[:, output]])
            if np.isnan(signals).any() or one.excluded is not None or one.regressors is not None:
                raise DataError(
                    "A record that is fitted by frequency cannot have missing samples, excluded rows or regressors. "
                    "Pass its unbroken stretches as a list of records."
                )
            spectra = np.fft.rfft(signals - signals[0], axis=0, norm="ortho")[1:]  # bin 0 holds the offset
            drive = np.pad(spectra[:, :-1], ((0, 0), (0, transients))) + (0 if periodic else unit[channel])
            omega, channel = math.tau * np.fft.rfftfreq(len(one), one.dt)[1:], channel + 1
            parts.append((omega, drive, spectra[:, -1], np.ones(len(omega)), False, True))
        kept = [(at >= band[0]) & (at <= band[1]) & np.isfinite(y) & np.isfinite(std) for at, _, y, std, *_ in parts]
        omega, drive, y, std = (
            np.concatenate([part[k][mask] for part, mask in zip(parts, kept, strict=True)]) for k in range(4)
        )
        for k, name in enumerate(first.inputs):
            if (count := len(np.unique(omega[drive[:, k] != 0]))) < _FEWEST:
                raise DataError(
                    f"The response of {first.outputs[output]} to {name} is measured at only {count} distinct "
                    f"frequencies, and a fit takes {_FEWEST}. Measure more, or widen the band."
                )
        if not y.any():
            raise DataError(f"The response of {first.outputs[output]} is zero throughout, which leaves nothing to fit.")
        ends = np.cumsum([mask.sum() for mask in kept])
        each = zip(parts, kept, ends, strict=True)
        groups, given, recorded = zip(
            *((slice(end - mask.sum(), end), *part[4:]) for part, mask, end in each if mask.any()), strict=True
        )
        return cls(omega, drive.astype(complex), y, std, groups, given, recorded, inputs, first.dt or 0.0)

    def under(self, std: np.ndarray) -> Rows:
        return replace(self, std=std)

    @cached_property
    def s(self) -> np.ndarray:
        return 1j * warped(self.omega, self.dt)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the largest |s|, other than 0 and that of the Nyquist frequency."""
        sizes = self.s.imag[~self.real]
        return float(sizes.min()), float(sizes.max())

    @cached_property
    def real(self) -> np.ndarray:
        """Where the response is real, so that a point is one row: at 0 and at the Nyquist frequency."""
        return (self.omega == 0) | (self.omega * self.dt > math.pi * (1 - 1e-12))

    @cached_property
    def weights(self) -> np.ndarray:
        """One over the deviation of each point's rows."""
        return np.where(self.real, 1.0, math.sqrt(2)) / self.std

    @cached_property
    def _counted(self) -> tuple[float, float]:
        """The number of rows, and what their weights add to −2 log p."""
        used = self.weights > 0
        counts = 2.0 - self.real[used]
        return float(counts.sum()), -2 * float(counts @ np.log(self.weights[used]))

    @property
    def count(self) -> float:
        return self._counted[0]

    def table(self, columns: np.ndarray) -> np.ndarray:
        """Complex `columns`, (points, k), as weighted real rows, (2 points, k)."""
        table = np.empty((2, *columns.shape))
        np.multiply(columns.real, self.weights[:, None], out=table[0])
        np.multiply(columns.imag, (self.weights * ~self.real)[:, None], out=table[1])
        return table.reshape(2 * len(columns), -1)

    def statistics(self, *columns: np.ndarray, precise: bool = False) -> Statistics:
        """Of the regression of Y on `columns`, each (points, k)."""
        table = self.table(np.column_stack([*columns, self.output]))
        if precise:
            root = triangle(None, torch.from_numpy(table))
            return Statistics(root.T @ root, *self._counted, root)
        return Statistics(torch.from_numpy(table.T @ table), *self._counted)

    def lags(self, lags: np.ndarray) -> np.ndarray:
        """The transform of a unit pulse at each of `lags`, (points, lags)."""
        return np.exp(-1j * self.dt * np.outer(self.omega, lags))
