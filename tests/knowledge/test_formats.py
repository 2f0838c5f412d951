import io
import sys
import zipfile
from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st

from counterfoil import Error
from counterfoil.knowledge.formats import archive, process
from counterfoil.knowledge.formats.readers import read
from counterfoil.knowledge.passages import PASSAGE_CHARACTERS, content_of, plain
from tests.knowledge.samples import IMAGE, cut, pdf, written


def refusal(name, data):
    with pytest.raises(Error, match=name) as refused:
        read(name, data)
    return refused.value.code


@given(
    st.lists(st.tuples(st.sampled_from(["word ", "Stop. ", "\n", "\n\n", "字", "x"]), st.integers(1, 900)), max_size=12)
)
def test_passages_lose_no_text_stay_within_the_limit_and_name_their_true_lines(runs):
    text = "".join(piece * times for piece, times in runs)

    passages = content_of("a", "", [plain(text)]).passages

    assert "".join("".join(each.text for each in passages).split()) == "".join(text.split())
    for passage in passages:
        numbers = [int(number) for number in passage.locator.split()[1].split("-")]
        assert passage.text in "\n".join(text.split("\n")[numbers[0] - 1 : numbers[-1]])
        assert passage.text.count("\n") == numbers[-1] - numbers[0]
        assert len(passage.text) <= PASSAGE_CHARACTERS


def test_markdown_is_cut_at_its_headings_and_not_at_a_comment_in_code():
    source = "---\ntitle: 'The guide'\n---\n# Install\n\n## Linux\n```sh\n# not a heading\n```\n\nUse\n===\nRun it.\n"

    assert cut("guide.md", source) == (
        "The guide",
        [
            ("lines 1-3", "---\ntitle: 'The guide'\n---"),
            ("Install > Linux, lines 6-9", "## Linux\n```sh\n# not a heading\n```"),
            ("Use, lines 11-13", "Use\n===\nRun it."),
        ],
    )


def test_html_gives_what_a_reader_sees():
    page = """<title>Pay &amp; leave</title><style>p {}</style><nav>Home</nav><h1>Leave</h1><p>Every<b>one</b> has
        25&nbsp;days.<script>track()</script><!-- draft --><p hidden>old<h2>Rates</h2><table><tr><td>A<td>12</table>"""

    assert cut("a.html", page) == (
        "Pay & leave",
        [("Leave, paragraphs 1-2", "Leave\nEveryone has 25 days."), ("Leave > Rates, paragraphs 3-4", "Rates\nA | 12")],
    )
    assert cut("deep.html", "<div>" * 3000 + "inside")[1] == [("paragraph 1", "inside")]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-16"])
def test_html_is_read_in_the_encoding_that_it_declares_or_was_converted_to(encoding):
    assert cut("a.html", '<meta charset="windows-1251"><p>Отпуск'.encode(encoding))[1] == [("paragraph 1", "Отпуск")]


@pytest.mark.parametrize(
    "table",
    [
        'name,price\nTea,"1,5"\n',
        "name;price\r\nTea;1,5\r\n",
        "sep=|\nname|price\nTea|1,5",
        "Prices\t\n\nname\tprice\n\t\nTea\t1,5\n",
    ],
)
def test_a_row_is_given_with_its_column_names_however_the_table_was_written(table):
    assert cut("a.csv", table)[1][0][1].endswith("name | price\nname: Tea; price: 1,5")


def test_a_long_table_is_cut_between_rows_and_a_first_row_of_data_names_no_column():
    passages = cut("a.csv", "id,note\n" + "".join(f'{n},"two\nlines"\n' for n in range(2, 400)))[1]

    locator, text = passages[-1]
    assert locator == f"rows {text.split(';')[0].removeprefix('id: ')}-399"
    assert cut("a.csv", "1,Tea\n2,Milk\n")[1] == [("rows 1-2", "1 | Tea\n2 | Milk")]


