"""`rgbdet models`."""

import json
from dataclasses import asdict

from rgbdet.cli.options import JsonOption
from rgbdet.cli.terminal import say


def models(as_json: JsonOption = False) -> None:
    """List the models that have a name, with their scores and terms."""
    from rgbdet.checkpoints.catalogue import BUNDLED, PUBLISHED

    if as_json:
        say(json.dumps([asdict(model) for model in (BUNDLED, *PUBLISHED.values())]))
        return
    say(f"{BUNDLED.name} (the default)\n  score  {BUNDLED.score}\n  terms  {BUNDLED.terms}\n")
    say("Published checkpoints. Scores are their publishers' mAP@0.25 / mAP@0.5 on all of SUN RGB-D.")
    for model in PUBLISHED.values():
        use = "downloaded when named" if model.is_direct else "download it from the link on its page"
        say(f"\n{model.name} ({use})")
        say(f"  score  {model.score}\n  terms  {model.terms}\n  from   {model.address}")
