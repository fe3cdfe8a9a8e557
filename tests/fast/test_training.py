import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from rgbdet.cluster import DistributedContext
from rgbdet.data.training_frames import SampleKey
from rgbdet.fast import graphs
from rgbdet.training.batching import AccumulationSchedule
from rgbdet.training.recipe import load_recipe
from rgbdet.training.step import NotFiniteError, Stepper
from tests.fast.systems import VOTING, batch_for, narrow

DRAWN = [SampleKey(3, 0), SampleKey(5, 0)]


def stepper_for(name, device, passes=1, **changes):
    recipe = replace(load_recipe(name, ["resources.precision=float32"]), **changes)
    return Stepper(narrow(name), recipe, AccumulationSchedule(10, passes, 2, DistributedContext(device)))


def assert_trains_as_without_graphs(name, device, monkeypatch):
    """Two steps of three passes, so that the first replay adds to the gradients of two plain passes."""

    def course():
        # A GPU adds gradients in no fixed order, which larger steps would make grow.
        stepper = stepper_for(name, device, 3, learning_rate=1e-9 if device.type == "cuda" else 1e-5)
        model = stepper.model
        graphs.recorder_of(device).state = lambda: [*model.buffers(), stepper._gradients]
        passes = ((batch_for(model, seed).to(device), DRAWN) for seed in range(6))
        steps = [(stepper.step(step, passes), stepper._gradients[:-1].clone()) for step in range(2)]
        stepper.check_last_step()
        return (
            [losses for losses, _ in steps],
            dict(model.named_buffers()),
            [gradient for _, gradient in steps],
        )

    *replayed, gradients = course()
    monkeypatch.setattr("rgbdet.training.micro_batch.can_capture", lambda device: False)
    *plain, plain_gradients = course()
    assert_close(replayed, plain, rtol=1e-3, atol=1e-3)
    for found, expected in zip(gradients, plain_gradients, strict=True):
        assert (found - expected).norm() < 1e-2 * expected.norm()


@pytest.mark.parametrize("name", VOTING if torch.cuda.is_available() else ["votenet", "demf-votenet"])
def test_replayed_steps_are_the_plain_ones(name, device, replays, monkeypatch, caplog):
    assert_trains_as_without_graphs(name, device, monkeypatch)
    assert len(replays) == 4 and not caplog.text


@pytest.mark.parametrize("spoilt", [0, -1], ids=["statistics", "gradients"])
def test_a_replay_with_the_right_losses_and_a_wrong_effect_is_undone(
    spoilt, device, replays, monkeypatch, caplog
):
    def fault(replay, _):
        state = [each for each in graphs.recorder_of(device).state() if each.is_floating_point()]
        replay()
        state[spoilt].mul_(0.5).add_(0.01)

    replays.fault = fault
    assert_trains_as_without_graphs("demf-votenet", device, monkeypatch)
    assert len(replays) == len(caplog.records) == 1 and "without CUDA graphs" in caplog.text


def test_a_step_that_is_not_finite_is_not_applied(device):
    stepper = stepper_for("votenet", device)
    batch = batch_for(stepper.model).to(device)
    for step in range(2):
        stepper.step(step, iter([(batch, DRAWN)]))
    before = [parameter.clone() for parameter in stepper.model.parameters()]
    batch.truth.boxes[..., 3] = torch.inf
    with pytest.raises(NotFiniteError) as error:
        stepper.step(2, iter([(batch, DRAWN)]))
        stepper.check_last_step()
    assert (error.value.step, error.value.frames) == (2, [3, 5])
    assert_close(list(stepper.model.parameters()), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["votenet-improved", "bundled", "tsff"])
def test_padding_the_truth_changes_no_loss(name):
    model = narrow(name)
    batch = batch_for(model)
    outputs, padded = model(batch), batch._replace(truth=batch.truth.padded(32))
    assert_close(model.losses(outputs, padded), model.losses(outputs, batch))
