"""From a file to a tensor, with no server."""

import io
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oarlock.codecs.image_files import count_frames
from oarlock.codecs.images import read_rgb
from oarlock.codecs.png_writer import write_png
from oarlock.errors import InvalidInput, LoadError, TooLarge
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.image_plan import check_image_settings
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import ImageOptions
from oarlock.spec.signature import Signature
from oarlock.tasks.ocr.pages import view_of_picture
from oarlock.tasks.pictures.preparation import from_settings, read_pictures
from support.ocr_pages import saved

LIMIT = Limit.of_mib(16, "--max-tensor-mb")
PIXELS = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
GREY, COLOUR, WITH_ALPHA = ((-1, -1, -1, channels) for channels in (1, 3, 4))


def spec(shape, dtype="float32", **image):
    return InputSpec("x", dtype, shape, image=ImageOptions(**image) if image else None)


def decode(data, shape=COLOUR, dtype="uint8", **image):
    files = data if isinstance(data, list) else [data]
    signature = Signature([spec(shape, dtype, **image)], [])
    tensor = read_pictures({"x": files}, signature, LIMIT)["x"]
    assert tensor.dtype == dtype
    return tensor


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth=8, colour=2, rows=b"", hidden=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    header += chunk(b"tRNS", hidden) if hidden else b""
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


@pytest.mark.parametrize(
    ("shape", "image", "expected"),
    [
        ((-1, 3, -1, -1), {}, PIXELS.transpose(2, 0, 1)[None]),
        ((-1, -1, 10, 14), {}, PIXELS.transpose(2, 0, 1)[None]),
        ((-1, 10, 14, -1), {}, PIXELS[None]),
        ((3, -1, -1), {}, PIXELS.transpose(2, 0, 1)),
        ((-1, -1, 3), {}, PIXELS),
        ((-1, 10, 14), {}, np.asarray(PICTURE.convert("L"))[None]),
        ((1, -1, -1), {}, np.asarray(PICTURE.convert("L"))[None]),
        ((-1, -1, -1, -1), {"layout": "NHWC"}, PIXELS[None]),
        ((-1, -1, -1), {"layout": "NCHW"}, PIXELS.transpose(2, 0, 1)),
        (None, {"layout": "NHWC", "color": "BGR"}, PIXELS[None, :, :, ::-1]),
    ],
)
def test_layouts(shape, image, expected):
    np.testing.assert_array_equal(decode(saved(PICTURE), shape, **image), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "image", "size"),
    [
        ((-1, 20, 7, 3), {}, (20, 7)),
        ((-1, 5, -1, 3), {}, (5, 7)),
        (COLOUR, {"size": (48, -1)}, (48, 67)),
        (COLOUR, {"size": (-1, 7)}, (5, 7)),
        (COLOUR, {"size": (20, -1), "multiple_of": 8}, (20, 32)),
        (COLOUR, {"multiple_of": 8}, (8, 16)),
        (COLOUR, {"multiple_of": 32}, (32, 32)),
    ],
)
def test_resizing(shape, image, size):
    expected = PICTURE.resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(decode(saved(PICTURE), shape, **image)[0], expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_mean_and_std_follow_the_tensors_channels(dtype):
    mean, std = (0.1, 0.5, 0.9), (0.2, 0.4, 0.8)
    tensor = decode(saved(PICTURE), dtype=dtype, color="BGR", mean=mean, std=std)
    expected = (PIXELS[:, :, ::-1] / 255 - mean) / std
    np.testing.assert_allclose(tensor[0], expected, rtol=np.finfo(dtype).eps, atol=1e-12)


def test_integers_are_rounded():
    np.testing.assert_array_equal(decode(saved(PICTURE), dtype="int8", mean=128)[0], PIXELS.astype(int) - 128)
    np.testing.assert_array_equal(decode(saved(PICTURE), dtype="int64", std=3)[0], np.rint(PIXELS / 3))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("L", "JPEG"),
        ("RGB", "WEBP"),
        ("P", "PNG"),
        ("L", "PNG"),
        ("1", "PNG"),
        ("RGB", "BMP"),
        ("P", "BMP"),
        ("P", "GIF"),
        ("L", "GIF"),
        ("RGB", "TIFF"),
        ("CMYK", "TIFF"),
        ("1", "TIFF"),
    ],
)
def test_modes_give_their_colours(mode, kind):
    colour = {"L": (90, 90, 90), "1": (255, 255, 255)}.get(mode, (204, 102, 51))
    data = saved(
        Image.new("RGB", (16, 16), colour).convert(mode), kind, **({} if kind == "TIFF" else {"quality": 100})
    )
    luma = np.dot(colour, (0.299, 0.587, 0.114))
    for shape, expected in ((GREY, [luma]), (COLOUR, colour), (WITH_ALPHA, (*colour, 255))):
        np.testing.assert_allclose(decode(data, shape)[0, 8, 8], expected, atol=2)
    np.testing.assert_allclose(read_rgb(data, LIMIT)[8, 8], colour, atol=2)


