"""The architecture page's diagrams, as SVG."""

from html import escape

BLUE, GREEN, ORANGE, GREY = "#dbe9fb", "#dcf2e3", "#fde8d0", "#eceef1"
INK, FAINT = "#1c2128", "#4a525c"
HEIGHT = 56  # of a box


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, title: str, note: str, color: str) -> str:
    middle, centred = x + width / 2, 'text-anchor="middle"'
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{HEIGHT}" rx="8" fill="{color}"/>'
        + _text(middle, y + 24, title, f'{centred} font-size="16" font-weight="bold" fill="{INK}"')
        + _text(middle, y + 43, note, f'{centred} font-size="13" fill="{FAINT}"')
    )


def _arrow(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{FAINT}" stroke-width="1.6" marker-end="url(#head)"/>'


def _svg(width: int, height: int, parts: list[str]) -> str:
    head = f'<path d="M0 0L8 4L0 8z" fill="{FAINT}"/>'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" '
        'font-family="Helvetica, Arial, sans-serif">',
        f'<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" '
        f'orient="auto">{head}</marker>',
        '<rect width="100%" height="100%" rx="10" fill="white"/>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


def layers() -> str:
    """The package's layers, in the order of the contract in pyproject.toml."""
    rows = [
        (BLUE, {"cli": "parse, call, print", "workflows": "whole jobs", "training": "recipes and the loop"}),
        (BLUE, {"detector": "frames to boxes", "fast": "a faster copy of a model"}),
        (BLUE, {"viz": "pictures and plots", "evaluation": "AP, from boxes alone"}),
        (
            ORANGE,
            {"checkpoints": "model files", "models": "networks and losses", "data": "datasets, batches"},
        ),
        (GREEN, {"frame": "a levelled frame", "io": "file formats", "geometry": "cameras, boxes, gravity"}),
        (GREY, {"ops": "plain PyTorch definitions, with CPU and GPU kernels beside them"}),
        (GREY, {"cluster, progress, threads, schema, errors": "devices and other plumbing"}),
    ]
    parts, gap = [], 10
    for index, (color, boxes) in enumerate(rows):
        pitch, top = 670 / len(boxes), 16 + index * (HEIGHT + gap)
        parts += [
            _box(60 + column * pitch, top, pitch - gap, name, note, color)
            for column, (name, note) in enumerate(boxes.items())
        ]
    label = f'transform="rotate(-90 28 240)" text-anchor="middle" font-size="14" fill="{FAINT}"'
    return _svg(736, 484, [*parts, _arrow("M40 20V464"), _text(28, 240, "imports point down", label)])


def bundled_model() -> str:
    """The stages of `DenseVoteNet`."""
    stages = [
        ("Points", "from the depth, levelled", GREY),
        ("1. Seeds", "sampled in view space, with their normals", GREEN),
        ("2. Vote mapping", "each seed takes the features at its pixel", ORANGE),
        ("3. Votes", "each seed predicts a class and a whole box", GREEN),
        ("4. Candidates", "votes that agree are grouped", GREEN),
        ("5. DeMF", "each candidate reads the photo around it", ORANGE),
        ("6. NMS", "candidates with the same seeds are one object", GREEN),
        ("7. Refiner", "fits each box to the points", GREEN),
        ("Boxes", "with classes and scores", GREY),
    ]
    tops = [16 + index * (HEIGHT + 20) for index in range(len(stages))]
    parts = [_box(20, top, 380, *stage) for top, stage in zip(tops, stages, strict=True)]
    parts += [_arrow(f"M210 {top + HEIGHT}v20") for top in tops[:-1]]
    parts += [
        _box(476, tops[0], 240, "Photo", "optional", GREY),
        _box(476, tops[1], 240, "DINOv2-small", "frozen image features", BLUE),
        _arrow(f"M596 {tops[0] + HEIGHT}v20"),
        *(_arrow(f"M596 {tops[1] + HEIGHT}V{tops[stage] + HEIGHT // 2}H400") for stage in (2, 5)),
    ]
    return _svg(736, tops[-1] + HEIGHT + 16, parts)
