"""The provider refuses an image or a PDF where the real one does, and shows a script those that it takes."""

import base64

import pytest

from counterfoil.testing import LoopbackProvider
from tests.support.files import image, pdf, png
from tests.testing.wire import HI, called, post, result, user


def url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def image_url(address):
    return {"type": "image_url", "image_url": {"url": address}}


def source(kind, data, media_type="image/png"):
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }


PDF_URL = url(pdf(), "application/pdf")
PHOTO, BLOCK = image_url(url(png())), source("image", png())
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}}
INPUT_FILE = {"type": "input_file", "file_data": PDF_URL}
DOCUMENT = source("document", pdf(60), "application/pdf")


@pytest.mark.parametrize(
    ("name", "api", "words", "wrong", "right"),
    [
        (None, "chat", "valid image/jpeg", [image_url(url(png(), "image/jpeg"))], [PHOTO]),
        (None, "chat", "MIME type", [image_url(PDF_URL)], [FILE]),
        (None, "chat", "Invalid value", [BLOCK], [PHOTO]),
        (None, "responses", "filename", [INPUT_FILE], [INPUT_FILE | {"filename": "a.pdf"}]),
        (None, "responses", "Invalid value", [PHOTO], [{"type": "input_image", "image_url": url(png())}]),
        (None, "messages", "Input tag", [PHOTO], [BLOCK]),
        (None, "messages", "5 MB", [source("image", png() + bytes(4_000_000))], [BLOCK]),
        (None, "messages", "2000 pixels", [source("image", png((2001, 1)))] * 21, [BLOCK] * 21),
        (None, "messages", "100 PDF pages", [DOCUMENT] * 2, [DOCUMENT]),
        ("azure", "chat", "'file'", [FILE], [PHOTO]),
        ("gemini", "chat", "'file'", [FILE], [image_url(PDF_URL)]),
        ("gemini", "chat", "gif", [image_url(url(image("gif"), "image/gif"))], [PHOTO]),
        ("groq", "chat", "up to 5", [PHOTO] * 6, [PHOTO] * 5),
        ("mistral", "chat", "'file'", [FILE], [{"type": "document_url", "document_url": PDF_URL}]),
        ("deepseek", "chat", "'image_url'", [PHOTO], []),
        ("ollama", "chat", "invalid image", [FILE], [PHOTO]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_in_a_prompt(name, api, words, wrong, right):
    text = {"type": "input_text" if api == "responses" else "text", "text": "Look"}
    with LoopbackProvider(lambda request: f"Saw {len(request.attachments)}.", provider=name) as provider:
        refused, taken = (post(provider, api, [user([text, *blocks])]) for blocks in (wrong, right))

    assert (refused.status_code, words in refused.text, f"Saw {len(right)}." in taken.text) == (400, True, True)
    assert [refusal.rule for refusal in provider.refusals] == ["attachment"]


@pytest.mark.parametrize(
    ("api", "words", "answer"),
    [
        ("chat", "only allowed for messages with role 'user'", result("chat", text=[PHOTO])),
        ("messages", "if `is_error` is true", result("messages", text=[BLOCK], is_error=True)),
    ],
)
def test_a_file_in_a_result(api, words, answer):
    with LoopbackProvider() as provider:
        assert words in post(provider, api, [HI, called(api), answer]).text
