"""`rgbdet train`."""

from pathlib import Path
from typing import Annotated

import typer

from rgbdet.cli.options import DatasetYawOption, DeviceOption, LabelsOption, YawOption


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE", help="A YAML file, or a recipe's name, such as finetune, demf-small or votenet."
        ),
    ],
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET", help="A folder of labelled frames, in any layout that rgbdet reads."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="RUN", help="The run's folder. The same command again resumes it.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Changes to the recipe, such as seed=1.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="The name, file or run to start from.")
    ] = None,
    epochs: Annotated[
        float | None, typer.Option(metavar="N", help="Passes over the training frames.")
    ] = None,
    device: DeviceOption = None,
    yaw: YawOption = None,
    dataset_yaw: DatasetYawOption = None,
    labels: LabelsOption = None,
) -> None:
    """Train a model, or fine-tune one to your own classes."""
    from rgbdet.workflows.train import train as run

    changes = [*(overrides or ()), *([] if epochs is None else [f"epochs={epochs}"])]
    run(
        recipe,
        dataset,
        out,
        start=start,
        overrides=changes,
        device=device,
        yaw=yaw,
        dataset_yaw=dataset_yaw,
        labels=labels,
    )
