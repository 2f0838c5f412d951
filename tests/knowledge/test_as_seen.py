"""The text says what a person who opens the file would read, or the file is named with what was left out."""

import gzip
import io
import re
from datetime import date, timedelta
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdfium2
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE

from counterfoil import Error
from counterfoil.knowledge.formats import registry
from tests.knowledge.samples import IMAGE, at, cut, drawn, pdf, seen, written, zipped

W = nsdecls("w", "m")
TERMS = [
    "Pay ~~30~~ 45 CHF for 10^9 cells.",
    "Ask us.",
    "Clause 3 Scope",
    "3.1 Goods.",
    "Aside.",
    "3.2 Work.",
    "Proof 2",
]


def word_terms():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Proof 2"
    paragraph = document.add_paragraph("Pay ")
    paragraph.add_run("30").font.strike = True
    paragraph.add_run("45 CHF for 10")
    paragraph.add_run("9").font.superscript = True
    paragraph.add_run(" cells.")
    (style := document.styles.add_style("Aside", WD_STYLE_TYPE.CHARACTER)).font.hidden = True
    document.add_paragraph("Ask us.").add_run(" We would take 20.", style)
    levels = "".join(
        f"<w:lvl w:ilvl='{level}'><w:start w:val='{start}'/><w:numFmt w:val='decimal'/>"
        f"<w:lvlText w:val='{text}'/></w:lvl>"
        for level, (start, text) in enumerate([(3, "Clause %1"), (1, "%1.%2")])
    )
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f"<w:abstractNum {W} w:abstractNumId='90'>{levels}</w:abstractNum>"))
    numbering.append(parse_xml(f"<w:num {W} w:numId='90'><w:abstractNumId w:val='90'/></w:num>"))
    for text, level in (("Scope", 0), ("Goods.", 1), ("Aside.", None), ("Work.", 1)):
        properties = document.add_paragraph(text)._p.get_or_add_pPr()
        if level is not None:
            properties.append(parse_xml(f"<w:numPr {W}><w:ilvl w:val='{level}'/><w:numId w:val='90'/></w:numPr>"))
    return written(document)


def strict_terms():
    usual = rb"schemas\.openxmlformats\.org/(officeDocument|wordprocessingml|drawingml)/2006/"
    return zipped(word_terms(), lambda name, content: re.sub(usual, rb"purl.oclc.org/ooxml/\1/", content))


def odt_terms():
    names = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"' for each in ("office", "text", "style")
    )
    looks = {
        "S": 'style:text-line-through-style="solid"',
        "U": 'style:text-position="super 58%"',
        "H": 'text:display="none"',
    }
    styles = "".join(
        f'<style:style style:name="{name}" style:family="text"><style:text-properties {look}/></style:style>'
        for name, look in looks.items()
    )
    styles += """<text:list-style style:name="L">
        <text:list-level-style-number text:level="1" style:num-format="1" style:num-prefix="Clause "
        text:start-value="3"/>
        <text:list-level-style-number text:level="2" style:num-format="1" text:display-levels="2"/></text:list-style>"""
    body = """<p>Pay <span style-name="S">30</span>45 CHF for 10<span style-name="U">9</span> cells.</p>
        <p>Ask us.<span style-name="H"> We would take 20.</span></p>
        <list style-name="L"><list-item><p>Scope</p><list><list-item><p>Goods.</p></list-item></list></list-item></list>
        <p>Aside.</p><list style-name="L" text:continue-numbering="true">
        <list-item><list><list-item><p>Work.</p></list-item></list></list-item></list>"""
    body = re.sub(r"(</?| (?=style-name))(?=\w)", r"\1text:", body)
    header = "<style:master-page><style:header><text:p>Proof 2</text:p></style:header></style:master-page>"
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "styles.xml": f"<office:document-styles {names}><office:master-styles>{header}</office:master-styles>"
            "</office:document-styles>",
            "content.xml": f"<office:document-content {names}>"
            f"<office:automatic-styles>{styles}</office:automatic-styles>"
            f"<office:body><office:text>{body}</office:text></office:body></office:document-content>",
        }
    )


def rtf_terms():
    return rb"""{\rtf1\ansi{\fonttbl{\f0 Arial;}}{\header\pard Proof 2\par}
\pard Pay {\strike 30}{\deleted 99}45 CHF for 10\super 9\nosupersub  cells.\par
Ask us.\v  We would take \'32\u48?.\v0\par
Clause 3 Scope\par 3.1 Goods.\par Aside.\par 3.2 Work.\par}"""


