import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rgbdet.ops.indexed import find_keys, gathered_outer_product, gathered_product

numbers = st.lists(st.integers(-300, 300), max_size=200)


@given(numbers, numbers, st.booleans())
def test_keys_are_found_as_a_dictionary_finds_them(keys, queries, in_order):
    keys, queries, steps = sorted(set(keys)), sorted(queries) if in_order else queries, [-70, 0, 1]
    rows = {key: row for row, key in enumerate(keys)}
    expected = [[rows.get(query + step, -1) for query in queries] for step in steps]
    for find in (find_keys, find_keys.definition):
        assert find(*(torch.tensor(each).long() for each in (keys, queries, steps))).tolist() == expected


@pytest.mark.parametrize("count", [1, 2, 7, 64, 300])
def test_kernel_finds_keys_as_the_definition(kernel, count):
    keys, queries = torch.randperm(400)[:count].sort().values + 2**60, torch.arange(-5, 405) + 2**60
    steps = torch.tensor([-3, 0, 2**40])
    assert torch.equal(kernel(find_keys, keys, queries, steps), find_keys.definition(keys, queries, steps))


def random_table(offsets, inputs, outputs):
    table = torch.randint(-inputs, inputs, (offsets, outputs), dtype=torch.int32).clamp(min=-1)
    table[1] = -1
    return table


@pytest.mark.parametrize(
    ("offsets", "depth", "width", "outputs"), [(8, 3, 5, 1), (2, 70, 90, 67), (3, 16, 8, 600)]
)
def test_products_equal_their_definitions(kernel, two_threads, offsets, depth, width, outputs):
    features, table = torch.randn(50, depth), random_table(offsets, 50, outputs)
    for op, second in (
        (gathered_product, torch.randn(offsets, width, depth).mT),
        (gathered_outer_product, torch.randn(outputs, width)),
    ):
        expected = op.definition(features.double(), second.double(), table).float()
        assert_close(kernel(op, features, second, table), expected, rtol=1e-4, atol=1e-4)
        if kernel.name == "gpu":
            assert_close(
                kernel(op, features.half(), second.half(), table).float(), expected, rtol=0.01, atol=0.1
            )


def test_products_without_matrix_units(gpu, monkeypatch, caplog):
    monkeypatch.setattr("rgbdet.ops.indexed.gpu.uses_matrix_units", lambda _: False)
    features, table = torch.randn(50, 70), random_table(3, 50, 67)
    for op, second in (
        (gathered_product, torch.randn(3, 70, 90)),
        (gathered_outer_product, torch.randn(67, 90)),
    ):
        found = gpu(op, features.half(), second.half(), table)
        assert_close(found.float(), op.definition(features, second, table), rtol=0.01, atol=0.1)
    assert not caplog.text


def test_rows_that_are_not_read_cannot_spoil_a_result(kernel):
    features, weights, table = torch.randn(9, 4), torch.randn(2, 4, 4), random_table(2, 9, 20)
    features[0], table[table == 0] = torch.nan, -1
    assert kernel(gathered_product, features, weights, table).isfinite().all()


def test_threads_do_not_change_a_result(two_threads):
    arguments = torch.randn(900, 64), torch.randn(27, 64, 128), random_table(27, 900, 1500)
    spread = gathered_product(*arguments)
    torch.set_num_threads(1)
    assert spread.equal(gathered_product(*arguments))
