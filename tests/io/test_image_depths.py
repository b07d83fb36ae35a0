"""Images give the values that they store. The files are written here, as Pillow writes few."""

import struct
import zlib

import numpy as np
import pytest
from command import cells, refusal, run, saved
from numpy.testing import assert_array_equal
from PIL import Image

import eigenspace


def random_pixels(maximum, channels):
    pixels = np.random.default_rng(0).integers(0, maximum + 1, (5, 8, channels))
    pixels[0, 0], pixels[0, 1] = maximum, 0
    return pixels


def packed_rows(pixels, bits, order=">"):
    rows = pixels.reshape(len(pixels), -1)
    if bits % 8 == 0:
        return rows.astype(f"{order}u{bits // 8}").view("u1")
    digits = rows[..., None] >> np.arange(bits)[::-1] & 1
    return np.packbits(digits.reshape(len(rows), -1), axis=1)


def png(pixels, bits, exif=b""):
    height, width, channels = pixels.shape
    rows = packed_rows(pixels, bits)
    filtered = np.diff(rows, axis=0, prepend=np.uint8(0))  # the filter "Up"
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", width, height, bits, kind),
        *[b"eXIf" + exif] * bool(exif),
        b"IDAT" + zlib.compress(np.insert(filtered, 0, 2, axis=1).tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(pixels, bits, order="<", deflate=False, tags=()):
    height, width, channels = pixels.shape
    planes = np.moveaxis(pixels, 2, 0) if dict(tags).get(284) == [2] else [pixels]
    strips = [packed_rows(plane, bits, order).tobytes() for plane in planes]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    body, sizes = b"".join(strips), list(map(len, strips))
    body += bytes(len(body) % 2)
    fields = {
        256: [width],
        257: [height],
        258: [bits] * channels,
        259: [8 if deflate else 1],
        262: [2 if channels > 2 else 1],
        273: list(np.cumsum([8, *sizes[:-1]])),
        277: [channels],
        278: [height],
        279: sizes,
    } | dict(tags)
    entries = b""
    for tag, values in sorted(fields.items()):
        content = struct.pack(f"{order}{len(values)}H", *values)
        if len(content) > 4:
            content, body = struct.pack(f"{order}I", 8 + len(body)), body + content
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(values), content)
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def netpbm(pixels, maximum, plain=False):
    height, width, channels = pixels.shape
    kind = (2 if plain else 5) + (channels == 3)
    header = f"P{kind}\n# a comment\n{width} {height}\n{maximum}\n".encode()
    if plain:
        return header + " # 7\n".join(" ".join(map(str, row.ravel())) for row in pixels).encode()
    return header + packed_rows(pixels, 8 if maximum < 256 else 16).tobytes()


def bmp(rows, bits, table, compression=0):
    colours, start = 0 if compression else len(table) // 4, 54 + len(table)
    info = struct.pack("<IiiHHI12xI4x", 40, 8, -len(rows), 1, bits, compression, colours)
    return b"BM" + struct.pack("<I4xI", start + rows.size, start) + info + table + rows.tobytes()


def assert_reads_as(path, content, pixels):
    assert_array_equal(cells(eigenspace.read(saved(path, content))), [pixels.ravel()])


@pytest.mark.parametrize(
    ("bits", "channels"), [(1, 1), (2, 1), (4, 1), *((b, c) for b in (8, 16) for c in (1, 2, 3, 4))]
)
def test_png(tmp_path, bits, channels):
    pixels = random_pixels(2**bits - 1, channels)
    opaque, exif = pixels[..., : 3 if channels > 2 else 1], Image.Exif()
    assert_reads_as(tmp_path / "a.png", png(pixels, bits), opaque)
    exif[0x0112] = 6  # to be turned clockwise
    assert_reads_as(tmp_path / "a.png", png(pixels, bits, exif.tobytes()[6:]), np.rot90(opaque, -1))


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("bits", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3), (16, 4)]
)
def test_tiff(tmp_path, bits, channels, order, deflate):
    pixels = random_pixels(2**bits - 1, channels)
    assert_reads_as(tmp_path / "a.tif", tiff(pixels, bits, order, deflate), pixels[..., :3])


@pytest.mark.parametrize(
    ("bits", "signed"), [(12, False), (32, False), (8, True), (16, True), (32, True)]
)
def test_tiff_of_other_integers(tmp_path, bits, signed):
    pixels = random_pixels(2**bits - 1, 1) - signed * 2 ** (bits - 1)
    assert_reads_as(tmp_path / "a.tif", tiff(pixels, bits, tags={339: [1 + signed]}), pixels)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("maximum", [1, 15, 100, 255, 256, 1023, 4095, 65535])
def test_netpbm(tmp_path, maximum, channels, plain):
    pixels = random_pixels(maximum, channels)
    path = tmp_path / ("a.pgm" if channels == 1 else "a.ppm")
    assert_reads_as(path, netpbm(pixels, maximum, plain), pixels)


