"""Files from Hugging Face, and the folder where rgbdet keeps what it fetches or computes once."""

import atexit
import logging
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from rgbdet.errors import InputError

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """`RGBDET_CACHE`, or else the system's usual place. It may not exist yet."""
    import pooch

    return pooch.create(pooch.os_cache("rgbdet"), "", env="RGBDET_CACHE").abspath


def fetch_file(role: str, repository: str, name: str, revision: str | None) -> str:
    """The path of one file of a repository. Once cached, it needs no network.

    Args:
        role: what messages call the repository, such as "image backbone".
    """
    import huggingface_hub

    file: dict[str, Any] = {"repo_id": repository, "filename": name, "revision": revision}
    cached = huggingface_hub.try_to_load_from_cache(**file)
    if isinstance(cached, str):
        return cached
    if name.endswith(".safetensors"):
        logger.info("Fetching the %s %s. This happens once.", role, repository)
    try:
        # A download retries for half a minute, which every command would wait for on a machine offline.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(**file))
        return huggingface_hub.hf_hub_download(**file, cache_dir=_writable_cache())
    except Exception as error:  # Which ones the hub raises depends on its version's HTTP client.
        raise InputError(
            f"The {role} {repository} is not cached and could not be fetched ({type(error).__name__}). "
            "Run once with access to huggingface.co, or set HF_HOME to a copy of its cache."
        ) from error


def _writable_cache() -> Path:
    """The hub's own cache or, where that is read-only, a folder that lasts as long as this process."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE)
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    if not os.access(cache, os.W_OK):
        logger.warning("%s is read-only, so each run fetches it again. Set HF_HOME to keep it.", cache)
        cache = Path(tempfile.mkdtemp(prefix="rgbdet-"))
        atexit.register(shutil.rmtree, cache, ignore_errors=True)
    return cache
