import base64
import os
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from posterior.hand_built import arx

from gpsysid.cli import commands, models
from gpsysid.posterior.posterior import Posterior

FIT = "fit log.csv -i u1 -o y1 -t time"


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        self.images = [ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in sources]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif(os.name != "posix", reason="needs links")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{FIT} --csv log.csv", "overwrite the input"),
        (f"{FIT} --save ./sub/../log.csv", "overwrite the input"),
        (f"{FIT} --report soft", "overwrite the input"),
        (f"{FIT} --report hard", "overwrite the input"),
        (f"{FIT} --csv here/log.csv", "overwrite the input"),
        ("fit soft -i u1 -o y1 --csv log.csv", "overwrite the input"),
        ("validate true.npz log.csv --report true.npz", "overwrite the input"),
        ("simulate true.npz log.csv --past other --csv other", "overwrite the input"),
        (f"{FIT} --save out --csv here/out", "overwrite the output of --save"),
        (f"{FIT} --save absent/m", "does not exist"),
        (f"{FIT} --report sub", "folder"),
        (f"{FIT} --csv ''", "folder"),
        (f"{FIT} --csv -", "--json"),
        ("demo --plot absent/p.png", "does not exist"),
    ],
)
def test_a_bad_output_is_refused_before_the_fit(log, refused, monkeypatch, line, words):
    monkeypatch.setattr(models, "learn_discrete", lambda *arguments: pytest.fail("the fit began"))
    os.mkdir("sub")
    os.symlink("log.csv", "soft")
    os.symlink(".", "here")
    os.link("log.csv", "hard")
    log.to_csv("other")
    before = folder()
    assert words in refused(line)
    assert folder() == before


def test_a_failed_run_replaces_no_file(log, refused, monkeypatch):
    def full(frame):
        def write(stream):
            raise OSError(28, "No space left on device")

        return write

    Path("r.csv").write_text("earlier")
    before = folder()
    refused(f"{FIT} --lags 0 --save true.npz --csv r.csv")
    monkeypatch.setattr(models, "learn_discrete", lambda *arguments: Posterior(arx([], [5.0])))
    monkeypatch.setattr(commands, "_csv", full)
    assert "No space left" in refused(f"{FIT} --save true.npz --csv r.csv")
    assert folder() == before


def test_the_report_is_self_contained_and_names_stay_text(log, run, monkeypatch):
    names = {"u1": r"=1+1 $\theta$ {x} 温度", "y1": "<script>alert(1)</script> $\\nonsense$"}
    log.rename(columns=names).to_csv("log.csv", index=False)
    post = Posterior(replace(arx([], [1, 0.5, 0.25]), inputs=(names["u1"],), outputs=(names["y1"],)))
    monkeypatch.setattr(models, "learn_discrete", lambda *arguments: post)
    result = run("fit log.csv -i 1 -o 2 -t 0 --holdout 0.5 --report r.html --csv r.csv")
    assert "Warning" not in result.stderr
    page = Page("r.html")
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "object"}
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert all(name in page.text for name in names.values()) and "1.75 ±" in page.text and "held out" in page.text
    assert len(page.images) == 6
    for image in page.images:
        assert names["y1"] in "".join(image.itertext())
    table = pd.read_csv("r.csv")
    assert (set(table.input), set(table.output)) == ({"'" + names["u1"]}, {names["y1"]})


def test_an_unstable_model_still_gets_its_outputs(log, run, monkeypatch):
    monkeypatch.setattr(models, "learn_discrete", lambda *arguments: Posterior(arx([-1.2], [1.0])))
    result = run(f"{FIT} --length 1000 --report r.html --csv r.csv --save m")
    assert result.stderr.count("scores one-step prediction instead") == 1
    assert all(words in Page("r.html").text for words in ("does not settle", "scores one-step prediction instead"))
    assert set(pd.read_csv("r.csv").response) == {"magnitude", "phase"}


def test_the_report_and_the_summary_lead_with_a_poor_fit(log, run, monkeypatch):
    monkeypatch.setattr(models, "learn_discrete", lambda *arguments: Posterior(arx([], [1e-3, -1e-3], spread=1e-3)))
    result = run(f"{FIT} --holdout 0.5 --report r.html")
    for text in (Page("r.html").text, result.stdout):
        words = " ".join(text.split())
        assert words.index("Do not trust its simulations") < words.index("cannot be told from zero") < words.index("±")
        assert "not scored" not in words
