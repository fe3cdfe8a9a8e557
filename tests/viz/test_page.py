import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from rgbdet import Boxes
from rgbdet.viz.page import render_page

NAMES = [
    "</script>",
    "=1+1",
    "<img src=x onerror=\"document.title='run'\">",
    "<!--<script>",
    "{{scene}} 椅子",
]

# Uses the page as a person would, and leaves what it saw where Chromium prints it.
PROBE = """<script>
const seen = { errors: [], views: {} };
window.onerror = (message) => seen.errors.push(message);
const surface = document.querySelector("canvas");
function look(name) {
  draw();
  const { data, width } = surface.getContext("2d").getImageData(0, 0, surface.width, surface.height);
  const pixels = [...new Uint32Array(data.buffer)];
  const columns = (color) => pixels.flatMap((v, i) => (v == color ? [i % width] : []));
  const middle = (all) => (all.length ? all.reduce((a, b) => a + b) / all.length / width : null);
  seen.views[name] = { blue: middle(columns(0xffff0000)), first_box: middle(columns(0xff5c5cff)) };
}
look("start");
seen.cut_off = scene.boxes
  .flatMap((box) => drawLines(box.corners, scene.edges, "black", 1, camera()))
  .filter(([x, y]) => x < 0 || y < 0 || x > surface.width || y > surface.height).length;
surface.dispatchEvent(new PointerEvent("pointerdown", { clientX: 0 }));
window.dispatchEvent(new PointerEvent("pointermove", { clientX: 628, buttons: 1 }));
look("turned");
document.querySelector("#boxes input")?.click();
look("unticked");
seen.title = document.title;
seen.rows = [...document.querySelectorAll("#boxes span")].map((row) => row.textContent.trim());
seen.fetched = performance.getEntriesByType("resource").length + document.images.length;
document.documentElement.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture
def browse(tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs chromium on PATH")

    def run(page):
        path = tmp_path / "page.html"
        path.write_text(page.replace("</body>", PROBE + "</body>"), encoding="utf-8")
        options = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
        options += ["--disable-background-networking", "--disable-component-update"]
        options += ["--window-size=900,600", "--dump-dom"]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.append("--no-sandbox")
        printed = subprocess.run(
            [browser, *options, path.as_uri()], capture_output=True, check=True, timeout=120
        )
        return json.loads(html.unescape(re.sub("<.*?>", "", printed.stdout.decode())))

    return run


def test_the_page_draws_turns_and_keeps_names_as_text(browse):
    points = np.random.default_rng(0).uniform((-2, 1, -1.2), (2, 5, -1.1), (5000, 3))
    colors = np.where(points[:, :1] < 0, (0, 0, 255), (0, 128, 0))
    rows = [[1.2 - 0.6 * index, 3, -0.7, 0.4, 0.4, 0.8, 0] for index in range(len(NAMES))]
    seen = browse(render_page("</title>&amp;", points, colors, Boxes.from_labels(rows, NAMES)))

    assert (seen["errors"], seen["fetched"], seen["title"]) == ([], 0, "</title>&amp;")
    assert seen["rows"] == [f"{name} 1.00" for name in NAMES]
    start, turned, unticked = seen["views"].values()
    assert start["blue"] < 0.5 < start["first_box"]
    assert turned["first_box"] < 0.5 < turned["blue"]
    assert unticked["first_box"] is None


def test_a_room_opens_with_every_box_in_view(browse):
    points = np.random.default_rng(0).uniform((-1, -2, 0), (1, 2, 0.1), (500, 3))
    boxes = Boxes.from_labels([[0, y, 0.7, 1, 0.4, 1.4, 0] for y in (-2, 2)], ["cabinet"] * 2)
    assert browse(render_page("room", points, np.zeros((500, 3)), boxes, path=points[:2]))["cut_off"] == 0


def test_an_empty_page(browse):
    seen = browse(render_page("empty", np.empty((0, 3)), np.empty((0, 3)), Boxes.from_labels()))
    assert (seen["errors"], seen["rows"], seen["title"]) == ([], [], "empty")
