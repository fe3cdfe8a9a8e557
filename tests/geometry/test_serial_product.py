import numpy as np
import pytest

from rgbdet.geometry.arrays import serial_product


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (5, 0), (7, 3), (70_000, 3), (40, 9000), (2, 100_000)])
def test_it_is_the_plain_product(rows, columns):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, 3)), rng.normal(size=(3, columns))
    np.testing.assert_allclose(serial_product(a, b), a @ b, atol=1e-12, strict=True)
