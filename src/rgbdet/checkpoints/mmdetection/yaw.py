"""Which way a checkpoint's yaw runs. mmdetection3d changed the sign, and its files do not state it."""

from pathlib import Path

from rgbdet.checkpoints.catalogue import KNOWN_YAWS, sha256_of
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw


def yaw_of(path: Path, given: Yaw | None, of_code_base: Yaw | None) -> Yaw:
    """The direction of a checkpoint's yaw: from its hash, or else as given, or else from its code base.

    Args:
        path: the file.
        given: the user's `--yaw`. It is refused if it contradicts a known file.
        of_code_base: the sign of the code that wrote the file, if that only ever had one.
    """
    known = KNOWN_YAWS.get(sha256_of(path)[:8])
    if known and given not in (None, known):
        raise InputError(f"{path} is a published file whose yaw is {known}. Leave --yaw out.")
    if yaw := known or given or of_code_base:
        return yaw
    raise InputError(
        f"{path} does not say which way its yaw runs, and the wrong sign mirrors every box. Pass --yaw cw "
        "if its labels were prepared by mmdetection3d up to 0.18, or --yaw ccw if by 1.0 or later."
    )
