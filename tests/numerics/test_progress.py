import io
import sys

import pytest

from gpsysid.numerics import progress


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("enabled", [True, False])
def test_progress_goes_only_to_a_terminal(monkeypatch, terminal, enabled):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", -1.0)
    with progress.showing(enabled):
        progress.tick()
    with progress.progress_bar(enabled, 0, total=2, unit=" records") as bar:
        bar.update()
    shown = stream.getvalue()
    assert ("evaluations" in shown and "records" in shown) if terminal and enabled else shown == ""
