from hypothesis import given
from hypothesis import strategies as st

from rgbdet.data.datasets.splits import frames_of_split


def share(names):
    return (set(frames_of_split(split, names, {})) for split in ("train", "val"))


@given(st.lists(st.text(min_size=1), min_size=2, max_size=12, unique=True), st.randoms())
def test_a_share_divides_any_frames_in_two_whatever_their_order(names, random):
    train, val = share(names)
    assert train and val and not train & val and train | val == set(names)
    assert [*share(random.sample(names, len(names)))] == [train, val]


@given(st.integers(2, 60), st.integers(1, 60), st.text(max_size=3))
def test_more_frames_move_at_most_a_frame_that_kept_its_side_from_being_empty(count, more, prefix):
    names = [f"{prefix}{index}" for index in range(count + more)]
    (train, val), (later_train, later_val) = share(names[:count]), share(names)
    assert val <= later_val or len(val) == 1
    assert train <= later_train or len(train) == 1


def test_the_share_is_about_a_fifth():
    _, val = share([f"{index:06}" for index in range(2000)])
    assert 350 < len(val) < 450


def test_one_frame_serves_for_both():
    assert [*share(["only"])] == [{"only"}, {"only"}]