def test_transparency_is_laid_on_white_unless_the_input_takes_it():
    rgba = np.array([[[10, 20, 30, 0], [0, 0, 0, 255], [255, 0, 0, 51]]], np.uint8)
    for data in (
        saved(Image.fromarray(rgba)),
        saved(Image.fromarray(rgba), "WEBP", lossless=True, exact=True),
    ):
        assert decode(data)[0, 0].tolist() == [[255, 255, 255], [0, 0, 0], [255, 204, 204]]
        assert decode(data, GREY)[0, 0, :2, 0].tolist() == [255, 0]
        np.testing.assert_array_equal(decode(data, WITH_ALPHA)[0], rgba)
        np.testing.assert_array_equal(decode(data, WITH_ALPHA, color="BGR")[0], rgba[:, :, [2, 1, 0, 3]])
    hidden = saved(Image.new("RGBA", (4, 4), (10, 20, 30, 0)))
    assert decode(hidden, WITH_ALPHA, size=(2, 2))[0, 0, 0].tolist() == [10, 20, 30, 0]


@pytest.mark.parametrize("mode", ["P", "L", "LA", "I;16"])
def test_other_kinds_of_transparency(mode):
    data = saved(Image.new(mode, (2, 2)), **({} if mode == "LA" else {"transparency": 0}))
    assert (decode(data) == 255).all()
    assert not decode(data, WITH_ALPHA).any()


def test_sixteen_bits_are_scaled_and_not_clipped():
    deep = np.array([[0, 300, 32768, 65535]], np.uint16)
    data = saved(Image.fromarray(deep))
    np.testing.assert_allclose(decode(data, dtype="float32")[0, 0, :, 2], deep[0] / 65535, rtol=1e-6)
    assert decode(data, GREY).ravel().tolist() == [0, 1, 128, 255]
    np.testing.assert_array_equal(decode(data, GREY, "uint16").ravel(), deep[0])
    assert decode(data, GREY, "uint16", size=(1, 1)).item() == pytest.approx(24000, abs=2000)
    colour = png(1, 1, 16, 2, b"\0" + struct.pack(">3H", 65535, 32896, 257))
    assert decode(colour).ravel().tolist() == [255, 128, 1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "PNG with EXIF last"])
def test_exif_orientation(kind):
    def file(orientation):
        if " " not in kind:
            return saved(PICTURE, kind, exif=exif(orientation))
        plain = saved(PICTURE)
        return plain[:-12] + chunk(b"eXIf", exif(orientation)[6:]) + plain[-12:]

    stored = decode(file(1))[0]
    mirrored = stored[:, ::-1]
    upright = {2: mirrored, 3: np.rot90(stored, 2), 4: stored[::-1], 5: np.rot90(mirrored), 0: stored}
    upright |= {6: np.rot90(stored, -1), 7: np.rot90(mirrored, -1), 8: np.rot90(stored), 9: stored}
    for orientation, expected in upright.items():
        np.testing.assert_array_equal(decode(file(orientation))[0], expected)
        np.testing.assert_array_equal(read_rgb(file(orientation), LIMIT), expected)
    assert decode(file(6), size=(28, -1)).shape == (1, 28, 20, 3)


