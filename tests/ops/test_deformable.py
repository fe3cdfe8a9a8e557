from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import attend_around, deformable_attention, dispatch
from tests.ops.inputs import with_gradients

LEVELS = [(5, 7), (1, 3)]


def random_inputs(queries=5, channels=8, dtype=torch.float32):
    """Strided values, places of which some fall off the maps, and weights."""
    values = torch.randn(2, 3, 38, channels).to(dtype).transpose(1, 2)
    exact = torch.promote_types(dtype, torch.float32)
    places = torch.rand(2, queries, 3, 2, 2, 2, dtype=exact) * 1.6 - 0.3
    return values, places, torch.rand(2, queries, 3, 2, 2, dtype=exact)


def attend(call, levels=LEVELS):
    return lambda values, places, weights: call(deformable_attention, values, levels, places, weights)


def by_definition(op, *arguments):
    return op.definition(*arguments)


@pytest.mark.parametrize(
    ("queries", "channels", "dtype", "tolerance"),
    [
        (7, 32, torch.float32, 1e-4),
        (1, 5, torch.float32, 1e-4),
        (0, 8, torch.float32, 0),
        (5, 8, torch.float64, 1e-10),
        (5, 8, torch.float16, 2e-3),
        (5, 8, torch.bfloat16, 2e-2),
    ],
)
def test_kernel_attends_as_the_definition(kernel, queries, channels, dtype, tolerance):
    inputs, upstream = random_inputs(queries, channels, dtype), torch.randn(2, 3 * channels, queries).mT
    expected = with_gradients(attend(by_definition), inputs, upstream)
    assert_close(with_gradients(attend(kernel), inputs, upstream), expected, rtol=tolerance, atol=tolerance)


def test_frozen_values_still_pass_gradients_to_the_places(kernel):
    (values, *others), upstream = random_inputs(), torch.randn(2, 5, 24)
    found, expected = (
        with_gradients(lambda *others, call=call: attend(call)(values, *others), others, upstream)
        for call in (kernel, by_definition)
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_broken_places_spoil_only_their_own_query(kernel):
    values, places, weights = random_inputs()
    places[:, 0], places[:, 1], places[:, 2] = torch.nan, torch.inf, -1e30
    sums, *_ = with_gradients(attend(kernel), (values, places, weights), torch.ones(2, 5, 24))
    assert sums[:, 0].isnan().all()
    assert not sums[:, 2].any()
    assert_close(sums[:, 3:], attend(by_definition)(values, places[:, 3:], weights[:, 3:]))


def test_levels_that_do_not_fit_the_values_are_refused(kernel):
    with pytest.raises(ValueError, match="do not fit"):
        attend(kernel, [(5, 7), (2, 3)])(*random_inputs())


def test_reference_attention(backend, reference):
    inputs = [reference[f"deform.{name}"] for name in ("values", "places", "weights")]
    found = with_gradients(
        attend(backend, reference["deform.level_hw"].tolist()), inputs, reference["deform.grad_out"]
    )
    expected = [reference[f"deform.{name}"] for name in ("out", "grad_values", "grad_places", "grad_weights")]
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 2e-3)])
def test_kernel_attends_around_references_as_the_definition(kernel, dtype, tolerance):
    values, places, weights = random_inputs(7, 24, dtype)
    # Logits this large overflow a softmax that does not subtract the largest.
    offsets, logits = (6 * places - 3).to(dtype), (100 + 4 * weights).to(dtype)
    inputs = values, LEVELS, torch.tensor(LEVELS).flip(1).float(), torch.rand(2, 7, 2, 2), offsets, logits
    found = kernel(attend_around, *inputs)
    with patch.object(dispatch, "backend_for", lambda device: None):
        assert_close(found, attend_around(*inputs), rtol=tolerance, atol=tolerance)
