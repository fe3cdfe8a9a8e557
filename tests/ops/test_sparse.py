"""The sparse layers against dense ones on a small grid, and against MinkowskiEngine's values."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from rgbdet.models.sparse.neck import prune_to_top_k
from rgbdet.ops import sparse
from rgbdet.ops.sparse import Sparse
from rgbdet.ops.sparse.voxels import REACH, Voxels, keys_of

SIDE, SCENES = 12, 3
# The middle scene is always empty.
cell_sets = st.sets(st.tuples(st.sampled_from([0, 2]), *[st.integers(-4, 3)] * 3), min_size=1, max_size=60)
centres = st.sampled_from([0, REACH - 64, 64 - REACH])


def tensor_of(coordinates, features, stride):
    voxels = Voxels(keys_of(coordinates[:, 0], coordinates[:, 1:]), int(stride), SCENES)
    return Sparse(voxels, features)


def random_tensor(cells, centre=0, dtype=torch.float32):
    """Of stride 2 and width 3."""
    torch.manual_seed(len(cells))
    coordinates = torch.tensor(sorted(cells))
    coordinates[:, 1:] = 2 * coordinates[:, 1:] + centre
    return tensor_of(coordinates, torch.randn(len(cells), 3, dtype=dtype), 2)


def places(voxels, centre):
    """An index into a channels-last grid of (scene, z, y, x), whose middle is at `centre`."""
    x, y, z = ((voxels.cells - centre + SIDE) // voxels.stride).T
    return voxels.scenes, z, y, x


def dense(x, centre, fill=0.0):
    side = 2 * SIDE // x.voxels.stride
    blank = torch.full((SCENES, side, side, side, x.features.shape[1]), fill)
    return blank.index_put(places(x.voxels, centre), x.features).movedim(-1, 1)


def assert_is_grid(found, grid, is_occupied, centre):
    assert found.voxels.keys.diff().gt(0).all()
    assert dense(found.with_features(torch.ones(len(found.voxels), 1)), centre).bool().equal(is_occupied > 0)
    assert_close(dense(found, centre), grid.where(is_occupied > 0, 0), rtol=1e-4, atol=1e-4)


def occupied(x, centre):
    return dense(x.with_features(torch.ones(len(x.voxels), 1)), centre)


@given(cell_sets, centres, st.sampled_from([(3, 1), (3, 2), (2, 2), (1, 1), (1, 2)]))
def test_convolution_and_its_gradients_are_a_dense_ones(cells, centre, shape):
    (size, stride), x = shape, random_tensor(cells, centre)
    weights, features = torch.randn(size**3, 3, 4).requires_grad_(), x.features.requires_grad_()
    found = sparse.convolve(x, weights, stride)
    kernel = weights.unflatten(0, (size,) * 3).permute(4, 3, 0, 1, 2)
    grid = functional.conv3d(dense(x, centre), kernel, stride=stride, padding=(size - 1) // 2)
    assert_is_grid(found, grid, functional.max_pool3d(occupied(x, centre), stride), centre)
    ours, theirs = (
        torch.autograd.grad(rows.square().sum(), (features, weights))
        for rows in (found.features, grid.movedim(1, -1)[places(found.voxels, centre)])
    )
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@given(cell_sets, centres, st.sampled_from([2, 3]))
def test_generation_is_a_dense_transposed_convolution(cells, centre, size):
    x, weights = random_tensor(cells, centre), torch.randn(size**3, 3, 4)
    kernel = weights.unflatten(0, (size,) * 3).permute(3, 4, 0, 1, 2)
    grid, reached = (
        functional.conv_transpose3d(*pair, stride=2, padding=size - 2, output_padding=size - 2)
        for pair in ((dense(x, centre), kernel), (occupied(x, centre), torch.ones(1, 1, size, size, size)))
    )
    assert_is_grid(sparse.generate(x, weights), grid, reached, centre)


@given(cell_sets, cell_sets, centres)
def test_pooling_union_and_pruning(cells, others, centre):
    a, b = random_tensor(cells, centre), random_tensor(others, centre)
    pooled = (functional.max_pool3d(grid, 2) for grid in (dense(a, centre, -torch.inf), occupied(a, centre)))
    assert_is_grid(sparse.max_pool(a), *pooled, centre)
    either = occupied(a, centre) + occupied(b, centre)
    assert_is_grid(sparse.union(a, b), dense(a, centre) + dense(b, centre), either, centre)
    pruned = sparse.prune(a, a.features[:, 0] > 0)
    assert_is_grid(pruned, dense(a, centre), dense(a, centre)[:, :1], centre)
    assert sparse.union(a, pruned).voxels is a.voxels


@given(cell_sets)
def test_interpolation_is_trilinear_with_zeros(cells):
    x, queries = random_tensor(cells), 20 * torch.rand(SCENES, 40, 3) - 10
    where = (queries + SIDE) / (SIDE - 1) - 1
    expected = functional.grid_sample(dense(x, 0), where[:, None, None], align_corners=True)
    found = sparse.interpolate(x, torch.arange(SCENES).repeat_interleave(40), queries.flatten(0, 1))
    assert_close(found, expected.movedim(1, -1).reshape(-1, 3), rtol=1e-4, atol=1e-4)


@given(cell_sets)
def test_each_scene_is_normalised_and_padded_by_itself(cells):
    x = random_tensor(cells, dtype=torch.float64)
    padded = x.voxels.padded(sparse.instance_norm(x, torch.full((3,), 2.0), torch.ones(3)).features)
    assert not padded[1].any()
    for scene in x.voxels.scenes.unique():
        rows = x.features[x.voxels.scenes == scene]
        assert_close(
            padded[scene, : len(rows)], 2 * functional.layer_norm(rows.T, (len(rows),), eps=1e-8).T + 1
        )


@given(
    st.lists(
        st.tuples(*[st.sampled_from([-1e9, -900.25, -0.25, 0, 0.3, 0.5, 7, np.nan, np.inf])] * 3), min_size=1
    )
)
def test_a_voxel_takes_its_first_point_and_far_points_are_left_out(points):
    expected = {}
    for index, point in enumerate(points):
        if all(abs(value) < 1000 for value in point):
            expected.setdefault(tuple(value // 0.5 for value in point), index)
    x = sparse.voxelize(torch.tensor([points]).float(), torch.arange(len(points))[None], 0.5)
    assert list(zip(map(tuple, x.voxels.cells.tolist()), x.features.tolist(), strict=True)) == sorted(
        expected.items()
    )


def test_gradients_of_every_layer_together():
    x = random_tensor(
        {(0, -1, 0, 0), (0, 0, 0, 0), (0, 0, 1, -1), (2, 1, 1, 1), (2, 2, 1, 1)}, dtype=torch.float64
    )
    queries = torch.rand(4, 3).double()

    def network(features, down, up, weight):
        start = x.with_features(features)
        y = sparse.generate(sparse.union(sparse.convolve(start, down, 2), sparse.max_pool(start)), up)
        y = sparse.instance_norm(sparse.union(start, y), weight, weight)
        y = sparse.prune(y, torch.arange(len(y.voxels)) % 3 > 0)
        return y.features, sparse.interpolate(y, torch.zeros(4), queries)

    inputs = [x.features, *(torch.randn(shape).double() for shape in ((27, 3, 3), (8, 3, 3), (3,)))]
    assert torch.autograd.gradcheck(network, [each.requires_grad_() for each in inputs], fast_mode=True)


def test_tables_are_made_once():
    x, weights = random_tensor({(0, 0, 0, 0)}), torch.randn(27, 3, 3)
    assert sparse.convolve(x, weights).voxels.convolution_map(3, 1)[1] is x.voxels.convolution_map(3, 1)[1]
    assert sparse.convolve(x, weights, 2).voxels is sparse.convolve(x, weights[:1], 2).voxels


@pytest.fixture(scope="module")
def minkowski(shared):
    cases = {}
    for key, array in np.load(shared / "models/sparse/sparse_ops.npz").items():
        cases.setdefault(key.split("/")[0], {})[key.split("/")[1]] = torch.from_numpy(array)
    return cases


def stored(case, name="in", device="cpu"):
    return tensor_of(*(case[f"{name}_{part}"].to(device) for part in ("coords", "feats", "stride")))


def assert_is_stored(found, case):
    assert (
        torch.cat([found.voxels.scenes[:, None], found.voxels.cells], 1).tolist()
        == case["out_coords"].tolist()
    )
    assert found.voxels.stride == case["out_stride"]
    assert_close(found.features.cpu(), case["out_feats"], rtol=1e-5, atol=1e-5)


def test_convolutions_equal_minkowski_engines(minkowski, backend):
    names = [name for name in minkowski if name.startswith(("conv", "gen"))]
    assert len(names) == 9
    for name in ["conv_k2_s2_at2"] if backend.interpreted else names:
        case = minkowski[name]
        x = stored(case, device=backend.device)
        weights = case["kernel"].reshape(-1, *case["kernel"].shape[-2:]).to(backend.device).requires_grad_()
        x = x.with_features(x.features.clone().requires_grad_())
        y = sparse.generate(x, weights) if "gen" in name else sparse.convolve(x, weights, 1 + ("_s2" in name))
        y = y.with_features(y.features + case.get("bias", torch.zeros(1)).to(backend.device))
        assert_is_stored(y, case)
        found = torch.autograd.grad(y.features.square().sum() / 2, (x.features, weights))
        expected = case["grad_in_feats"], case["grad_kernel"].view_as(weights)
        assert_close(found, expected, rtol=1e-4, atol=1e-4, check_device=False)


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("maxpool_k2_s2_at2", lambda case: sparse.max_pool(stored(case))),
        ("instance_norm", lambda case: sparse.instance_norm(stored(case), case["weight"], case["bias"])),
        ("union_add", lambda case: sparse.union(stored(case, "a"), stored(case, "b"))),
        ("prune", lambda case: sparse.prune(stored(case), case["keep"])),
        ("prune_topk", lambda case: prune_to_top_k(stored(case), stored(case, "scores"), int(case["k"]))),
    ],
)
def test_other_layers_equal_minkowski_engines(minkowski, name, layer):
    assert_is_stored(layer(minkowski[name]), minkowski[name])


def test_voxels_and_interpolation_equal_minkowski_engines(minkowski):
    case = minkowski["voxelize"]
    points = torch.nn.utils.rnn.pad_sequence([case["points0"], case["points1"]], True, torch.nan)
    assert_is_stored(sparse.voxelize(points[..., :3], points[..., 3:], 0.01), case)
    case = minkowski["interpolate"]
    found = sparse.interpolate(stored(case), case["query"][:, 0], case["query"][:, 1:])
    assert_close(found, case["out"], rtol=1e-5, atol=1e-5)
