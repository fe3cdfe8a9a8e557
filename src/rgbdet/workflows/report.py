"""What `evaluate --out` saves."""

import json

import numpy as np

from rgbdet.evaluation.matching import RULE_2D
from rgbdet.io.output_folder import OutputFolder
from rgbdet.progress import track
from rgbdet.threads import map_ahead
from rgbdet.viz.pictures import encode_png, render_boxes
from rgbdet.viz.plots import plot_confusion, plot_precision_recall
from rgbdet.workflows.evaluate import Evaluation


def write_report(evaluation: Evaluation, out: OutputFolder, pictures: int = 20) -> None:
    """Saves the scores and their plots, and pictures of the true boxes beside each model's.

    Args:
        evaluation: the scores and boxes.
        out: the folder to save in.
        pictures: how many evenly spaced frames to draw.
    """
    dataset, firsts = evaluation.dataset, [trial for trial in evaluation.trials if not trial.seed]
    plots = {"precision-recall.png": plot_precision_recall({trial.model: trial.scores for trial in firsts})}
    for number, trial in enumerate(firsts, 1):
        name = "confusion.png" if len(firsts) == 1 else f"confusion-{number}.png"
        plots[name] = plot_confusion(trial.confusion, list(trial.scores.true_counts), trial.model)
    out.write({"scores.json": json.dumps(evaluation.summary(), indent=1).encode(), **plots})

    count = 0 if firsts[0].scores.rule == RULE_2D else min(pictures, len(dataset))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(int).tolist()
    chosen = {f"frames/{dataset.names[index]}.png": index for index in indices}
    # An earlier report's pictures would pass for this one's.
    earlier = [*out.root.glob("confusion*.png"), *out.root.glob("frames/[!.]*.png")]
    out.remove({path.relative_to(out.root).as_posix() for path in earlier} - {*plots, *chosen})

    def draw(name: str) -> None:
        index = chosen[name]
        panels = {"true boxes": evaluation.truths[index]}
        panels |= {model: boxes[index] for model, boxes in evaluation.confident.items()}
        out.write({name: encode_png(render_boxes(dataset.frame(index), panels))})

    for _ in track(map_ahead(draw, chosen), "Drawing", count):
        pass
