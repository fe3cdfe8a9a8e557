from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from rgbdet.evaluation.scores import score_boxes
from rgbdet.viz import plots
from tests.evaluation.test_scores import cubes

AWKWARD = r"$\nocommand$ стул"


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved."""
    saved, save = [], plots._png
    monkeypatch.setattr(plots, "_png", lambda figure: saved.append(figure) or save(figure))
    return saved


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_area_under_a_drawn_curve_is_its_average_precision(figures):
    truth = cubes([0, 5, 10, 15], [AWKWARD, AWKWARD, AWKWARD, "bed"])
    found = cubes([0, 0, 5], [AWKWARD] * 3, [0.9, 0.8, 0.7])
    png = plots.plot_precision_recall(
        {"_" + AWKWARD: score_boxes([found], [truth], [AWKWARD, "sofa", "bed"])}
    )
    assert Image.open(BytesIO(png)).format == "PNG"
    assert [axes.get_title() for axes in figures[0].axes] == [f"{AWKWARD} (3)", "bed (1)"]
    assert figures[0].legends[0].texts[0].get_text().startswith(f"_{AWKWARD}: mAP@0.25 27.8")
    recalls, precisions = figures[0].axes[0].lines[0].get_data()
    assert np.diff(recalls) @ precisions[:-1] == pytest.approx((1 + 2 / 3) / 3)


def test_the_confusion_plot_leaves_out_classes_without_counts(figures):
    counts = np.array([[4, 0, 1, 2], [0, 0, 0, 0], [0, 0, 3, 0], [5, 0, 0, 0]])
    plots.plot_confusion(counts, ["bed", "sofa", AWKWARD], AWKWARD)
    axes = figures[0].axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["bed", AWKWARD, "(missed)"]
    cells = {text.get_position()[::-1]: text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "4", (0, 1): "1", (0, 2): "2", (1, 1): "3", (2, 0): "5"}


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_in_any_script_are_drawn_with_glyphs_that_tell_them_apart():
    drawn = {plots.plot_confusion(np.eye(2, dtype=int), [name], "run\udcff") for name in ("椅子", "沙发")}
    assert len(drawn) == 2


def test_of_too_many_classes_the_commonest_are_drawn(figures, monkeypatch):
    monkeypatch.setattr(plots, "MAX_CLASSES", 2)
    plots.plot_confusion(np.diag([2, 1, 3, 0]), ["bed", "sofa", "desk"], "model")
    assert [label.get_text() for label in figures[0].axes[0].get_yticklabels()][:-1] == ["bed", "desk"]
