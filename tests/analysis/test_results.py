import base64
import csv
import html
import io
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from msfd_jax.analysis.report import template
from msfd_jax.analysis.results import write_results
from msfd_jax.data.preprocessing import Preprocessing

NAMES = ["<b>", "=1+1", "$x$", "河流", '"><img src=x>']
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def write(folder, names, labels, probabilities, **options):
    """Writes results for flat grey images, each 40 levels brighter than the one before."""
    examples = SimpleNamespace(
        labels=np.array(labels),
        paths=[f"{names[label]}/{index}.png" for index, label in enumerate(labels)],
        pixels=lambda indices: np.stack(
            [np.full((8, 8, 3), 40 * index % 256, np.uint8) for index in indices]
        ),
    )
    results = write_results(
        folder,
        title=names[0],
        split="test",
        class_names=names,
        examples=examples,
        preprocessing=Preprocessing(8, (1, 2, 3), 3, "uint8", *[(1.0, 1.0, 1.0)] * 4),
        probabilities=probabilities,
        shipped="student",
        **{"networks": {}, **options},
    )
    return results, (folder / "report.html").read_text(encoding="utf-8")


def rows_of(page, table):
    """The text of each cell of the table that has the CSS class `table`."""
    body = re.search(f'<table class="{table}".*?</table>', page, re.S).group()
    rows = [re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row, re.S) for row in body.split("<tr>")[1:]]
    return [[html.unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in row] for row in rows]


@pytest.fixture
def run(tmp_path):
    labels, confidence = [0, 0, 1, 2, 3], np.array([[0.9], [0.6], [0.8], [0.7], [0.95]])
    student = np.where(np.eye(5)[[0, 1, 1, 2, 0]], confidence, (1 - confidence) / 4)
    epoch = {"loss": 1.5, "loss/<b>": 0.5, "train_accuracy/student": 0.5, "images_per_second": 20.0}
    return write(
        tmp_path,
        NAMES,
        labels,
        {"teacher": np.eye(5)[labels], "student": student.astype(np.float32)},
        networks={
            "student": {"architecture": "resnet18", "parameters": 11_179_077, "operations": 999_900_000},
            "teacher": {"parameters": 23_518_277},
        },
        history=[
            {"phase": phase, "epoch": n, **epoch} for phase, n in [("<b>", 1), ("second", 1), ("second", 2)]
        ],
        summary=[("<b>", "<b>")],
        config={"data": {"source": "<b>"}},
        extra={"seconds": 600.0, "devices": 2},
    )


def test_results_and_predictions(run, tmp_path):
    results, _ = run
    assert json.loads((tmp_path / "results.json").read_bytes()) == results
    assert {name: score["accuracy"] for name, score in results["test"].items()} == {
        "teacher": 1,
        "student": 0.6,
    }
    assert (results["seconds"], results["devices"]) == (600, 2)
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as stream:
        assert list(csv.reader(stream)) == [
            ["path", "label", "prediction", "confidence"],
            ["<b>/0.png", "<b>", "<b>", "0.9"],
            ["<b>/1.png", "<b>", "'=1+1", "0.6"],
            ["'=1+1/2.png", "'=1+1", "'=1+1", "0.8"],
            ["$x$/3.png", "$x$", "$x$", "0.7"],
            ["河流/4.png", "河流", "<b>", "0.95"],
        ]


def test_the_report_shows_the_figures(run):
    _, page = run
    networks = {heading: cells for heading, *cells in rows_of(page, "networks")}
    assert networks[""] == ["student", "teacher"]
    assert networks["Accuracy"] == ["60.0% 23.1% to 88.2%", "100.0% 56.6% to 100.0%"]
    assert networks["Size in float32"] == ["44.7 MB", "94.1 MB"]
    assert networks["Multiply-adds an image"] == ["1 G", "–"]
    assert rows_of(page, "matrix")[:2] == [["", *NAMES], ["<b>", "1", "1", "", "", ""]]
    assert rows_of(page, "classes")[1][:5] == ["河流", "1", "–", "0.000", "0.0%"]
    assert "right on 0 images where the teacher is wrong, and wrong on 2 " in " ".join(page.split())
    assert f"no image here: {NAMES[4]}" in html.unescape(page)
    assert page.count("<h3>") == 2
    assert "<b>" not in page
    assert re.findall('class="upright">(.*?)<', page) == ["河流"]


def test_mistakes_are_pictured_most_confident_first(run):
    found = re.findall(r'<img src="data:image/jpeg;base64,(.*?)" alt="(.*?)"', run[1])
    greys = [Image.open(io.BytesIO(base64.b64decode(data))).getpixel((0, 0))[0] for data, _ in found]
    assert [html.unescape(path) for _, path in found] == ["河流/4.png", "<b>/1.png"]
    assert greys == pytest.approx([160, 40], abs=2)


@pytest.mark.parametrize("classes", [2, 100])
def test_one_right_image_and_no_history(tmp_path, classes):
    results, page = write(tmp_path, list(map(str, range(classes))), [1], {"student": np.eye(classes)[[1]]})
    assert results["test"]["student"]["kappa"] is None
    assert "every image is right" in page
    assert 'id="training"' not in page


def test_a_thousand_classes_stay_small_and_lead_with_the_worst(tmp_path):
    labels = np.arange(3000) % 1000
    predictions = np.where(labels == 700, 3, labels)
    predictions[:500] += 1
    _, page = write(tmp_path, [f"c{i}" for i in range(1000)], labels, {"student": np.eye(1000)[predictions]})
    assert [row[:3] for row in rows_of(page, "matrix")[:2]] == [["", "c700", "c3"], ["c700", "", "3"]]
    assert rows_of(page, "classes")[1][0] == "c700"
    assert len(rows_of(page, "classes")) == 1001
    assert all(path.stat().st_size < 500_000 for path in tmp_path.iterdir())


def study_page():
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    rows = ((name, "", "" if name == "<b>" else "+1") for name in NAMES)
    section = "<b>", "9 test images", rows, {"tsne": base64.b64encode(picture.getvalue()).decode()}
    return template("study.html").render(
        title="<b>", headings=("Method", "Paper", "Gain"), sections=[section]
    )


def test_a_study_leaves_out_empty_columns_and_says_what_its_figures_are():
    assert rows_of(study_page(), "variants")[:3] == [["Method", "Gain"], ["<b>", ""], ["=1+1", "+1"]]
    assert "<figcaption>t-SNE" in study_page()


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
@pytest.mark.parametrize("kind", ["run", "study"])
def test_a_browser_shows_names_as_text_and_requests_nothing(kind, run, tmp_path):
    # The page's content security policy turns any request into a console error. One is added, to prove it.
    page, text = tmp_path / "checked.html", run[1] if kind == "run" else study_page()
    page.write_text(text.replace("</body>", '<img src="control.png"></body>'), encoding="utf-8")
    flags = [
        "--headless",
        "--dump-dom",
        "--enable-logging=stderr",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    browser = subprocess.run(
        [CHROMIUM, *flags, page.as_uri()], capture_output=True, encoding="utf-8", check=True, timeout=120
    )
    assert ["control.png" in line for line in browser.stderr.splitlines() if ":CONSOLE" in line] == [True]
    assert not re.search("<(b|script)>", browser.stdout)
    table = "matrix" if kind == "run" else "variants"
    assert [row[0] for row in rows_of(browser.stdout, table)[1:]] == NAMES
