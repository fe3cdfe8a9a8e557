"""Every test and benchmark that needs a GPU, within ten minutes; then the targets and what was measured.

python benchmarks/gpu.py SHARED [--out DIR] [--rehearse]

SHARED holds data/nyu, checkpoints/ and the reference values. A step that fails or runs out of time is
reported, and the others go on. --rehearse runs a small part of each step, on any machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import torch
from targets import TARGETS

ROOT = Path(__file__).resolve().parents[1]
SECONDS, SECONDS_FOR_CHECKS, SECONDS_A_TIMING = 580, 220, 90


def checks(shared: Path, is_rehearsal: bool) -> dict[str, list]:
    """These are not timed, so they run together. They also leave the kernels compiled."""
    files = [*ROOT.glob("tests/fast/test_*.py"), *ROOT.glob("tests/ops/test_*.py")]
    files = [ROOT / "tests/fast/test_graphs.py"] if is_rehearsal else sorted(files)
    steps = {f"{file.parent.name} {file.stem}": ["-m", "pytest", "-q", file] for file in files}
    precision = ["benchmarks/precision.py", shared / "data/nyu"]
    few = ["--frames", 2] if is_rehearsal else []
    models = {path.stem[-8:]: path for path in shared.glob("checkpoints/*bf11f014.pth")} | {
        "bundled": "bundled"
    }
    return {f"precision {name}": [*precision, model, *few] for name, model in models.items()} | steps


def timings(shared: Path, is_rehearsal: bool) -> dict[str, list]:
    systems = ["votenet"] if is_rehearsal else dict.fromkeys(target.system for target in TARGETS)
    steps = {f"bench {name}": ["-m", "rgbdet", "bench", "--json", "--system", name] for name in systems}
    few = ["--repeats", 1] if is_rehearsal else []
    return steps | {name: [f"benchmarks/{name}.py", shared / "data/nyu", *few] for name in ("ops", "sparse")}


def run(name: str, arguments: list, out: Path, deadline: float, **environment: str) -> bool:
    start = monotonic()
    command = ["timeout", "--kill-after=3", max(1, round(deadline - start)), sys.executable, "-u", *arguments]
    with (out / f"{name}.txt").open("w") as results, (out / f"{name}.log").open("w") as messages:
        status = subprocess.call(
            list(map(str, command)), cwd=ROOT, stdout=results, stderr=messages, env=os.environ | environment
        )
    verdict = {0: "ok", 124: "OUT OF TIME", -9: "OUT OF TIME"}.get(status, "FAILED")
    print(f"{name:32}{monotonic() - start:5.0f} s  {verdict}", flush=True)
    return status == 0


def print_targets(out: Path, steps: list[str]) -> None:
    measured, hardware = {}, "nothing"
    for step in steps:
        report = json.loads((out / f"{step}.txt").read_text())
        measured |= {(each["system"], each["work"], each["batch"]): each for each in report["timings"]}
        hardware = report["hardware"]
    print(f"\nMilliseconds a batch. The reference and the targets are an H100's; measured on {hardware}.")
    print(f"{'':30}{'reference':>10}{'target':>8}{'measured':>10}{'first call':>12}{'GiB':>6}{'target':>8}")
    for target in TARGETS:
        timing, stated = (
            measured.get(target[:3], {}),
            f"{target!s:30}{target.reference_ms or '':>10}{target.ms:8}",
        )
        if timing.get("ms") is None:
            print(f"{stated}  {timing.get('skipped', 'not measured')}")
            continue
        gib = timing["peak_mib"] / 1024
        verdict = "met" if timing["ms"] <= target.ms and gib <= (target.gib or gib) else "MISSED"
        memory = f"{gib:6.1f}{target.gib or '':>8}"
        print(f"{stated}{timing['ms']:10.1f}{timing['first_ms']:12.0f}{memory}  {verdict}")


def main() -> int:
    start, parser = monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=lambda text: Path(text).resolve())
    parser.add_argument("--out", type=Path, help="for each step's whole output")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. To try the steps without one, add --rehearse.")
    out = options.out or Path(tempfile.mkdtemp(prefix="rgbdet-gpu-"))
    out.mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) * 3 // 4)) as pool:
        started = {
            name: pool.submit(run, name, arguments, out, start + SECONDS_FOR_CHECKS, OMP_NUM_THREADS="1")
            for name, arguments in checks(options.shared, options.rehearse).items()
        }
    passed = {name: future.result() for name, future in started.items()}
    for name, arguments in timings(options.shared, options.rehearse).items():
        passed[name] = run(name, arguments, out, min(start + SECONDS, monotonic() + SECONDS_A_TIMING))

    for name, has_passed in passed.items():
        lines = [line for end in ("txt", "log") for line in (out / f"{name}.{end}").read_text().splitlines()]
        if not has_passed:
            print(f"\n{name}, last lines:", *lines[-12:], sep="\n")
        elif name.startswith(("precision", "ops", "sparse")) and " test_" not in name:
            print(f"\n{name}:", *lines, sep="\n")
        elif name.startswith("bench") and lines[1:]:
            print(f"\n{name}:", *lines[1:], sep="\n")
    print_targets(
        out, [name for name, has_passed in passed.items() if has_passed and name.startswith("bench")]
    )
    print(f"\n{sum(passed.values())} of {len(passed)} steps ran well. Their output is in {out}.")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
