"""`rgbdet models`."""

import json
from dataclasses import asdict

from rgbdet.cli.options import JsonOption
from rgbdet.cli.terminal import print_result


def models(as_json: JsonOption = False) -> None:
    """List the models that have a name, with their scores and terms."""
    from rgbdet.checkpoints.catalogue import BUNDLED, BUNDLED_FAST, PAPER_MODELS, PUBLISHED

    if as_json:
        every = (BUNDLED, BUNDLED_FAST, *PAPER_MODELS.values(), *PUBLISHED.values())
        print_result(json.dumps([asdict(model) for model in every]))
        return
    print_result(f"{BUNDLED.name} (the default)\n  score  {BUNDLED.score}\n  terms  {BUNDLED.terms}\n")
    print_result(f"{BUNDLED_FAST.name} (the same weights, for a CPU)\n  score  {BUNDLED_FAST.score}\n")
    for model in PAPER_MODELS.values():
        print_result(f"{model.name} (a paper's model, for ten kinds of furniture, on the same terms)")
        print_result(f"  score  {model.score}\n")
    print_result(
        "Published checkpoints. Scores are their publishers' mAP@0.25 / mAP@0.5 on all of SUN RGB-D."
    )
    for model in PUBLISHED.values():
        use = "downloaded when named" if model.is_direct else "download it from the link on its page"
        print_result(f"\n{model.name} ({use})")
        print_result(f"  score  {model.score}\n  terms  {model.terms}\n  from   {model.address}")
