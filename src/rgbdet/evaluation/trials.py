"""Several models, each scored on several samplings of the points: the papers' best and mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rgbdet.evaluation.scores import Scores


@dataclass(frozen=True)
class Trial:
    """One model, or one file of predictions, scored once."""

    model: str
    seed: int | None
    scores: Scores
    confusion: np.ndarray


def summarise_trials(trials: Sequence[Trial]) -> dict[str, Any]:
    """The mean of the trials' `Scores.summary`, then best and mean in all and by model, then each trial."""
    summaries = [trial.scores.summary() for trial in trials]
    by_model: dict[str, list[dict]] = {}
    for trial, summary in zip(trials, summaries, strict=True):
        by_model.setdefault(trial.model, []).append(summary)
    return {
        **_mean(summaries),
        **_best_and_mean(summaries),
        "models": [
            {"model": model, **_best_and_mean(own), "classes": _mean(own)["classes"]}
            for model, own in by_model.items()
        ],
        "trials": [
            {"model": trial.model, "seed": trial.seed, **summary, "confusion": trial.confusion.tolist()}
            for trial, summary in zip(trials, summaries, strict=True)
        ],
    }


def _best_and_mean(summaries: Sequence[dict]) -> dict[str, dict[str, float]]:
    """Each metric's best and mean. The best of two metrics may come from different trials."""
    best = {key: max(each[key] for each in summaries) for key in summaries[0] if key != "classes"}
    return {"best": best, "mean": {key: _mean([each[key] for each in summaries]) for key in best}}


def _mean(values: Sequence[Any]) -> Any:
    """Averages summaries of one structure, metric by metric. Counts and None are the same in all."""
    if isinstance(values[0], dict):
        return {key: _mean([each[key] for each in values]) for key in values[0]}
    return fmean(values) if isinstance(values[0], float) else values[0]
