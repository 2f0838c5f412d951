"""Small documents, made here."""

import io
import zipfile
import zlib

from counterfoil.knowledge.formats.readers import read


def written(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


IMAGE = "q 9 0 0 9 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def pdf(*pages, trailer=""):
    """A page is its text, or `IMAGE`."""
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] >>"]
    for page in pages:
        stream = page if page == IMAGE else f"BT /F 12 Tf 14 TL 20 700 Td ({page.replace('/', ') Tj T* (')}) Tj ET"
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] {font} /Contents {len(objects) + 2} 0 R >>"
        )
        objects.append(f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream")
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {trailer} >>\n%%EOF".encode()


def drawn(content, *, page="", catalog="", objects=()):
    """A PDF of one page, from its operators. `objects` are numbered from 5."""
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    listed = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        "<< /Type /Pages /Count 1 /Kids [3 0 R] >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] {font} /Contents 4 0 R {page} >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        *objects,
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(listed, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF".encode()


def at(x, y, text, size=12):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


def expanding_pdf(operator=b"0 0 m 1 1 l S ", times=20_000_000):
    """Its page is compressed twice, so that about a kilobyte stands for hundreds of megabytes."""
    packer = zlib.compressobj()
    once = b"".join(packer.compress(operator * 100_000) for _ in range(times // 100_000)) + packer.flush()
    stream = zlib.compress(once, 9)
    head = b"<< /Filter [/FlateDecode /FlateDecode] /Length %d >>\nstream\n" % len(stream)
    return drawn("").replace(b"<< /Length 0 >>\nstream\n", head + stream)


def zipped(members, change=lambda name, content: content):
    """From a mapping, or from another archive."""
    if isinstance(members, bytes):
        with zipfile.ZipFile(io.BytesIO(members)) as source:
            members = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))
    return file.getvalue()


def cut(name, data):
    content = read(name, data.encode() if isinstance(data, str) else data).content
    return content.title, [(passage.locator, passage.text) for passage in content.passages]


def seen(name, data):
    """The lines that are read, and the warnings as one text."""
    reading = read(name, data.encode() if isinstance(data, str) else data)
    return [line for each in reading.content.passages for line in each.text.split("\n")], " ".join(reading.warnings)