def test_a_locked_or_scanned_file_is_refused_with_its_cause():
    lock = f"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>"

    assert refusal("locked.pdf", pdf("Secret", trailer=lock)) == "password_protected"
    assert refusal("locked.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1") == "password_protected"
    assert refusal("scan.pdf", pdf(IMAGE)) == "no_text"


def test_a_word_file_gives_headings_tables_and_tracked_changes_as_accepted():
    document = docx.Document()
    document.add_heading("Leave", 1)
    changed = document.add_paragraph("You have ")._p
    changed.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>20</w:delText></w:r></w:del>"))
    changed.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>25</w:t></w:r></w:ins>"))
    document.add_heading("Rates", 2)
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("A", "12"), strict=True):
        cell.text = text

    assert cut("a.docx", written(document)) == (
        "Leave",
        [("Leave, paragraphs 1-2", "Leave\nYou have 25"), ("Leave > Rates, paragraphs 3-4", "Rates\nA | 12")],
    )


def test_slides_give_grouped_shapes_and_notes():
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[layout]) for layout in (5, 6))
    first.shapes.title.text = "Plan"
    second.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Nested"
    second.notes_slide.notes_text_frame.text = "Say this"

    assert cut("a.pptx", written(deck)) == ("Plan", [("slide 1, Plan", "Plan"), ("slide 2", "Nested\nSay this")])


def test_a_workbook_gives_every_sheet_with_its_row_numbers():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Prices")
    for row in ([], ["item", "price", "from"], ["Tea", 0.1 + 0.2, date(2026, 1, 2)]):
        sheet.append(row)

    assert cut("a.xlsx", written(book))[1] == [
        ("sheet Prices, rows 2-3", "item | price | from\nitem: Tea; price: 0.3; from: 2026-01-02")
    ]


def zipped(content, *, declared=None, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("word/document.xml", content)
        archive.infolist()[0].file_size = declared or len(content)
    return file.getvalue()


@pytest.mark.parametrize(("declared", "code"), [(None, "file_too_large"), (10, "unreadable_file")])
def test_an_archive_that_expands_past_the_limit_is_refused_whatever_size_it_declares(monkeypatch, declared, code):
    monkeypatch.setattr(archive, "MAX_EXPANDED_BYTES", 2 << 20)
    assert refusal("a.docx", zipped(bytes((2 << 20) + 1), declared=declared)) == code


def test_an_archive_that_could_not_be_expanded_a_piece_at_a_time_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_EXPANDED_BYTES", 1)
    assert refusal("a.docx", zipped(b"<a/>", method=zipfile.ZIP_BZIP2)) == "unreadable_file"


def sheet_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return written(book)


@pytest.mark.parametrize(
    ("limit", "name", "data", "size", "code"),
    [
        ("passages.MAX_TEXT_CHARACTERS", "a.txt", "ééé".encode(), 3, "text_too_large"),
        ("passages.MAX_TEXT_CHARACTERS", "a.pdf", pdf("ab", "cd"), 4, "text_too_large"),
        ("passages.MAX_TEXT_CHARACTERS", "a.xlsx", sheet_of(["a" + " " * 8 + "b"]), 10, "text_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_read_at_each_limit_and_refused_just_past_it(monkeypatch, limit, name, data, size, code):
    monkeypatch.setattr(f"counterfoil.knowledge.{limit}", size)
    assert cut(name, data)[1]
    monkeypatch.setattr(f"counterfoil.knowledge.{limit}", size - 1)
    assert refusal(name, data) == code


def test_a_file_is_read_at_the_limit_on_its_size_and_refused_just_past_it(monkeypatch):
    monkeypatch.setattr(process, "MAX_FILE_BYTES", 5)
    assert process.read("a.txt", b"12345").content.passages
    with pytest.raises(Error, match="larger than"):
        process.read("a.txt", b"123456")


def test_without_the_extra_an_office_file_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "counterfoil.knowledge.formats.xlsx", raising=False)
    monkeypatch.setitem(sys.modules, "openpyxl.styles.numbers", None)

    assert refusal("a.xlsx", b"") == "missing_extra"
