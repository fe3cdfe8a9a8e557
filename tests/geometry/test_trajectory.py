import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rgbdet.geometry.trajectory import SAME_MOMENT, nearest_in_time, poses_at
from tests.walks import transform

times = st.lists(st.integers(0, 300), max_size=12).map(lambda values: np.array(values) / 997)


@given(times, times)
def test_the_nearest_is_found_in_any_order(taken, wanted):
    for time, index in zip(wanted, nearest_in_time(taken, wanted), strict=True):
        gaps = np.abs(taken - time)
        assert gaps.min(initial=1) > SAME_MOMENT if index < 0 else gaps[index] < gaps.min() + 1e-9


def test_poses_take_the_short_way_and_pass_over_lost_samples():
    def sample(time, degrees, sign=1):
        return [
            time,
            time,
            0,
            0,
            0,
            0,
            sign * np.sin(np.radians(degrees / 2)),
            sign * np.cos(np.radians(degrees / 2)),
        ]

    samples = np.array([sample(0.2, 20, -1), sample(0, 0), [0.1, *[-np.inf] * 7], [0.15, *[0] * 7]])
    between, just_after, later = poses_at(samples, np.array([0.05, 0.21, 0.3]))
    np.testing.assert_allclose(between, transform((0, 0, 5), (0.05, 0, 0)), atol=1e-3)
    np.testing.assert_allclose(just_after, transform((0, 0, 20), (0.2, 0, 0)), atol=1e-9)
    assert np.isnan(later).all() and np.isnan(poses_at(samples[:0], np.zeros(1))).all()