def test_a_cameras_preview_behind_its_photo_is_left_out():
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = saved(red, "MPO", save_all=True, append_images=[blue])
    np.testing.assert_allclose(decode(data)[0, 4, 4], (255, 0, 0), atol=3)


@pytest.mark.parametrize(
    ("depth", "row", "hidden"), [(2, [0b00_01_10_11], 1), (4, [0x05, 0xAF], 5), (8, [0, 85, 170, 255], 85)]
)
def test_transparent_grey_of_any_depth(depth, row, hidden):
    data = png(4, 1, depth, 0, bytes([0, *row]), bytes([0, hidden]))
    assert decode(data, GREY).ravel().tolist() == [0, 255, 170, 255]
    assert decode(data, WITH_ALPHA)[0, 0, :, 3].tolist() == [255, 0, 255, 255]
    assert read_rgb(data, LIMIT)[0, :, 0].tolist() == [0, 255, 170, 255]


def test_a_transparent_colour_of_sixteen_bits_is_matched_whole():
    row = struct.pack(">9H", *[0x1020] * 3, *[0x1021] * 3, *[0x2020] * 3)
    data = png(3, 1, 16, 2, b"\0" + row, row[:6])
    assert decode(data)[0, 0, :, 0].tolist() == [255, 0x10, 0x20]


@pytest.mark.parametrize("order", ["<u2", ">u2"])
def test_a_tiff_of_sixteen_bits(order):
    data = saved(Image.fromarray(np.array([[0, 300, 32896, 65535]], order)), "TIFF")
    assert decode(data, GREY).ravel().tolist() == read_rgb(data, LIMIT)[0, :, 1].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_tiff_with_no_known_white_is_refused(dtype):
    with pytest.raises(InvalidInput, match="TIFF of signed or floating-point samples"):
        decode(saved(Image.fromarray(np.ones((2, 2), dtype)), "TIFF"))


