import cv2
import numpy as np
import pytest

from rgbdet import Camera
from rgbdet.geometry.lens import Lens

X, Y = np.random.default_rng(0).uniform(-0.7, 0.7, (2, 200))
BROWN = (-0.25, 0.08, 0.002, -0.001, -0.01)
RATIONAL = (0.5, -0.02, 1e-4, -1e-4, -0.003, 0.85, 0.08, -0.015)
FISHEYE = (-0.01, 0.04, -0.04, 0.007)


@pytest.mark.parametrize("coefficients", [BROWN, RATIONAL])
def test_brown_conrady_is_opencvs(coefficients):
    expected = cv2.projectPoints(
        np.c_[X, Y, np.ones(200)], np.zeros(3), np.zeros(3), np.eye(3), np.array(coefficients)
    )
    np.testing.assert_allclose(
        np.stack(Lens(coefficients).distort(X, Y), 1), expected[0].reshape(-1, 2), atol=1e-9
    )


def test_fisheye_is_opencvs():
    expected = cv2.fisheye.distortPoints(np.c_[X, Y][None], np.eye(3), np.array(FISHEYE))
    np.testing.assert_allclose(
        np.stack(Lens(FISHEYE, "fisheye").distort(X, Y), 1), expected.reshape(-1, 2), atol=1e-9
    )


@pytest.mark.parametrize(
    "lens",
    [
        Lens(BROWN),
        Lens(RATIONAL),
        Lens(FISHEYE, "fisheye"),
        Lens(BROWN, "modified_brown_conrady"),
    ],
)
def test_undistorting_undoes_distorting(lens):
    x, y = np.r_[0, 0.8 * X], np.r_[0, 0.8 * Y]
    np.testing.assert_allclose(lens.undistort(*lens.distort(x, y)), (x, y), atol=1e-4)


@pytest.mark.parametrize("lens", [Lens(BROWN), Lens(RATIONAL), Lens(FISHEYE, "fisheye")])
def test_interpolated_pixels_are_within_a_fiftieth_of_the_exact_ones(lens):
    camera = Camera(641, 479, 520.0, 515.0, 322.5, 236.0)
    rows, columns = np.mgrid[:479:2, :641:8]
    for bend in (lens.distort, lens.undistort):
        exact = bend((columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy)
        np.testing.assert_allclose(np.array(camera.bend_pixels(bend))[:, ::2, ::8], exact, atol=0.02 / 520)


def test_a_place_that_no_ray_reaches_is_nan():
    assert np.isnan(Lens((-0.3, 0, 0, 0)).undistort(np.array([0.9]), np.array([0.0]))).all()
