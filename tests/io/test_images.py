import numpy as np
import pandas as pd
import pytest
from command import cells, facts, refusal, run, saved
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import reference

import eigenspace


def album(folder, shape, count=6, dtype=np.uint8):
    pictures = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, *shape), dtype)
    folder.mkdir(parents=True)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"face{number}.png", compress_level=0)
    return pictures


def test_large_pictures_take_the_dual_route(tmp_path):
    pictures = album(tmp_path / "faces", (256, 256), count=60)
    run("fit", tmp_path / "faces", "-k", 50, "-o", tmp_path / "m.npz")
    pca = eigenspace.load(tmp_path / "m.npz")
    assert (pca.diagnostics_.solver, pca.n_features_in_) == ("dual", 65_536)
    assert_allclose(pca.explained_variance_, reference(pictures.reshape(60, -1))[0][:50], 1e-9)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7), np.uint8), ((5, 7, 3), np.uint8), ((5, 7), np.uint16)]
)
@pytest.mark.parametrize("from_scores", [False, True])
def test_all_components_give_the_pictures_back(tmp_path, shape, dtype, from_scores):
    pictures = album(tmp_path / "faces", shape, dtype=dtype)
    model, scores = tmp_path / "m.npz", tmp_path / "s.csv"
    eigenspace.PCA().fit(eigenspace.read(tmp_path / "faces")).save(model)
    assert facts("show", model)["image_shape"] == list(shape)
    run("transform", model, tmp_path / "faces", "-o", scores)
    data = (
        [scores, "--from-scores", "--depth", 8 * pictures.itemsize]
        if from_scores
        else [tmp_path / "faces"]
    )
    run("reconstruct", model, *data, "-o", tmp_path / "out")
    for number, pixels in enumerate(pictures):
        with Image.open(tmp_path / "out" / f"face{number}.png") as image:
            assert_array_equal(image, pixels)


def test_subfolders_name_the_rows_and_other_files_are_noted(tmp_path):
    album(tmp_path / "faces" / "ann", (4, 4), count=2)
    album(tmp_path / "faces" / "bob", (4, 4, 3), count=2)
    saved(tmp_path / "faces" / "README.txt", "Faces")
    saved(tmp_path / "faces" / "ann" / "._face0.png", "not an image")
    result = run("fit", tmp_path / "faces", "--scores", tmp_path / "s.csv")
    assert "README.txt" in result.stderr
    assert "48 columns" in result.stdout
    names = [f"{who}/face{number}.png" for who in ("ann", "bob") for number in (0, 1)]
    assert list(pd.read_csv(tmp_path / "s.csv")["file"]) == names


def test_a_picture_is_read_as_it_is_shown(tmp_path):
    (pixels,) = album(tmp_path / "faces", (4, 6), count=1)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "faces" / "turned.png", exif=exif)
    Image.fromarray(pixels).convert("P").save(tmp_path / "faces" / "with_palette.png")
    assert_array_equal(cells(eigenspace.read(tmp_path / "faces")), [pixels.ravel()] * 3)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_tiffs_that_are_all_turned_alike(tmp_path, orientation, turns):
    stored = np.random.default_rng(0).integers(0, 256, (3, 4, 6), dtype=np.uint8)
    for number, pixels in enumerate(stored):
        Image.fromarray(pixels).save(tmp_path / f"{number}.tif", tiffinfo={0x0112: orientation})
    shown = np.rot90(stored, turns, axes=(1, 2))
    assert_array_equal(cells(eigenspace.read(tmp_path)), shown.reshape(3, -1))


def test_odd_pictures_are_named(tmp_path):
    faces = tmp_path / "faces"
    album(faces, (40, 60))
    run("fit", faces, "-o", tmp_path / "m.npz")
    album(tmp_path / "turned", (60, 40))
    assert "shape (60, 40)" in refusal("transform", tmp_path / "m.npz", tmp_path / "turned")
    Image.new("L", (8, 9)).save(faces / "face0.png")
    assert "face0.png has 8 × 9 pixels" in refusal("fit", faces)
    Image.new("1", (5000, 4000)).save(faces / "face0.png")
    assert "face0.png has more than the limit" in refusal("fit", faces)
    saved(faces / "face0.png", (faces / "face1.png").read_bytes()[:1000])
    assert "face0.png is cut off" in refusal("fit", faces)


def test_pictures_go_only_into_a_new_folder(tmp_path):
    faces, model = tmp_path / "faces", tmp_path / "m.npz"
    album(faces, (4, 4))
    run("fit", faces, "-k", 1, "-o", model)
    assert "not empty" in refusal("reconstruct", model, faces, "-o", faces)
    scores = saved(tmp_path / "s.csv", f"file,PC1\n../a.png,1.5\n{tmp_path}/b.png,2\na.jpg,3\n")
    run("reconstruct", model, scores, "--from-scores", "--depth", 8, "-o", tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"faces", "m.npz", "s.csv", "out"}
    assert len(list((tmp_path / "out").rglob("*.png"))) == 3


def test_the_depth_of_pictures_is_not_guessed(tmp_path):
    dark = (1000 * np.eye(12, dtype=np.uint16)).reshape(12, 3, 4)
    stack, model = tmp_path / "t.npy", tmp_path / "m.npz"
    np.save(stack, dark)
    run("fit", stack, "-o", model)
    run("reconstruct", model, stack, "-o", tmp_path / "out")
    assert_array_equal(cells(eigenspace.read(tmp_path / "out")), dark.reshape(12, -1))
    np.save(stack, dark / 1000)
    assert "--depth" in refusal("reconstruct", model, stack, "-o", tmp_path / "floats")
