"""Real images and PDFs, made on the spot."""

import io
import random
from functools import cache

import pypdfium2
from PIL import Image


@cache
def image(kind, size=(40, 30), seed=0):
    """Noise, so that it does not compress and no two are alike."""
    written = io.BytesIO()
    Image.frombytes("L", size, random.Random(seed).randbytes(size[0] * size[1])).save(written, kind)
    return written.getvalue()


def png(size=(40, 30), seed=0):
    return image("png", size, seed)


@cache
def pdf(pages=1):
    document, written = pypdfium2.PdfDocument.new(), io.BytesIO()
    for _ in range(pages):
        document.new_page(200, 200).close()
    document.save(written)
    document.close()
    return written.getvalue()