@pytest.mark.parametrize("plain", [False, True])
def test_damaged_netpbm(tmp_path, plain):
    pixels, path = random_pixels(4095, 1), tmp_path / "a.pgm"
    saved(tmp_path / "b.pgm", netpbm(pixels, 4095, plain))
    saved(path, netpbm(pixels, 4095, plain)[:-20])
    assert "a.pgm is cut off" in refusal("fit", tmp_path)
    saved(path, netpbm(pixels + 1, 4095, plain))
    assert "outside its range of 0 to 4095" in refusal("fit", tmp_path)


@pytest.mark.parametrize("green", [5, 6])
def test_bmp_of_16_bits_for_a_pixel(tmp_path, green):
    pixels = random_pixels(63, 3) >> [1, 6 - green, 1]
    shifts = np.array([5 + green, 5, 0])
    masks = (np.array([31, 2**green - 1, 31]) << shifts).astype("<u4").tobytes()
    rows = packed_rows((pixels << shifts).sum(axis=2), 16, "<")
    assert_reads_as(tmp_path / "a.bmp", bmp(rows, 16, masks, compression=3), pixels)


@pytest.mark.parametrize("step", [1, 17])
def test_a_palette_gives_its_colours(tmp_path, step):
    indices = random_pixels(15, 1)
    palette = b"".join(bytes([step * index] * 3 + [0]) for index in range(16))
    assert_reads_as(tmp_path / "a.bmp", bmp(packed_rows(indices, 4), 4, palette), step * indices)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.bmp", "a.tif"])
def test_ordinary_formats(tmp_path, name):
    pixels = random_pixels(255, 3).astype("u1")
    Image.fromarray(pixels).save(tmp_path / name, lossless=True)
    assert_array_equal(cells(eigenspace.read(tmp_path / name)), [pixels.ravel()])


def test_deep_grey_beside_deep_colour(tmp_path):
    grey, colour = random_pixels(65535, 1), random_pixels(65535, 3)
    faces, model = tmp_path / "faces", tmp_path / "m.npz"
    faces.mkdir()
    saved(faces / "a.png", png(grey, 16))
    saved(faces / "b.png", png(colour, 16))
    run("fit", faces, "-o", model)
    assert "Write .npy" in refusal("reconstruct", model, faces, "-o", tmp_path / "out")
    run("reconstruct", model, faces, "-o", tmp_path / "out.npy")
    rebuilt = np.rint(np.load(tmp_path / "out.npy")).reshape(2, -1)
    assert_array_equal(rebuilt, [grey.repeat(3), colour.ravel()])


def test_12_bit_images_are_rebuilt_with_their_values(tmp_path):
    images, model = [random_pixels(4095, 1), random_pixels(999, 1)], tmp_path / "m.npz"
    paths = [saved(tmp_path / f"{i}.pgm", netpbm(x, 4095)) for i, x in enumerate(images)]
    run("fit", *paths, "-o", model)
    run("reconstruct", model, *paths, "-o", tmp_path / "out")
    assert_array_equal(cells(eigenspace.read(tmp_path / "out")), np.reshape(images, (2, -1)))


def test_different_ranges_are_not_mixed(tmp_path):
    pixels = random_pixels(1023, 1)
    saved(tmp_path / "a.pgm", netpbm(pixels, 1023))
    saved(tmp_path / "b.pgm", netpbm(pixels // 2, 4095))
    assert "b.pgm has pixels from 0 to 4095" in refusal("fit", tmp_path)
    saved(tmp_path / "a.pgm", netpbm(pixels, 4095))
    assert_array_equal(cells(eigenspace.read(tmp_path)), [pixels.ravel(), pixels.ravel() // 2])


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(("channels", "tags"), [(3, {284: [2]}), (4, {262: [5]}), (4, {338: [1]})])
def test_deep_colour_that_would_be_cut_is_refused(tmp_path, channels, tags, deflate):
    pixels = random_pixels(65535, channels)
    path = saved(tmp_path / "a.tif", tiff(pixels, 16, deflate=deflate, tags=tags))
    assert "cut to 8 bits. Save it as a 16-bit PNG" in refusal("fit", path)
    assert_reads_as(tmp_path / "a.png", png(pixels, 16), pixels[..., :3])


def test_a_pixel_type_that_is_not_read_is_named(tmp_path):
    pixels = random_pixels(255, 1) / 7
    path = saved(tmp_path / "a.tif", tiff(pixels.view("u8"), 64, tags={339: [3]}))
    assert "float64 TIFF. Copy it again, or stack the images in one .npy" in refusal("fit", path)
    np.save(tmp_path / "stack.npy", [pixels])
    assert_array_equal(cells(eigenspace.read(tmp_path / "stack.npy")), [pixels.ravel()])
