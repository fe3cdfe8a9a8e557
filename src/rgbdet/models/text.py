"""Names as vectors in SigLIP's text space. Each is computed once, and then read from a cache."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rgbdet.errors import InputError
from rgbdet.io.atomic import write_bytes
from rgbdet.io.class_names import plain_name
from rgbdet.io.hub import cache_folder, fetch_file
from rgbdet.io.reading import missing_extra

logger = logging.getLogger(__name__)

REPOSITORY, REVISION = "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
TEXT_WIDTH = 768
_PROMPT = "a photo of a {}."
_TOKENS, _PADDING = 64, 1
"""SigLIP was trained on texts that are padded to this length with this token, and it reads the last."""
_VERSION = 1
"""Of the cache's files: `TEXT_WIDTH` little-endian float32 numbers."""


def name_vectors(names: Sequence[str]) -> Tensor:
    """(N, 768) unit vectors. The text model is loaded only if a name is not in the cache."""
    encode, vectors = None, []
    for name in names:
        prompt = _PROMPT.format(plain_name(name))
        key = repr((_VERSION, REPOSITORY, REVISION, prompt)).encode()
        path = cache_folder() / "names" / sha256(key).hexdigest()[:32]
        if (vector := _read_vector(path)) is None:
            encode = encode or _load_encoder(name)
            vector = encode(prompt)
            try:
                write_bytes(path, vector.astype("<f4").tobytes())
            except OSError as error:
                logger.warning("%s Set RGBDET_CACHE to keep the vector of %r for next time.", error, name)
        vectors.append(vector)
    return torch.from_numpy(np.stack(vectors))


def fetch_siglip(file: str, name: str) -> str:
    """The path of one of SigLIP's files. `name` is a typed name that needs it, for messages."""
    try:
        return fetch_file("model for typed names", REPOSITORY, file, REVISION)
    except InputError as error:
        raise InputError(f"{name!r} cannot be looked for by its text. {error}") from None


def _read_vector(path: Path) -> np.ndarray | None:
    """None if the file is missing or damaged."""
    with suppress(OSError):
        vector = np.fromfile(path, "<f4", TEXT_WIDTH + 1)
        if len(vector) == TEXT_WIDTH and abs(np.linalg.norm(vector.astype(np.float64)) - 1) < 1e-3:
            return vector
    return None


def _load_encoder(name: str) -> Callable[[str], np.ndarray]:
    """A function from one text to its unit vector. `name` is the one that needs it, for messages."""
    try:
        from tokenizers import Tokenizer
        from transformers import SiglipTextModel
        from transformers.utils import logging as their_logging
    except ImportError:
        raise missing_extra(f"Looking for {name!r} by its text", "text") from None
    files = ("model.safetensors", "config.json", "tokenizer.json")
    weights, _, tokens = (fetch_siglip(file, name) for file in files)
    # It would list every tensor of the image half, which is not loaded.
    their_logging.set_verbosity_error()
    their_logging.disable_progress_bar()
    model, tokenizer = SiglipTextModel.from_pretrained(Path(weights).parent), Tokenizer.from_file(tokens)
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding(length=_TOKENS, pad_id=_PADDING)

    @torch.inference_mode()
    def encode(text: str) -> np.ndarray:
        vector = model(torch.tensor([tokenizer.encode(text).ids])).pooler_output[0]
        return (vector / vector.norm()).numpy()

    return encode
