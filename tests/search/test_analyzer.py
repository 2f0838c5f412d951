# ruff: noqa: RUF001
import unicodedata

import pytest

from counterfoil.search.analyzer import query_terms
from counterfoil.search.index_reader import Reader
from counterfoil.search.ranking import best, bm25

FOUND_BY = {
    "Employees are running the refunds.": "run refund",
    "Die Urlaubsanträge werden geprüft.": "URLAUBSANTRAG",
    "Envoyez votre résumé avant mardi.": "resume",
    "İstanbul'daki ofisimiz kapandı.": "istanbul",
    "员工每年享有二十天带薪假期。": "假期",
    "他养了一只猫和两条狗": "猫",
    "経費はシステムから申請してください": "システム",
    "휴가를 신청하려면 관리자에게 문의하세요": "휴가",
    "พนักงานมีสิทธิลาพักร้อนสิบวัน": "พักร้อน",
    "Сотрудники получают отпуска ежегодно.": "отпуск",
    "يحصل الموظفون على الإجازات سنويا": "موظف",
    "कर्मचारियों को छुट्टियाँ मिलती हैं": "कर्मचारी",
    "Οι υπάλληλοι δικαιούνται άδειες": "άδεια",
    "העובדים זכאים לחופשה": "חופשה",
    "ＦＵＬＬ width ﬁnance": "finance",
    "a hy\u00adphen\u00adated word": "hyphenated",
    "الطلب رقم ٤٥٦٧": "4567",
    "请安装Kubernetes集群": "kubernetes",
    "Shipped 🚀 today": "🚀",
    "To be or not to be": "to be",
}
TEXTS = list(FOUND_BY)


def search(reader, query):
    return best(bm25(reader.postings(query_terms(query)), reader.lengths, reader.live), 10)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("text", TEXTS)
def test_one_index_finds_each_language_with_no_setting(text, form):
    assert search(Reader.of(TEXTS), unicodedata.normalize(form, FOUND_BY[text]))[0] == TEXTS.index(text)


@pytest.mark.parametrize(
    ("query", "rows"),
    [("C++", [0]), ('"unclosed', [1]), ("a AND", [1]), ("-", []), ("", []), ("\ud800\0", []), ("NEAR(x*", [])],
)
def test_a_query_has_no_syntax(query, rows):
    assert search(Reader.of(["C++ templates", "an unclosed quote and more", ""]), query) == rows


def test_stop_words_do_not_match_when_the_query_has_other_words():
    assert search(Reader.of(["what is the plan", "holiday"]), "What is the holiday?") == [1]


def test_an_index_in_memory_holds_more_rows_than_one_block():
    reader = Reader.of(["needle", *["hay"] * 70_000, "needle"])

    assert search(reader, "needle") == [0, 70_001]
