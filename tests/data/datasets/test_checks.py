from rgbdet import Boxes
from rgbdet.data.datasets import open_dataset
from rgbdet.data.datasets.checks import EMPTY, REPEATED, WRONG_SIZE, Fault, check_labels
from tests.scenes import render_room, write_dataset

IN_THE_AIR = [0, 1, 1, 0.3, 0.3, 0.3, 0]


def room_with(rows, labels):
    room = render_room()
    return room._replace(
        boxes=Boxes.from_labels(rows, labels, upright_from_camera=room.boxes.upright_from_camera)
    )


def check(folder, rooms, **options):
    return check_labels(open_dataset(write_dataset(folder, rooms), "all"), **options)


def test_sound_labels_are_counted_with_no_warning(tmp_path, caplog):
    report = check(tmp_path, [render_room(0), render_room(1, objects=0), render_room(2, objects=1)])
    assert report.counts(["000", "001", "002"]) == {"crate": 2, "floor lamp": 1}
    assert (report.faults, caplog.text) == ([], "")


def test_each_kind_of_fault_is_found(tmp_path, caplog):
    crate = render_room().boxes.array[0]
    rows = [crate, IN_THE_AIR, crate, [0, 3, 0, 90, 60, 50, 0], crate]
    report = check(tmp_path, [room_with(rows, ["crate"] * 4 + ["Crate"])])
    assert set(report.faults) == {
        Fault("000", 2, "crate", EMPTY),
        Fault("000", 3, "crate", REPEATED),
        Fault("000", 4, "crate", WRONG_SIZE),
    }
    assert "A box holds no point: 000 box 2 (crate)." in caplog.text
    assert "'Crate' and 'crate' are two classes" in caplog.text
    assert "do not fit" not in caplog.text


def test_a_box_with_one_point_is_not_empty(tmp_path):
    rows = [[*point, 0.005, 0.005, 0.005, 0] for point in render_room().frame().points[:2000:200]]
    assert check(tmp_path, [room_with(rows, ["speck"] * len(rows))]).faults == []


def test_only_some_frames_need_be_compared_with_their_points(tmp_path, caplog):
    report = check(tmp_path, [room_with([IN_THE_AIR], ["crate"])] * 5, max_frames=2)
    assert ([fault.frame for fault in report.faults], len(report.labels)) == (["000", "003"], 5)
    assert "2 of 2 boxes hold no point, so labels and frames do not fit" in caplog.text


def test_a_class_that_is_only_in_validation_is_pointed_out(tmp_path, caplog):
    write_dataset(tmp_path, [render_room(seed, objects=1) for seed in range(2)])
    (tmp_path / "train.txt").write_text("000")
    check_labels(open_dataset(tmp_path, "train"))
    assert "training frames cannot be learnt: 'floor lamp'" in caplog.text