PAGE = """<p>Pay <span class="was">30</span><del>99</del>45 CHF for 10<sup>9</sup> cells.</p>
    <p>Ask us.<span class="off"> We would take 20.</span><i style="display: none">Or 15.</i></p><p>Clause 3 Scope</p>
    <p>3.1 Goods.</p><p class="off on">Aside.</p><p class="wide">3.2 Work.</p><footer>Proof 2</footer>"""
SHEET = ".was {text-decoration: line-through} .off.on {display: block} .off {display: none}"
SHEET += "@media print {.wide {display: none}}"


def html_terms():
    return f"<style>{SHEET}</style>{PAGE}"


def epub_terms():
    head = '<html xmlns="http://www.w3.org/1999/xhtml"><head><title/><link href="look.css"/></head><body>'
    first, rest = PAGE.split("\n", 1)
    items = '<item id="b" href="a.xhtml"/><item id="a" href="z%20z.xhtml"/>'
    return zipped(
        {
            "META-INF/container.xml": '<container><rootfile full-path="book/all.opf"/></container>',
            "book/all.opf": f'<package>{items}<spine><itemref idref="a"/><itemref idref="b"/></spine></package>',
            "book/a.xhtml": head + rest,
            "book/z z.xhtml": head + first,
            "book/look.css": SHEET,
        }
    )


def pdf_terms():
    lines = (
        at(50, 700, "Pay 3045 CHF for 10")
        + at(161.5, 705, "9", 8)
        + at(169.5, 700, "cells.")
        + "74 703.5 13.3 0.6 re f "
    )
    lines += (
        at(50, 680, "Ask us.")
        + "q 1 g "
        + at(100, 680, "We would take 20.")
        + "Q q 3 Tr "
        + at(300, 680, "Or 15.")
        + "Q "
    )
    return drawn(lines + "".join(at(50, 660 - 20 * number, line) for number, line in enumerate(TERMS[2:])))


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        ("docx", word_terms),
        ("docx", strict_terms),
        ("odt", odt_terms),
        ("rtf", rtf_terms),
        ("doc", rtf_terms),
        ("html", html_terms),
        ("epub", epub_terms),
        ("pdf", pdf_terms),
    ],
)
def test_struck_raised_hidden_numbered_and_marginal_text_reads_alike_in_every_format(suffix, make):
    lines, warnings = seen(f"terms.{suffix}", make())

    assert lines == TERMS
    assert warnings.startswith(f"terms.{suffix} has hidden content, which was left out: text")


def test_a_word_97_file_is_read_as_it_is_shown():
    """The file was written with python-docx, and saved in this format by LibreOffice."""
    lines, warnings = seen("a.doc", gzip.decompress(Path(__file__).with_name("terms.doc.gz").read_bytes()))

    assert lines[2:7] == [
        "The fee is 75 EUR.",
        "The limit is 10^6 units of H2O.",
        "Our offer stands.",
        "Styled:",
        "Notice is 25 days.",
    ]
    assert {"4.2 Late payment costs 2%.", "Team: South; Credit: 41", "Draft 7 confidential", "Boxed words"} <= set(
        lines
    )
    assert "hidden content" in warnings
    assert "could not be read: a form's check boxes" in warnings


def test_a_word_file_gives_its_formulas_form_values_symbols_and_comments():
    document = docx.Document()
    paragraph = document.add_paragraph("Rate ")
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    paragraph._p.append(parse_xml(f"<m:oMath {W}>{half}</m:oMath>"))
    document.add_comment(paragraph.runs, "Is it?")
    entries = "<w:ddList><w:result w:val='1'/><w:listEntry w:val='Basic'/><w:listEntry w:val='Full'/></w:ddList>"
    for field in ("<w:checkBox><w:default w:val='0'/><w:checked/></w:checkBox>", entries):
        for each in (f"'begin'><w:ffData>{field}</w:ffData>", "'end'>"):
            paragraph = document.add_paragraph() if "begin" in each else paragraph
            paragraph._p.append(parse_xml(f"<w:r {W}><w:fldChar w:fldCharType={each}</w:fldChar></w:r>"))
    document.add_paragraph("5 ").add_run("m").font.name = "Symbol"

    assert seen("a.docx", written(document)) == ([r"Rate $\frac{1}{2}$", "[x]", "Full", "5 μ", "Is it?"], "")


