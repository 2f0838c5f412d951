"""Every format's tables go through one grid."""

import docx
import openpyxl
import pptx
import pytest
from openpyxl.styles import Font

from tests.knowledge.samples import at, cut, drawn, seen, written

ROWS = [
    ["Site", "2040", "", "2041", ""],
    ["", "Sold", "Lost", "Sold", "Lost"],
    ["Lund", "10", "", "30", "22"],
    ["", "", "8", "31", "23"],
]
MERGED = [(0, 0, 1, 0), (0, 1, 0, 2), (0, 3, 0, 4), (2, 0, 3, 0)]


def filled(table):
    for row, texts in enumerate(ROWS):
        for column, text in enumerate(texts):
            table.cell(row, column).text = text
    for top, left, bottom, right in MERGED:
        table.cell(top, left).merge(table.cell(bottom, right))


def as_docx():
    filled((document := docx.Document()).add_table(4, 5))
    return written(document)


def as_pptx():
    deck = pptx.Presentation()
    filled(deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_table(4, 5, 0, 0, 900, 900).table)
    return written(deck)


def as_xlsx(rows=ROWS, merged=MERGED):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([int(text) if text.isdecimal() else text or None for text in row])
    for top, left, bottom, right in merged:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    return written(book)


def as_html():
    return """<table><tr><th rowspan=2>Site<th colspan=2>2040<th colspan=2>2041<tr><th>Sold<th>Lost<th>Sold<th>Lost
        <tr><td rowspan=0>Lund<td>10<td><td>30<td>22<tr><td><td>8<td>31<td>23</table>"""


def as_pdf():
    """No rules. The names of groups, and the merged cells, are centred."""
    cells = [(50, 690, "Site"), (188, 700, "2040"), (388, 700, "2041")]
    cells += [(140 + 100 * column, 680, text) for column, text in enumerate(ROWS[1][1:])]
    cells += [(50, 650, "Lund"), (150, 660, "10"), (350, 660, "30"), (450, 660, "22")]
    return drawn("".join(at(*cell) for cell in [*cells, (257, 640, "8"), (350, 640, "31"), (450, 640, "23")]))


@pytest.mark.parametrize("make", [as_docx, as_pptx, as_xlsx, as_html, as_pdf])
def test_spans_empty_cells_and_a_header_of_two_rows_read_alike_in_every_format(make):
    assert seen(make.__name__.replace("_", "."), make())[0] == [
        "Site | 2040 Sold | 2040 Lost | 2041 Sold | 2041 Lost",
        "Site: Lund; 2040 Sold: 10; 2041 Sold: 30; 2041 Lost: 22",
        "Site: Lund; 2040 Lost: 8; 2041 Sold: 31; 2041 Lost: 23",
    ]


def test_a_pdf_keeps_values_under_their_columns_though_names_are_set_left_and_numbers_right():
    cells = [(50, 730, "Accounts"), (50, 700, "Item"), (200, 700, "Debit"), (350, 700, "Credit")]
    cells += [
        (50, 680, "Rent of the"),
        (50, 667, "north hall"),
        (300, 680, "40"),
        (50, 647, "Refund"),
        (450, 647, "41"),
    ]
    cells += [(50, 610, "These figures are final, and have been checked by the auditors of the whole group.")]

    assert seen("a.pdf", drawn("".join(at(*cell) for cell in cells)))[0][:4] == [
        "Accounts",
        "Item | Debit | Credit",
        "Item: Rent of the north hall; Debit: 40",
        "Item: Refund; Credit: 41",
    ]


@pytest.mark.parametrize(
    ("table", "last"),
    [
        ("Pin,Zinc,Bern\nCog,,Graz", "Cog |  | Graz"),
        ("Pin,Zinc,4\nCog,Tin,5", "Cog | Tin | 5"),
        ("Pin,2040-01-02\nCog,2041-03-04", "Cog | 2041-03-04"),
        ("Owner,Ada\nAge,40\nTown,Bern", "Town | Bern"),
        ("Question,Answer\nWhy,Because", "Question: Why; Answer: Because"),
        ("Part,2040,2041\nCog,n/a,$5", "Part: Cog; 2040: n/a; 2041: $5"),
        ("Stock list\n\nPart,Count\nPin,4\n\nCog,5", "Part: Cog; Count: 5"),
        ("Part,Count\nPin,4\n\nDepot,Rent\nBern,900", "Depot: Bern; Rent: 900"),
        ("Part,Count\nPin,4\n\nBern,North\nGraz,South", "Graz | South"),
        ("Part,Count,,Depot,Rent\nPin,4,,Bern,900", "Depot: Bern; Rent: 900"),
        (
            ",2040,,2041,\nSite,In,Out,In,Out\nLund,,,,2\nGraz,1,2,3,4",
            "Site: Graz; 2040 In: 1; 2040 Out: 2; 2041 In: 3; 2041 Out: 4",
        ),
    ],
)
def test_a_row_names_columns_only_where_there_is_evidence_that_it_is_their_header(table, last):
    assert seen("a.csv", table)[0][-1] == last


def test_a_bold_first_row_is_a_header_and_a_far_cell_costs_no_row_of_empty_ones():
    book = openpyxl.Workbook()
    for row in (["Part", "Metal"], ["Pin", "Zinc"]):
        book.active.append(row)
    book.active["A1"].font = book.active["B1"].font = Font(bold=True)
    far = book.create_sheet()
    far["A1"], far["XFD1"] = "near", "far"

    assert seen("a.xlsx", written(book))[0] == ["Part | Metal", "Part: Pin; Metal: Zinc", "near | (16,382 empty) | far"]


def test_a_markdown_table_keeps_its_line_numbers_however_long_it_is_and_code_is_left_alone():
    rows = "".join(f"| cog{line} | | {line} |\n" for line in range(6, 400))
    passages = cut("a.md", f"```\n|a|b|\n```\n| Part | In | Out |\n|---|---|---|\n{rows}\n# End\nDone.")[1]

    assert passages[0][1].startswith("```\n|a|b|\n```\n| Part | In | Out |\n|---|---|---|\nPart: cog6; Out: 6\n")
    assert passages[-2][0].endswith("-399")
    assert passages[-2][1].endswith("Part: cog399; Out: 399")
    assert passages[-1] == ("End, lines 401-402", "# End\nDone.")


def test_a_table_that_only_lays_out_a_page_keeps_its_headings():
    page = "<table><tr><td>Menu<td><h1>Leave</h1><table><tr><th>Grade<th>Days<tr><td>A<td>25</table></table>"
    assert cut("a.html", page)[1][1] == ("Leave, paragraphs 2-4", "Leave\nGrade | Days\nGrade: A; Days: 25")
