# ruff: noqa: RUF001
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import decode_text

ENGLISH = "Always confirm the order number before you issue a refund.\n"
LONG = {
    "French": "Vérifiez toujours le numéro de la commande. Dès que le client a reçu sa réponse, l’élève doit être prêt "
    "à clôturer le dossier « réglé » : coût de 5 €.",
    "German": "Prüfen Sie die Bestellnummer, bevor Sie Geld zurückzahlen. Größere Beträge müssen „schriftlich“ "
    "bestätigt werden.",
    "Spanish": "¿Cuál es el número del pedido? La señora pidió la devolución mañana, y aún no está aquí.",
    "Portuguese": "Não faça a devolução sem a confirmação do número. As informações estão disponíveis até amanhã.",
    "Danish": "Kontrollér altid købet, før du sender pengene. Større beløb kræver, at en leder går med på ændringen.",
    "Polish": "Zawsze sprawdź numer zamówienia, zanim zwrócisz pieniądze. Większe kwoty muszą być zatwierdzone przez "
    "przełożonego, a odpowiedź należy wysłać jeszcze dziś.",
    "Czech": "Před vrácením peněz vždy ověřte číslo objednávky. Větší částky musí schválit vedoucí a odpověď můžete "
    "poslat ještě dnes.",
    "Hungarian": "A visszatérítés előtt mindig ellenőrizze a rendelés számát. A nagyobb összegű kérelmeket a vezetőnek "
    "kell jóváhagynia, lehetőleg egyszerű űrlapon.",
    "Turkish": "Para iadesi yapmadan önce sipariş numarasını doğrulayın. Büyük tutarlar için müdür onayı şarttır.",
    "Russian": "Всегда проверяйте номер заказа, прежде чем вернуть деньги. Крупные суммы должен одобрить руководитель.",
    "Greek": "Ελέγχετε πάντα τον αριθμό της παραγγελίας πριν από την επιστροφή των χρημάτων.",
    "Japanese": "返金する前に、必ず注文番号を確認してください。金額が大きい場合は、上司の承認が必要です。",
    "Chinese": "在退款之前，请务必确认订单号码。如果金额较大，需要经过主管的批准才可以处理。",
    "Taiwanese": "在退款之前，請務必確認訂單號碼。如果金額較大，需要經過主管的批准才可以處理。",
    "Korean": "환불하기 전에 반드시 주문 번호를 확인하십시오. 금액이 큰 경우에는 관리자의 승인이 필요합니다.",
}
SAVED_AS = [
    *((language, "cp1252") for language in ("French", "German", "Spanish", "Portuguese", "Danish")),
    *((language, "cp1250") for language in ("Polish", "Czech", "Hungarian")),
    *((language, "iso8859-2") for language in ("Polish", "Czech", "Hungarian")),
    *(("Russian", codec) for codec in ("cp1251", "koi8-r", "iso8859-5")),
    *(("Japanese", codec) for codec in ("cp932", "euc-jp")),
    *[("Turkish", "cp1254"), ("Greek", "cp1253"), ("Chinese", "gbk"), ("Taiwanese", "big5"), ("Korean", "cp949")],
    *((language, codec) for language in ("French", "Russian") for codec in ("utf-16-le", "utf-16-be", "utf-32-le")),
]


def refusal(data):
    with pytest.raises(Invalid) as refused:
        decode_text(data, "notes.md")
    assert "notes.md" in refused.value.message
    return refused.value.code


@pytest.mark.parametrize(("language", "codec"), SAVED_AS)
def test_a_few_sentences_in_an_unmarked_encoding_are_read(language, codec):
    text = f"{LONG[language]}\n"
    assert decode_text(text.replace("\n", "\r\n").encode(codec), "notes.md") == text


@pytest.mark.parametrize("words", ["café", "don’t", "“a” – b…", "£40 or €5", "20°C", "Müller, José", "São Paulo"])
@pytest.mark.parametrize("lines", [1, 5000])
def test_a_western_accent_or_sign_after_english_is_read(words, lines):
    text = ENGLISH * lines + words + "\n"
    assert decode_text(text.encode("cp1252"), "notes.md") == text


@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"))),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    codec=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
)
def test_any_text_with_a_mark_is_read_exactly(lines, ending, codec):
    assert decode_text(("\ufeff" + ending.join(lines)).encode(codec), "notes.md") == "\n".join(lines)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("BMI,age\n22,40\n")
@example("ID3 tags name a song.")
@example("key +AGEAYgBj- ends")
@example("\x1b[1mbold\x1b[0m\f")
@example("# coding: cp037\n")
def test_utf8_is_read_as_it_is(text):
    assert decode_text(text.encode(), "notes.md") == text


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01",
        bytes(range(256)),
        ENGLISH.encode() + b"\0",
        LONG["Japanese"].encode()[:-1],
        "café".encode("utf-16")[:-1],
    ],
    ids=["an image", "every byte", "a null", "cut UTF-8", "cut UTF-16"],
)
def test_what_is_not_text_is_refused(data):
    assert refusal(data) == "unreadable_text"


@given(st.binary())
def test_no_bytes_raise_anything_but_a_clear_error(data):
    with suppress(Invalid):
        assert "\0" not in decode_text(data, "notes.md")


def test_the_detector_is_not_imported_for_ordinary_files():
    program = (
        "import sys; from counterfoil.kernel.text import decode_text;"
        r"decode_text(b'caf\xc3\xa9', ''); print('chardet' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
