"""The comparison's table and plot."""

from pathlib import Path
from statistics import fmean, variance

from matplotlib.figure import Figure
from rows import ROWS

Result = dict[str, float]
"""One run's scores and seconds."""
Results = dict[str, list[Result]]
"""Each row's trainings."""


def means(results: Results, key: str = "mAP@0.25") -> dict[str, float]:
    """Each row's mean over its trainings."""
    return {name: fmean(each[key] for each in trainings) for name, trainings in results.items()}


def table(results: Results) -> str:
    """Markdown, with a line on the spread between trainings."""
    loose, strict = means(results), means(results, "mAP@0.5")
    lines = [
        "| Model | mAP@0.25 | Each training | mAP@0.5 | Photos shuffled | Gap from | Here | In the paper |",
        "|---|--:|--:|--:|--:|---|--:|--:|",
    ]
    for name, _, _, baseline, paper_gap in ROWS:
        shuffled = results[name][0].get("shuffled")
        cells = [
            name,
            f"{loose[name]:.1f}",
            ", ".join(f"{each['mAP@0.25']:.1f}" for each in results[name]),
            f"{strict[name]:.1f}",
            "" if shuffled is None else f"{shuffled:.1f}",
            baseline or "",
            f"{round(loose[name] - loose[baseline], 1) + 0:+.1f}" if baseline else "",
            "" if paper_gap is None else f"{paper_gap:+.1f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if (count := len(results[ROWS[0].name])) > 1:
        pooled = fmean(variance(each["mAP@0.25"] for each in row) for row in results.values())
        lines += [
            "",
            f"Pooled over the rows, a training's standard deviation is {pooled**0.5:.1f} mAP@0.25, "
            f"so a gap's standard error is {(2 * pooled / count) ** 0.5:.1f}.",
        ]
    return "\n".join([*lines, ""])


def plot(results: Results, path: Path) -> None:
    """Draws each training's gap from its row's baseline, beside the paper's."""
    rows, loose = [row for row in ROWS if row.baseline], means(results)
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    ours = [
        (run["mAP@0.25"] - loose[row.baseline], y) for y, row in enumerate(rows) for run in results[row.name]
    ]
    theirs = [(row.paper_gap, y) for y, row in enumerate(rows) if row.paper_gap is not None]
    axes.barh(range(len(rows)), [loose[row.name] - loose[row.baseline] for row in rows], color="#b9d4ec")
    axes.plot(*zip(*ours, strict=True), "o", color="#1f5f99", label="each training here")
    axes.plot(*zip(*theirs, strict=True), "D", color="#d9730d", label="the paper, on SUN RGB-D")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [f"{row.name}, against {row.baseline}" for row in rows])
    axes.set(xlabel="Gap in mAP@0.25", ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)
    figure.savefig(path, dpi=110)
