def prepare() -> None:
    raise NotImplementedError
