"""Plots of scores: precision-recall curves and the confusion matrix."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from rgbdet.evaluation.confusion import CONFIDENT_SCORE
from rgbdet.evaluation.scores import Scores
from rgbdet.viz.captions import fit_text, fonts

MAX_CLASSES = 40
"""More cannot be read in one picture, so the commonest are drawn."""


def plot_precision_recall(models: Mapping[str, Scores]) -> bytes:
    """Returns a PNG with a panel for each class, a colour for each model and a line for each IoU."""
    first = next(iter(models.values()))
    counts = {name: count for name, count in first.true_counts.items() if count}
    names = [list(counts)[index] for index in _commonest(np.array(list(counts.values())))]
    styles: dict[float, Any] = dict(zip(first.rule.thresholds, cycle(("-", "--"))))
    colors = {model: f"C{index}" for index, model in enumerate(models)}
    columns = min(5, len(names))
    rows = math.ceil(len(names) / columns)
    with _figure(max(6, 2.9 * columns), 2.8 * rows + 0.25 * (len(models) + 1)) as figure:
        for index, name in enumerate(names):
            axes = figure.add_subplot(rows, columns, index + 1, xlim=(0, 1), ylim=(0, 1.02))
            for model, scores in models.items():
                for threshold, style in styles.items():
                    curve = scores.curves[threshold][name]
                    recalls = np.arange(len(curve.precisions) + 1) / curve.true_count
                    axes.step(recalls, [*curve.precisions, 0], style, color=colors[model], where="post")
            axes.set(title=f"{_shortened(name)} ({counts[name]})", xlabel="recall")
            axes.set_ylabel("" if index % columns else "precision")
            axes.grid(alpha=0.3)
        handles = [Line2D([], [], color=color, linewidth=6) for color in colors.values()]
        handles += [Line2D([], [], color="black", linestyle=style) for style in styles.values()]
        labels = [f"{_shortened(model, 60)}: {_headline(scores)}" for model, scores in models.items()]
        labels += [f"{first.rule.prefix}IoU {threshold}" for threshold in styles]
        figure.legend(handles, labels, loc="outside lower center", frameon=False)
        return _png(figure)


def plot_confusion(counts: np.ndarray, classes: Sequence[str], model: str) -> bytes:
    """Returns a PNG of a confusion matrix, shaded by the share of each row.

    Args:
        counts: (C + 1, C + 1) from `confusion_matrix`. Classes with no counts are left out.
        classes: the C names.
        model: the title.
    """
    shown = _commonest((counts.sum(0) + counts.sum(1))[:-1])
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    counts, shares = (matrix[np.ix_([*shown, -1], [*shown, -1])] for matrix in (counts, shares))
    names = [_shortened(classes[index]) for index in shown]
    side = max(6.5, 2.5 + 0.5 * len(counts))
    with _figure(side, side) as figure:
        axes = figure.add_subplot(xlabel="detected as", ylabel="true class")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            if count:
                ink = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, str(count), color=ink, ha="center", va="center")
        axes.set_xticks(range(len(counts)), [*names, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), [*names, "(background)"])
        for draw_line in (axes.axhline, axes.axvline):
            draw_line(len(names) - 0.5, color="grey", linewidth=1)
        figure.suptitle(f"{_shortened(model, 60)}\neach box once, scoring {CONFIDENT_SCORE} or more")
        return _png(figure)


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    """Yields a figure of this size in inches. It needs no display, and does not parse `$` as maths."""
    for font in fonts():
        fontManager.addfont(str(font.path))
    style = {"text.parse_math": False, "font.family": [font.getname()[0] for font in fonts()]}
    with matplotlib.style.context(["default", style]):
        yield Figure((width, height), layout="constrained")


def _png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def _commonest(counts: np.ndarray) -> list[int]:
    return sorted(
        index for index in np.argsort(-counts, kind="stable")[:MAX_CLASSES].tolist() if counts[index]
    )


def _headline(scores: Scores) -> str:
    return ", ".join(f"{key} {value:.1f}" for key, value in scores.summary().items() if "mAP" in key)


def _shortened(name: str, most: int = 24) -> str:
    return fit_text(name, most)[0]
