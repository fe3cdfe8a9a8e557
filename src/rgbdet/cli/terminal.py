"""Users' text on a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Keeps control characters in a name from reaching the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Names to the left and figures to the right, never wrapped or cut to fit."""
    from rich.cells import cell_len

    cells = [
        [f"{cell:.1f}" if isinstance(cell, float) else printable(str(cell)) for cell in row] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *figures in cells:
        padded = "".join(figure.rjust(width + 2) for figure, width in zip(figures, widths[1:], strict=True))
        lines.append(f"  {name}{' ' * (widths[0] - cell_len(name))}{padded}".rstrip())
    return lines
