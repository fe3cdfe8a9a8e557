"""The one error that users are meant to see."""


class InputError(ValueError):
    """A file, option or array that cannot be used. The message names it, the cause and the cure."""
