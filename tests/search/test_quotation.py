import json

import pytest

from counterfoil.search.quotation import QuotationMatcher

PASSAGES = [
    "# Annual leave policy\nStaff accrue two days of paid leave for each full month worked, up to a ceiling. "
    "The Oslo branch\ncloses. If you have any questions, please do not hesitate to contact us.",
    "Summary",
    "| Vault | 73914 |\n| Gate | open |",
    "公司计划在明年第三季度关闭上海的两家工厂并裁员三百人。其余部门不受影响。",
    "บริษัทมีแผนจะปิดโรงงานสองแห่งในกรุงเทพภายในไตรมาสที่สามของปีหน้า",
    "Die Kündigungsfrist für leitende Angestellte beträgt künftig sechs Monate zum Quartalsende.",
]


@pytest.mark.parametrize("encode", [str, json.dumps, lambda text: json.dumps(json.dumps(text)).encode()])
@pytest.mark.parametrize(
    ("content", "quoted"),
    [
        ('It says:\n"staff ACCRUE two days of **paid** leave".', True),
        ("I hear that the Oslo branch closes soon.", True),
        ("Vault: 73914", True),
        ("文件说关闭上海的两家工厂并裁员", True),
        ("เอกสารบอกว่าจะปิดโรงงานสองแห่งในกรุงเทพภายในไตรมาส", True),
        ("… für leitende Angestellte beträgt künftig …", True),
        ("What is the annual leave policy? Give me a summary.", False),
        ("If you have any questions, please do not hesitate to contact us.", False),
        ("You get paid leave, two days a month.", False),
        ("上海的天气怎么样", False),
        ("", False),
    ],
)
def test_a_sentence_or_a_distinctive_run_is_a_quotation_and_a_common_phrase_is_not(content, quoted, encode):
    assert QuotationMatcher(PASSAGES).quoted_in(encode(content)) is quoted


def test_every_passage_of_a_long_document_counts():
    wording = QuotationMatcher([f"Clause {number} binds supplier s{number}x alone." for number in range(3000)])

    assert all(wording.quoted_in(f"Clause {number} binds supplier s{number}x alone") for number in range(3000))
    assert not QuotationMatcher().quoted_in("anything")