def test_a_page_gives_its_list_numbers_form_values_formulas_and_folded_answers():
    page = """<ol start=4 type=a><li><p>Pay<li value=9>Ship</ol><p>Name <input value=Ada><input type=checkbox checked>
        <input type=password value=x><select><option>Basic<option selected>Full</select>
        <p><math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math> on the 2<sup>nd</sup>,
        log<sub>2</sub>8
        <p><button aria-controls=why>Why?</button><p id=why hidden>Because."""

    lines = ["d. Pay", "i. Ship", "Name Ada [x] Full", "1/(x^2) on the 2nd, log_2 8", "Why?", "Because."]
    assert seen("a.html", page) == (lines, "")


def test_a_deck_gives_its_charts_values_and_keeps_slide_numbers_past_a_hidden_slide():
    deck = pptx.Presentation()
    hidden, shown = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    hidden.shapes.title.text, shown.shapes.title.text = "Layoffs", "Share of 10"
    hidden._element.set("show", "0")
    (power := shown.shapes.title.text_frame.paragraphs[0].add_run()).text = "3"
    power._r.get_or_add_rPr().set("baseline", "30000")
    bars, points = CategoryChartData(number_format="0%"), XyChartData()
    bars.categories = ["May"]
    bars.add_series("Tea", [0.15])
    points.add_series("Load").add_data_point(2, 7)
    shown.shapes.add_chart(XL_CHART_TYPE.BAR_CLUSTERED, 0, 0, 9, 9, bars)
    shown.shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 0, 9, 9, points)

    assert cut("a.pptx", written(deck))[1] == [
        ("slide 2, Share of 10^3", "Share of 10^3\n| Tea\nMay; Tea: 15%\n| Load\n2; Load: 7")
    ]
    assert seen("a.pptx", written(deck))[1] == "a.pptx has hidden content, which was left out: slide 1."


