"""Looks for names that the model was never trained on: mask AP, false boxes, and the time of a frame."""

import argparse
from time import perf_counter, process_time

import numpy as np
from mask_scores import Frames, add_arguments

from rgbdet import Detector

EMPTY_FRAMES = 100


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    options = parser.parse_args(arguments)
    frames = Frames(options)
    detector = Detector.load(options.model, device="cpu").with_classes(list(frames.typed))
    detector(frames.dataset.frame(0))
    began = np.array([perf_counter(), process_time()])
    found = frames.detect(detector)
    seconds, cpu_seconds = ([perf_counter(), process_time()] - began) / len(found)
    print(f"{seconds:.2f} s a frame, reading included ({cpu_seconds:.2f} s of CPU)")
    print(f"Frames with a box: of {EMPTY_FRAMES} that lack the thing, and of those that have it")
    for name, fine_names in frames.typed.items():
        has = np.array([frames.mask_of(frame, fine_names).any() for frame in frames.dataset.names])
        shows = np.array([len(detector.shown(boxes[boxes.ids_in([name]) == 0])) > 0 for boxes in found])
        print(f"{name:16} {shows[~has][:EMPTY_FRAMES].sum():3} {shows[has].sum():3} of {has.sum()}")
    frames.print_mask_ap(found, frames.typed)


if __name__ == "__main__":
    main()
