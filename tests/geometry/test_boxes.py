from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbdet import Boxes, InputError, box_iou

ROWS = [[0, 0, 0, 1, 1, 1, 0], [0.5, 0, 0, 1, 1, 1, 0]]


def test_overlap_takes_lists_and_tensors_in_training():
    tensor = torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_allclose(box_iou(tensor, ROWS), [[1, 1 / 3], [1 / 3, 1]])
    assert box_iou([], ROWS).shape == (0, 2)


@pytest.mark.parametrize(
    "arguments", [(ROWS, ["bed"]), (ROWS, ["bed", "bed"], [0.5]), ([ROWS[0], [1, 2]], ["bed", "bed"])]
)
def test_rows_labels_and_scores_must_pair_up(arguments):
    with pytest.raises(InputError):
        Boxes.from_labels(*arguments)


def test_ids_and_further_fields_follow_indexing_and_concatenation():
    def numbered(labels, first, **data):
        ids = first + np.arange(len(labels))
        boxes = Boxes.from_labels([[n, 0, 0, 1, 1, 1, 0] for n in ids], labels)
        return replace(boxes, ids=ids, data={"feature": np.c_[ids, -ids], **data})

    joined = Boxes.concatenate([numbered(["a", "b"], 0, only_here=np.ones(2)), numbered(["c", "a"], 2)])[::-1]
    assert (joined.labels, joined.classes) == (["a", "c", "b", "a"], ("a", "b", "c"))
    assert [box.id for box in joined] == joined.centers[:, 0].tolist() == [3, 2, 1, 0]
    assert {name: rows[:, 1].tolist() for name, rows in joined.data.items()} == {"feature": [-3, -2, -1, 0]}
