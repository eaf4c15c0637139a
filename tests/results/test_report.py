"""The figures of checks, and the report: users' text stays text."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import pandas as pd
import pytest
from matplotlib import pyplot

import psychobayes as pb
from tests.support.oracles import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
NAMES = ["<script>document.title='ran'</script>", "$x^$", "a & b", "<img src=x>", "plain"]
SHORT = QUIET | {"chains": 2, "draws": 60}


@pytest.fixture(scope="module")
def model(lsat7):
    data = lsat7[::4].set_axis(NAMES, axis=1).assign(g=["$a^$", "<b>"] * 125)
    data.index = pd.Index([f"secret{n}" for n in range(250)])
    return pb.Model(data, pb.IRT("<i>$t^$", NAMES))


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(**SHORT)


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path, title="<u>Title")
    return path


class Parts(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def assert_only_text(source):
    parts = Parts(source)
    assert not {tag for tag, _ in parts.tags} & {"script", "i", "u", "b", "link"}
    assert all(own["src"].startswith("data:image/png") for tag, own in parts.tags if tag == "img")
    assert all(name in parts.text for name in NAMES[:4])
    return parts


def test_the_report_is_whole_and_holds_no_person(page):
    parts = assert_only_text(page.read_text(encoding="utf-8"))
    for expected in ("has not converged", "Priors", "item_fit", "waic", "omega", "infit"):
        assert expected in parts.text
    assert sum(tag == "img" for tag, _ in parts.tags) == 8 and "secret" not in parts.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_runs_nothing_in_the_report(page, tmp_path):
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
    ]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=60)
    assert_only_text(shown.stdout)
    assert re.search("<title>(.*)</title>", shown.stdout)[1] == "&lt;u&gt;Title"


def test_a_failed_report_leaves_the_earlier_one(fit, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("earlier")
    monkeypatch.setattr(pb.results.report, "_section", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.report(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_tables_and_figures_of_checks_keep_names_as_text(model, fit):
    ppmc, dif = fit.ppmc(draws=20), model.dif("g", **SHORT)
    comparison = pb.compare({"$a^$": fit, "<b>": fit})
    assert_only_text(dif._repr_html_() + ppmc._repr_html_() + comparison._repr_html_())
    for figure in (
        dif.plot(),
        comparison.plot(),
        *map(ppmc.plot, ("q3", "item_fit", "person_fit")),
    ):
        figure.canvas.draw()  # which fails on $x^$, if that is read as maths
    assert len(dif.plot(NAMES[:2]).axes) == 2
    pyplot.close("all")
