import numpy as np
import pytest
from PIL import Image

from harness.data.readers.loading import load_dataset, read_new_rows
from harness.errors import InputError
from harness.suite.task import Task


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def grey(level, size=(6, 8)):
    return np.full(size, level, np.uint8)


@pytest.fixture
def load(tmp_path):
    for index, name in enumerate(["dog/1.png", "cat/1.PNG", "cat/more/2.bmp"]):
        save(tmp_path / "pets" / name, grey(10 * (index + 1)))
    return lambda **keys: load_dataset(Task(**{"data": "pets"} | keys), tmp_path, True)


def test_each_folder_is_a_class(load, tmp_path):
    for litter in (".DS_Store", "cat/._1.png", "cat/Thumbs.db", "dog/notes.txt"):
        (tmp_path / "pets" / litter).write_text("litter")
    dataset = load()
    assert (dataset.inputs[0].shape, dataset.inputs[0].dtype) == ((3, 6, 8, 1), np.uint8)
    assert dataset.inputs[0][:, 0, 0, 0].tolist() == [20, 30, 10]
    assert [dataset.only_target.classes[code] for code in dataset.only_target.values] == [
        "cat",
        "cat",
        "dog",
    ]
    assert dataset.notes[0].endswith('folder: "dog/notes.txt".')


def test_images_of_any_size_and_mode_become_alike(load, tmp_path):
    save(tmp_path / "pets/dog/2.png", np.full((30, 9, 3), (200, 0, 90), np.uint8))
    save(tmp_path / "pets/dog/3.png", np.full((6, 8), 77 * 257, np.uint16))
    save(tmp_path / "pets/dog/4.png", np.zeros((6, 8, 4), np.uint8))
    dataset = load()
    assert dataset.inputs[0][3:, 2, 2].tolist() == [[200, 0, 90], [77] * 3, [255] * 3]
    assert "resized to 6 by 8" in dataset.notes[0]
    assert load(image_size=[3, 5], channels=1).inputs[0].shape == (6, 3, 5, 1)


def test_a_photograph_is_turned_upright(load, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 3
    save(tmp_path / "pets/dog/2.png", np.vstack([grey(0, (3, 8)), grey(99, (3, 8))]), exif=turned)
    assert load().inputs[0][-1, :, 0, 0].tolist() == [99, 99, 99, 0, 0, 0]


def test_train_and_test_folders_are_parts_and_not_classes(load, tmp_path):
    save(tmp_path / "all/test/dog/1.png", grey(70))
    (tmp_path / "pets").rename(tmp_path / "all/train")
    dataset = load(data="all")
    assert dataset.only_target.classes == ("cat", "dog")
    assert (dataset.test_rows.tolist(), dataset.only_target.values[3]) == ([3], 1)
    (tmp_path / "all/test/dog").rename(tmp_path / "all/test/Dog")
    with pytest.raises(InputError, match='"Dog" is "dog" in training'):
        load(data="all")


def test_faults_are_named(load, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no folders of images"):
        load(data="pets/dog")
    with monkeypatch.context() as patch:
        patch.setattr("harness.data.readers.assembly.MAX_BYTES", 1000)
        with pytest.raises(InputError, match="Set a smaller image_size"):
            load(image_size=64)
    (tmp_path / "pets/dog/2.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"2\.jpg: cannot be read as an image"):
        load()


def test_new_images_are_read_as_the_training_images_were(load, tmp_path):
    dataset = load()
    (images,), names = read_new_rows(tmp_path / "pets", dataset.encoding)
    np.testing.assert_array_equal(images, dataset.inputs[0])
    assert names == ["cat/1.PNG", "cat/more/2.bmp", "dog/1.png"]
    save(tmp_path / "new.png", np.full((50, 50, 3), 40, np.uint8))
    (images,), names = read_new_rows(tmp_path / "new.png", dataset.encoding)
    np.testing.assert_array_equal(images, grey(40, (1, 6, 8, 1)))
    assert names == ["new.png"]
    with pytest.raises(InputError, match="Give them from 0 to 255"):
        read_new_rows(images / 255, dataset.encoding)


def save_parts(root, parts):
    for index, part in enumerate(parts):
        for name in ("a", "b"):
            save(root / part / name / "1.png", grey(10 * index + ord(name)))


@pytest.mark.parametrize(
    "parts",
    [
        ("train", "dev", "test"),
        ("training_set", "Validation Data", "testset"),
        ("seg_train/seg_train", "val2017", "seg_test/seg_test"),
    ],
)
def test_parts_are_known_by_their_usual_names(load, tmp_path, parts):
    save_parts(tmp_path / "all", [*parts, "extra"])
    dataset = load(data="all")
    assert dataset.only_target.classes == ("a", "b")
    assert dataset.inputs[0][:, 0, 0, 0].tolist() == [97, 98, 107, 108, 117, 118]
    assert (dataset.validation_rows.tolist(), dataset.test_rows.tolist()) == ([2, 3], [4, 5])
    assert dataset.notes[0].startswith('Left out the folder "extra"')


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (("learn", "check"), r'"check", "learn" hold the same folders \("a", "b"\)'),
        (("train", "val", "dev"), '"dev" and "val" both name the validation part'),
    ],
)
def test_folders_with_two_readings_are_refused(load, tmp_path, parts, message):
    save_parts(tmp_path / "all", parts)
    with pytest.raises(InputError, match=message):
        load(data="all")


@pytest.mark.parametrize("step", [1, 16, 256])
def test_16_bit_images_share_the_depth_that_they_use(load, tmp_path, step):
    save(tmp_path / "scans/a/1.png", np.full((6, 8), 9 * step, np.uint16))
    save(tmp_path / "scans/b/1.png", np.full((6, 8), 200 * step, np.uint16))
    dataset = load(data="scans")
    assert dataset.inputs[0][:, 0, 0, 0].tolist() == [9, 200]
    assert read_new_rows(tmp_path / "scans/a/1.png", dataset.encoding)[0][0].max() == 9


def test_a_new_image_of_a_greater_depth_is_refused(load, tmp_path):
    save(tmp_path / "pets/dog/2.png", np.full((6, 8), 200, np.uint16))
    save(tmp_path / "new.png", np.full((6, 8), 5000, np.uint16))
    with pytest.raises(InputError, match="its pixels reach 5,000, and white is 255"):
        read_new_rows(tmp_path / "new.png", load().encoding)
