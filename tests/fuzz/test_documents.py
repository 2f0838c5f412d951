import csv
import io
import zipfile

import docx
import openpyxl
import pptx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.readers import read
from counterfoil.knowledge.passages import PASSAGE_CHARACTERS
from tests.fuzz.damage import cases, damaged_bytes, damaged_text, outcome, saved
from tests.knowledge.samples import IMAGE, pdf, written

MARKDOWN = "---\ntitle: 'Guide'\n---\n# Install\n\n## Linux 22\n```sh\n# no\n```\n\nUse\n===\n> - Run it.\n\n#\n"
PAGE = "<title>Pay</title><h1>Leave<br>2</h1><pre>a\n\nb</pre><table><tr><td>A<td>12</table><p hidden>old<h2></h2>"
TABLE = 'Prices\n\nname;price;2024\nTea;"1,5";3\n"Two\nlines";;4\n'


def passages(name, data):
    """Those of a file that is read. Whatever it holds, they can be stored."""
    reading = outcome(read, name, data)
    content = reading and reading.content
    for passage in content.passages if content else ():
        assert len(passage.text) <= PASSAGE_CHARACTERS
        assert b"\0" not in "".join([content.title, passage.text, passage.heading, passage.locator]).encode()
    return content and content.passages


def office_files():
    document, deck, book = docx.Document(), pptx.Presentation(), openpyxl.Workbook()
    document.add_heading("Leave", 1)
    document.add_table(1, 2).cell(0, 0).text = "25 days"
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Plan"
    for row in (["item", "price"], ["Tea", 1.5]):
        book.active.append(row)
    return {"a.docx": written(document), "a.pptx": written(deck), "a.xlsx": written(book)}


@pytest.mark.parametrize(("name", "original"), [("a.md", MARKDOWN), ("a.html", PAGE), ("a.csv", TABLE)], ids=range(3))
@cases(10)
@given(data=st.data())
def test_any_text_can_be_read_as_any_kind_of_text(name, original, data):
    text = data.draw(damaged_text(original, more=["\n# ", "<h3>", "</pre>", "<frameset>", "\nsep=", "\x0c", "\x85"]))
    found = passages(name, saved(text))

    decoded = outcome(decode_text, saved(text), name)
    assert found is None if decoded is None else found or name == "a.html" or not any(map(str.isalnum, decoded))
    if found and name == "a.md":  # A heading with nothing of its own below it is only in the locators.
        kept = "".join(each.locator + each.text for each in found)
        assert {letter for letter in text if letter.isalpha()} <= set(kept)


@cases(10)
@given(
    rows=st.lists(st.lists(st.text('ab1 ,;|\t"\né', max_size=5), min_size=1, max_size=4), max_size=5),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_table_loses_no_letter(rows, delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    kept = "".join(each.text for each in passages("a.csv", file.getvalue().encode()) or ())
    assert all(kept.count(letter) >= file.getvalue().count(letter) for letter in "ab1é")


@cases(10)
@given(data=damaged_bytes(pdf("First page", IMAGE, "Annual reim-/bursement")))
def test_a_pdf_is_read_or_refused(data):
    passages("a.pdf", data)


@pytest.mark.parametrize(("name", "original"), office_files().items(), ids=range(3))
@cases(5)
@given(data=st.data())
def test_an_office_file_is_read_or_refused(name, original, data):
    passages(name, data.draw(damaged_bytes(original)))

    with zipfile.ZipFile(io.BytesIO(original)) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for member in source.namelist():
            content = source.read(member)
            if member.endswith(("/document.xml", "/slide1.xml", "/sheet1.xml")):
                content = saved(data.draw(damaged_text(content.decode())))
            copy.writestr(member, content)
    passages(name, file.getvalue())