@pytest.mark.parametrize(
    ("kind", "words"),
    [("TIFF", "TIFF of several pages"), *((kind, f"animated {kind}") for kind in ("GIF", "PNG", "WebP"))],
)
def test_no_page_is_dropped(kind, words):
    data = saved(PICTURE, kind, save_all=True, append_images=[PICTURE.rotate(180)])
    for read in (decode, lambda data: read_rgb(data, LIMIT)):
        with pytest.raises(InvalidInput, match=words):
            read(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiffs_pages_leave_out_its_thumbnails():
    thumbnail, turned = PICTURE.resize((2, 2)), Image.fromarray(np.rot90(PIXELS))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    data = saved(PICTURE, "TIFF", save_all=True, append_images=[thumbnail, turned], compression="tiff_lzw")
    assert (count_frames(data), count_frames(saved(PICTURE))) == (2, 1)
    np.testing.assert_array_equal(view_of_picture(data, 0, LIMIT).pixels, PIXELS)
    np.testing.assert_array_equal(view_of_picture(data, 1, LIMIT).pixels, np.rot90(PIXELS))
    one_page = saved(PICTURE, "TIFF", save_all=True, append_images=[thumbnail])
    np.testing.assert_array_equal(decode(one_page)[0], PIXELS)
    with pytest.raises(InvalidInput, match="cut short"):
        count_frames(data[: len(data) * 2 // 3])


def test_lists():
    small, large = saved(PICTURE), saved(Image.new("L", (30, 30), 7))
    batch = decode([small, large], size=(10, 14))
    np.testing.assert_array_equal(batch, [PIXELS, np.full_like(PIXELS, 7)])
    with pytest.raises(InvalidInput, match=r"\[10, 14\] and image 2 has \[30, 30\].*`size`"):
        decode([small, large])
    with pytest.raises(InvalidInput, match="one image, not 2"):
        decode([small, small], (-1, -1, 3))
    with pytest.raises(InvalidInput, match="image 2 is a PNG file that is damaged or cut short"):
        decode([small, small[:200]])


@pytest.mark.parametrize("kind", ["PDF", "PPM", "ICO", "EPS"])
def test_no_other_decoder_is_reached(kind):
    with pytest.raises(InvalidInput, match="expected a JPEG, PNG, WebP"):
        decode(saved(PICTURE.resize((16, 16)), kind))


@pytest.mark.parametrize(
    ("files", "size"),
    [
        ([png(60_000, 60_000)], (8, 8)),
        ([png(2**31 - 1, 2**31 - 1)], (8, 8)),
        ([png(1, 500_000)], (224, 224)),
        ([png(4000, 1)], (480, -1)),
        ([png(1500, 1500)] * 2, (8, 8)),
    ],
)
def test_pixels_are_counted_before_decoding(files, size):
    """These files hold no pixels, so decoding one would call it damaged."""
    with pytest.raises(TooLarge, match="--max-tensor-mb"):
        decode(files, size=size)


def test_a_jpeg_of_endless_scans_is_refused():
    data = saved(PICTURE, "JPEG", progressive=True)
    assert decode(data).shape == (1, 10, 14, 3)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(InvalidInput, match="scans"):
        decode(data[:-2] + last_scan * 300 + data[-2:])


@pytest.mark.parametrize(
    ("unfit", "words"),
    [
        (spec((-1, 784), scale=1), r"image: .*3 or 4 dimensions"),
        (spec((-1, 5, 5, 6), scale=1), r"image: .*1, 3 or 4 channels"),
        (spec((-1, 3, 8, 8), "string", scale=1), r"image: .*string"),
        (spec((-1, 3, 8, 8), "bool", scale=1), r"image: .*bool"),
        (spec((-1, 3, 8, 8), "uint8", mean=0.9), r"image: .*does not fit uint8"),
        (spec((-1, 3, 8, 8), "float16", scale=1000), r"image: .*does not fit float16"),
        (spec((-1, 3, 8, 8), layout="NHWC"), r"image\.layout: "),
        (spec((-1, 3, 3, 3), scale=1), r"image\.layout: .*set `layout`"),
        (spec(None, scale=1), r"image\.layout: "),
        (spec((-1, 3, 8, 8), size=(8, 9)), r"image\.size: "),
        (spec((-1, 3, 8, 8), size=(8, -1)), r"image\.size: "),
        (spec((-1, 3, 8, 8), multiple_of=32), r"image\.multiple_of: "),
        (spec((-1, 1, 8, 8), mean=(1, 2, 3)), r"image\.mean: "),
        (spec((-1, 3, 8, 8), mean=()), r"image\.mean: "),
        (spec((-1, -1, 8, 8), mean=(1, 2, 3), std=(1, 2, 3, 4)), r"image\.std: "),
    ],
)
def test_settings_that_cannot_fit_name_their_key(unfit, words):
    with pytest.raises(LoadError, match=rf"^inputs\.x\.{words}"):
        check_image_settings(unfit, "inputs.x")


FILES = [saved(PICTURE, kind, exif=exif(6)) for kind in ("JPEG", "PNG", "WEBP")]
FILES += [
    *(saved(PICTURE, kind) for kind in ("TIFF", "BMP", "GIF")),
    saved(PICTURE.convert("P"), transparency=3),
    saved(PICTURE.convert("CMYK"), "JPEG", progressive=True),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=400)
@given(st.sampled_from(FILES), st.sampled_from([GREY, COLOUR, WITH_ALPHA]), st.data())
def test_a_damaged_file_gives_a_tensor_or_a_refusal(file, shape, data):
    damaged = bytearray(file)
    for at, byte in data.draw(
        st.lists(st.tuples(st.integers(0, len(file) - 1), st.integers(0, 255)), max_size=4)
    ):
        damaged[at] = byte
    try:
        assert decode(bytes(damaged), shape, size=(6, 5)).shape == (1, 6, 5, shape[3])
    except (InvalidInput, TooLarge):
        assert damaged != file


@pytest.mark.parametrize("file", FILES)
def test_a_file_cut_short_is_never_half_an_image(file):
    with pytest.raises(InvalidInput, match="cut short"):
        decode(file[:-40])


def test_a_tiff_that_is_cut_in_a_later_page_never_gives_its_first():
    data = saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE.rotate(180)])
    for length in range(8, len(data), 3):
        with pytest.raises(InvalidInput):
            decode(data[:length])


def as_png(array, source=None, declared=None):
    signature = Signature([source or spec((-1, 2))], [OutputSpec("y", array.dtype.name, declared)])
    return np.asarray(Image.open(io.BytesIO(write_png("y", array, signature))))


def test_png_outputs():
    planes = PIXELS.transpose(2, 0, 1)
    for array in (
        PIXELS,
        PIXELS[None],
        planes.astype(np.int64),
        planes[None] / 255,
        np.float16(planes / 255),
    ):
        np.testing.assert_array_equal(as_png(array), PIXELS)
    np.testing.assert_array_equal(as_png(planes[:1] > 99), (planes[0] > 99) * 255)
    row = np.array([[[[-1, 0.2, 1, 7, np.inf]]]], np.float32)
    assert as_png(row).tolist() == [[0, 51, 255, 255, 255]]
    tiny = PIXELS[None, :3, :3]
    np.testing.assert_array_equal(as_png(tiny, declared=COLOUR), tiny[0])
    np.testing.assert_array_equal(as_png(tiny, spec((-1, 3, -1, -1))), tiny[0].transpose(1, 2, 0))


def test_a_mask_is_not_taken_for_the_input_image():
    mask = np.full((1, 1, 5, 5), 0.2, np.float32)
    assert (as_png(mask, spec((-1, 3, -1, -1), mean=0.5, std=0.5)) == 51).all()
    assert (as_png(mask, spec((-1, 1, -1, -1), mean=0.5, std=0.5)) == 153).all()


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((1, 10)), "cannot be read as an image"),
        (np.zeros((1, 6, 5, 5)), "cannot be read as an image"),
        (np.zeros((1, 3, 3, 3)), "one clear layout"),
        (np.zeros((1, 3, 0, 5)), "cannot be read as an image"),
        (np.zeros((2, 3, 5, 5)), "holds 2 images"),
        (np.full((1, 3, 5, 5), np.nan), "NaN"),
    ],
)
def test_outputs_that_are_no_image(array, words):
    with pytest.raises(InvalidInput, match=words):
        as_png(array)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pixels_in_hand_give_the_tensor_that_their_file_gives(channels):
    preparation = from_settings(spec((-1, channels, 6, 20)))
    of_pixels, of_file = preparation.of_pixels(PIXELS, LIMIT), preparation.of_file(saved(PICTURE), LIMIT)
    np.testing.assert_array_equal(of_pixels[0], of_file[0])
    assert of_pixels[1] == of_file[1] == ((14, 10), (20, 6), (20, 6), (0, 0))


