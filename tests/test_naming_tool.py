"""Fitting the naming layer."""

import json

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from rgbdet import Detector
from rgbdet.models.text import TEXT_WIDTH
from tests.scenes import COLOURS, render_room, write_dataset
from tools.naming.__main__ import main
from tools.naming.fitting import fit_naming
from tools.naming.objects import Objects


def test_a_name_that_was_never_seen_finds_its_objects():
    torch.manual_seed(0)
    traits = torch.randn(130, 8)
    texts = normalize(traits @ torch.randn(8, TEXT_WIDTH) + 5, dim=1)
    looks = traits @ torch.randn(8, 21)

    def objects(ids, shift=0):
        ids = np.repeat(ids, 12)
        cues = looks[ids] + shift + torch.randn(len(ids), 21)
        return Objects(ids.astype(str), cues.numpy(), np.c_[np.arange(len(ids)), 0 * ids])

    rendered = objects(range(40, 120), shift=3)
    naming = fit_naming(
        objects(range(60)), rendered, lambda names: texts[[int(x) if x.isdigit() else 0 for x in names]]
    )
    unseen = objects(range(120, 130))
    log_odds = naming.log_odds(naming(torch.tensor(unseen.cues)), naming.prototypes_of(texts[120:]))
    assert np.mean(log_odds.argmax(1).numpy() + 120 == unseen.names.astype(int)) > 0.85


def test_the_tool_leaves_out_the_typed_classes_and_resumes(named_file, tmp_path):
    rooms = [render_room(seed) for seed in range(4)]
    root = write_dataset(tmp_path / "rooms", rooms)
    (root / "instances").mkdir()
    for path, room in zip(sorted((root / "labels").iterdir()), rooms, strict=True):
        record = json.loads(path.read_text())
        mask = np.zeros(room.depth.shape, np.uint16)
        for number, box in enumerate(record["boxes"], 1):
            box["name"] = ("old " if path.stem < "002" else "") + box["label"]
            mask[(room.color == COLOURS[box["label"] != "crate"]).all(-1)] = number
        path.write_text(json.dumps(record))
        Image.fromarray(mask).save(root / "instances" / f"{path.stem}.png")
    for typed, known in (({}, 4), ({"crate": ["Crates"]}, 3)):
        (tmp_path / "names.json").write_text(json.dumps({"typed": typed}))
        options = ["--names", tmp_path / "names.json", "--recipe", "bundled"]
        main(list(map(str, [named_file, root, root, tmp_path / "out", *options])))
        assert len(Detector.load(tmp_path / "out/last.safetensors").model.naming.known) == known
        for mask in (root / "instances").iterdir():
            mask.write_bytes(b"not read again")