def test_a_cell_is_read_as_its_format_shows_it():
    cases = [
        (0.075, "0.0%", "7.5%"),
        (815, "00000", "00815"),
        (-1234.5, '"£"#,##0.00;("£"#,##0.00)', "(£1,234.50)"),
        (2.675, "0.00", "2.68"),
        (date(2040, 1, 2), "mm-dd-yy", "2040-01-02"),
        (date(2040, 1, 2), "mmm yyyy", "Jan 2040"),
        (timedelta(hours=27.5), "[h]:mm", "27:30"),
        (CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6")), "General", "10^6"),
    ]
    book = openpyxl.Workbook()
    for row, (value, code, _) in enumerate(cases, 1):
        book.active.cell(row, 1, value).number_format = code

    assert seen("a.xlsx", written(book)) == ([shown for *_, shown in cases], "")


def test_a_workbook_names_what_is_hidden_and_a_formula_that_was_never_worked_out():
    book = openpyxl.Workbook()
    for row in (["Part", "Cost", "Price"], ["Pin", 1, 4], ["Old", 2, 5], ["Cog", 3, 6], ["Sum", None, "=C2+C4"]):
        book.active.append(row)
    book.active.row_dimensions[3].hidden = book.active.column_dimensions["B"].hidden = True
    (secret := book.create_sheet("Pay")).append(["Boss"])
    secret.sheet_state = "veryHidden"

    lines, warnings = seen("a.xlsx", written(book))

    assert lines[1:] == ["Part: Pin; Price: 4", "Part: Cog; Price: 6", "Part: Sum"]
    assert "left out: columns of sheet Sheet, rows of sheet Sheet, sheet Pay." in warnings
    assert "could not be read: formulas with no saved value in sheet Sheet." in warnings


def test_a_pdf_form_gives_each_value_beside_its_label():
    fields = [
        "/FT /Tx /T (n) /V (Ada Berg) /Rect [100 695 300 713]",
        "/FT /Btn /T (i) /V /Yes /AS /Yes /AP << /N << /Yes 4 0 R >> >> /Rect [50 668 62 680]",
        "/FT /Ch /Ff 131072 /T (p) /V (f) /Opt [[(b) (Basic)] [(f) (Full)]] /Rect [50 615 200 635]",
        "/FT /Tx /T (t) /TU (Total) /V (12) /Rect [400 100 500 120]",
        "/FT /Tx /T (h) /V (unseen) /F 2 /Rect [400 200 500 220]",
    ]
    listed = " ".join(f"{5 + number} 0 R" for number in range(len(fields)))
    form = drawn(
        at(50, 700, "Name:") + at(70, 670, "Insured") + at(50, 640, "Plan"),
        page=f"/Annots [{listed}]",
        catalog=f"/AcroForm << /Fields [{listed}] >>",
        objects=[f"<< /Type /Annot /Subtype /Widget {field} >>" for field in fields],
    )

    assert seen("a.pdf", form)[0] == ["Name: Ada Berg", "[x] Insured", "Plan Full", "Total: 12"]


@pytest.mark.parametrize(
    ("drawn_text", "read"),
    [("Model-/X200", "Model-X200"), ("reim-/bursed", "reimbursed"), ("re-sign or re-/sign", "re-sign or re-sign")],
)
def test_a_hyphen_at_the_end_of_a_line_stays_if_it_belongs_to_its_word(drawn_text, read):
    assert seen("a.pdf", pdf(drawn_text))[0] == [read]


def test_an_email_gives_its_headers_the_body_that_is_shown_and_its_attachments():
    message = EmailMessage()
    message["Subject"], message["From"] = "Größe", "shop@example.org"
    message.set_content("Now 3045.", cte="base64")
    message.add_alternative("<p>Now <s>30</s>45, früh.", subtype="html", charset="latin-1", cte="quoted-printable")
    message.add_attachment(pdf("Invoice 7"), "application", "pdf", filename="bill.pdf")
    message.add_attachment(b"PK", "application", "zip", filename="more.zip")
    (earlier := EmailMessage()).set_content("As agreed.")
    message.add_attachment(earlier)

    assert cut("a.eml", bytes(message)) == (
        "Größe",
        [
            ("paragraphs 1-3", "Subject: Größe\nFrom: shop@example.org\nNow ~~30~~ 45, früh."),
            ("attachment bill.pdf, page 1", "Invoice 7"),
            ("attachment message.eml, paragraph 1", "As agreed."),
        ],
    )
    assert seen("a.eml", bytes(message))[1] == "a.eml has content that could not be read: attachment more.zip."


def scan():
    page = pypdfium2.PdfDocument(drawn(at(20, 760, "Invoice 4711 is due", 20)))[0]
    return page.render(crop=(0, 600, 350, 0)).to_pil()


def saved_as(kind):
    scan().save(file := io.BytesIO(), kind)
    return file.getvalue()


def scanned_docx():
    (document := docx.Document()).add_picture(io.BytesIO(saved_as("png")))
    return written(document)


@pytest.mark.parametrize(
    ("name", "make"), [("a.png", lambda: saved_as("png")), ("a.pdf", lambda: saved_as("pdf")), ("a.docx", scanned_docx)]
)
def test_a_scan_is_read_with_the_ocr_extra_and_named_without_it(monkeypatch, name, make):
    assert seen(name, make()) == (["Invoice 4711 is due"], "")

    monkeypatch.setattr(registry, "has_ocr", lambda: False)
    with pytest.raises(Error, match=rf"{name}.*counterfoil\[ocr\]"):
        seen(name, make())


def test_without_ocr_a_page_with_no_text_is_named(monkeypatch):
    monkeypatch.setattr(registry, "has_ocr", lambda: False)
    assert seen("a.pdf", pdf("First", IMAGE)) == (["First"], "a.pdf has content that could not be read: page 2.")


@pytest.mark.parametrize(
    ("name", "data"), [("a.txt", b""), ("a.md", b" \n"), ("a.docx", b""), ("a.html", b"<title>App")]
)
def test_a_file_with_no_text_is_named_and_not_added(sqlite_world, name, data):
    sqlite_world.write(name, data)
    result = sqlite_world.knowledge.add(name)
    assert (result.added, [each.code for each in result.skipped]) == (0, ["no_text"])


def test_a_footnote_is_marked_where_it_is_cited_and_kept_apart():
    document = docx.Document()
    document.add_paragraph("It costs 40")._p.append(parse_xml(f"<w:r {W}><w:footnoteReference w:id='7'/></w:r>"))
    note = "<w:footnote w:id='7'><w:p><w:r><w:t>Before tax.</w:t></w:r></w:p></w:footnote>"
    content = f"<w:footnotes {W}>{note}</w:footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, content, document.part.package)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)

    assert cut("a.docx", written(document))[1] == [
        ("paragraph 1", "It costs 40[^1]"),
        ("footnotes", "[^1] Before tax."),
    ]