@pytest.mark.parametrize("shape", [(-1, 3, 500, 500), (-1, 500, 500, 3)])
def test_a_batch_of_pictures_is_held_once(shape):
    tracemalloc.start()
    tensor = decode([saved(PICTURE)] * 5, shape, "float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * tensor.nbytes


@pytest.mark.parametrize("kind", ["AVIF", "HEIC"])
def test_a_phones_picture_is_read_upright_and_a_cut_one_is_refused(kind):
    """Red on the left and blue on the right, stored with the mark to turn it clockwise."""
    picture, exif, file = Image.new("RGB", (96, 64), "blue"), Image.Exif(), io.BytesIO()
    picture.paste("red", (0, 0, 48, 64))
    exif[0x112] = 6
    picture.save(file, "AVIF", exif=exif.tobytes())
    data = file.getvalue() if kind == "AVIF" else Path(__file__).with_name("turned.heic").read_bytes()
    pixels = read_rgb(data, LIMIT)
    assert pixels.shape == (96, 64, 3)
    np.testing.assert_allclose(pixels[[10, 85], 30], [[255, 0, 0], [0, 0, 255]], atol=12)
    with pytest.raises(InvalidInput, match=f"{kind} file that is damaged or cut short"):
        read_rgb(data[:-30], LIMIT)
