"""Pages drawn in Pillow's own font, with the text that is on them."""

import io
import random

from PIL import ExifTags, Image, ImageDraw, ImageFont

LETTER = [
    "Harbour Ferry Company",
    "The morning boat leaves at 10:45",
    "Tickets are sold on the north pier",
    "Bicycles travel free of charge",
    "Please arrive twenty minutes early",
    "Order number 2866 has been paid",
]
RECEIPT = [
    ("Coffee", "3.50"),
    ("Lemonade", "4.25"),
    ("Bread", "2.10"),
    ("Cheese", "12.75"),
    ("Total", "22.60"),
]
_VOCABULARY = (
    "harbour ferry morning ticket north river market garden window letter number paper station bridge "
    "summer winter travel office report amount payment customer address delivery product service account"
)


def page(lines=LETTER, size=(1700, 820), font_size=44):
    """Large enough to be shrunk for detection. At full size, boxes are tight and PP-OCRv4 loses spaces."""
    picture = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(font_size)
    for number, line in enumerate(lines):
        draw.text((3 * font_size, (2.5 + 2.2 * number) * font_size), line, "black", font)
    return picture


def receipt():
    picture = Image.new("RGB", (640, 480), (245, 242, 232))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(30)
    for number, (item, price) in enumerate(RECEIPT):
        draw.text((60, 70 + 70 * number), item, (40, 40, 60), font)
        draw.text((580, 70 + 70 * number), price, (40, 40, 60), font, anchor="ra")
    return picture


def skewed(picture, degrees):
    return picture.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=picture.getpixel((0, 0)))


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def document(pictures, format="PDF"):
    """A PDF whose pages come out at the pictures' own size, or a TIFF."""
    options = {"resolution": 144, "quality": 90} if format == "PDF" else {"compression": "tiff_lzw"}
    first, *others = (picture.copy() for picture in pictures)  # Pillow leaves its options on what it saves.
    return saved(first, format, save_all=True, append_images=others, **options)


def photo(lines=LETTER):
    """12 megapixels with grain, stored on its side as a phone does. Upright, it is 3000 x 4000."""
    grain = Image.frombytes("L", (750, 1000), random.Random(0).randbytes(750_000)).resize((3000, 4000))
    picture = Image.blend(page(lines, (3000, 4000), 130), grain.convert("RGB"), 0.12)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(picture.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=88, exif=exif)


def random_lines(seed, count=14):
    chance, words = random.Random(seed), _VOCABULARY.split()
    return [
        f"{' '.join(chance.sample(words, chance.randint(2, 6))).capitalize()} {chance.randint(100, 9999)}"
        for _ in range(count)
    ]


def a4(lines):
    """At 150 dots an inch."""
    return page(lines, (1240, 1754), 36)


def cases():
    """By name: a function that makes the file, and the lines of each of its pages in reading order."""
    bill = [piece for row in RECEIPT for piece in row]
    return {
        "upright": (lambda: saved(page()), [LETTER]),
        "skewed": (lambda: saved(skewed(page(), 3)), [LETTER]),
        "steeply skewed": (lambda: saved(skewed(page(), -8)), [LETTER]),
        "upside down": (lambda: saved(page().rotate(180)), [LETTER]),
        "receipt": (lambda: saved(receipt(), "JPEG", quality=85), [bill]),
        "skewed receipt": (lambda: saved(skewed(receipt(), 3)), [bill]),
        "photo": (photo, [LETTER]),
        "blank": (lambda: saved(page([])), [[]]),
        "PDF": (
            lambda: document([page(LETTER[:2]), page([]), page(LETTER[2:4])]),
            [LETTER[:2], [], LETTER[2:4]],
        ),
    }


def empty_pdf(sizes, trailer=""):
    """Blank pages of these sizes in points. Readers rebuild the table of objects that it lacks."""
    kids = " ".join(f"{number + 3} 0 R" for number in range(len(sizes)))
    objects = ["/Type/Catalog/Pages 2 0 R", f"/Type/Pages/Count {len(sizes)}/Kids[{kids}]"]
    objects += [f"/Type/Page/Parent 2 0 R/MediaBox[0 0 {width} {height}]" for width, height in sizes]
    body = "".join(f"{number} 0 obj<<{text}>>endobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF\n".encode()


def encrypted_pdf():
    lock = f"/Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>"
    return empty_pdf([(200, 100)], f"/ID[<00><00>]/Encrypt<<{lock}>>")
