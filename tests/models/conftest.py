import numpy as np
import pytest

from tests.reference import import_stand_in, reference_batch


@pytest.fixture(scope="module")
def imported(request, shared, tmp_path_factory):
    model = import_stand_in(shared, request.param, tmp_path_factory.mktemp("stand-in"))
    values = dict(np.load(shared / f"models/vote/{request.param}.npz"))
    return request.param, model, reference_batch(values, model.settings.inputs), values
