import pytest

from tests.scenes import write_dataset


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("rooms"), 4)
