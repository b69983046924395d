"""`gpsysid frequency`: fit a measured frequency response."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import click
from click import option

from gpsysid.cli.options import _PATH, _json, _model
from gpsysid.errors import GpsysidError

_COLUMNS = ("frequency", "real", "imag", "magnitude", "phase", "std")
_UNITS = ("frequency_unit", "magnitude_unit", "phase_unit")


@click.command()
@click.argument("file", type=_PATH)
@option("--frequency", metavar="COLUMN", help="A name, or a position from 0, unless the header names the column.")
@option("--real", metavar="COLUMN", help="Likewise, with --imag.")
@option("--imag", metavar="COLUMN")
@option("--magnitude", metavar="COLUMN", help="Likewise, with --phase.")
@option("--phase", metavar="COLUMN")
@option("--std", metavar="COLUMN", help="The size of the complex noise. By default it is learned.")
@option("--frequency-unit", metavar="UNIT", help="Hz, kHz, MHz, GHz, mHz or rad/s, unless the header states it.")
@option("--magnitude-unit", metavar="UNIT", help="dB or linear, likewise.")
@option("--phase-unit", metavar="UNIT", help="deg or rad, likewise.")
@option("--sheet", metavar="NAME", help="A workbook's sheet.")
@option("--dt", type=float, help="The sampling time in seconds of a discrete-time system.")
@option("--band", type=(float, float), metavar="LOW HIGH", help="Fit only these frequencies, in rad/s.")
@_model("--delay", "DELAY", "The dead time in seconds, or with --dt in samples. By default it is learned.")
@option("--check", is_flag=True, help="Fit every other frequency, and score the model on the rest.")
@option("--save", type=_PATH, metavar="FILE", help="Write the model, for gpsysid.load.")
@option(
    "--csv", type=_PATH, metavar="FILE", help="Write the fitted response and its 95 % band at the file's frequencies."
)
@_json
def frequency(**given: Any) -> None:
    """Fit a measured frequency response and print its summary.

    FILE is a table with frequency and either real and imaginary parts or magnitude and phase, or a Touchstone file.
    """
    try:
        _run(**given)
    except GpsysidError as error:
        keywords = "|".join((*_UNITS, *_COLUMNS, "band"))
        text = re.sub(rf"\b({keywords})=", lambda found: f"--{found[1].replace('_', '-')} ", str(error))
        raise type(error)(re.sub(r" (?=[ .])", "", text)) from None


def _run(
    file: str, band: Any, delay: Any, check: bool, save: str | None, csv: str | None, as_json: bool, **how: Any
) -> None:
    from gpsysid.cli.messages import remarking
    from gpsysid.cli.outputs import Contents, check_outputs, write_all
    from gpsysid.reading.frequency import read_frequency

    check_outputs({"--save": save, "--csv": csv}, [file])
    with remarking() as remarks:
        data = read_frequency(file, **how)
        from gpsysid.frequency.fit import fit_by_frequency  # after the file, whose faults need not wait for torch
        from gpsysid.report.tables import to_csv
        from gpsysid.saving.save import write

        data = data if band is None else data[(data.omega >= band[0]) & (data.omega <= band[1])]
        posterior = fit_by_frequency(data[::2] if check else data, {"delay": "auto" if delay is None else delay})
        values, text = posterior.to_dict(), posterior.summary().rsplit("\n\n", bool(posterior.warnings))[0]
        if check:
            score = posterior.validate(data[1::2])
            values, text = values | {"validation": score.to_dict()}, f"{text}\n\n{score}"
        contents: dict[str, Contents] = {save: partial(write, posterior)} if save else {}
        if csv:
            table = posterior.frequency(data.omega).to_frame()
            for name in ("mean", "lower", "upper"):
                column = table.pop(name).to_numpy()
                table[f"{name}_real"], table[f"{name}_imag"] = column.real, column.imag
            contents[csv] = to_csv(table).encode()
        remarks.finish(as_json, values, text, write_all(contents))
