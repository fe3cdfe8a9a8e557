"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Keeps control characters in a name from reaching the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
