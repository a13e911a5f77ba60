"""The samples here are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_core.hints import SCAN_LIMIT, semantic_hints, text_hint
from dipecs_spec.vocabulary import ScriptHint, SemanticHint, TextHint

FILE, IMAGE, AUDIO, LINK, MENTION, CALENDAR, MONEY, CODE = SemanticHint


def lines(block):
    return [line.strip() for line in block.strip().splitlines()]


KEYWORDS = {
    FILE: "attachment doc docx file pdf ppt pptx rar xls xlsx zip 文件 附件 檔案",
    IMAGE: "gif image jpeg jpg photo png screenshot webp 图片 照片 截图 相册 圖片 截圖 相簿",
    AUDIO: "aac audio mp3 voice wav 语音 录音 通话 語音 錄音 通話",
    LINK: "http link url www. 链接 連結",
    MENTION: "@dev 提到了你 提及了您",
    CALENDAR: "calendar invitation meeting schedule 会议 日历 日程 邀请 會議 行事曆 邀請",
    MONEY: "balance payment transaction 支付 付款 转账 红包 余额 轉帳 紅包 餘額",
    CODE: "captcha code otp verification 验证 驗證",
}


@pytest.mark.parametrize("hint", SemanticHint)
@pytest.mark.parametrize(
    "frame",
    ["{}", "Here is the {} you asked for", "New {} received", "Your {} is ready", "请看{}吧"],
)
def test_a_keyword_gives_its_hint_and_no_other(hint, frame):
    for keyword in KEYWORDS[hint].split():
        text = frame.format(keyword)
        assert semantic_hints("", text) == (hint,), text
        assert semantic_hints(text.upper(), "") == (hint,), text


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("Q3_report.pdf", FILE),
        ("backup.tar.gz is ready", FILE),
        ("notes.txt", FILE),
        ("2 attachments", FILE),
        ("ＰＤＦを送りました", FILE),
        ("IMG_0042.JPG", IMAGE),
        ("3 new photos", IMAGE),
        ("take2.m4a", AUDIO),
        ("Your voice message was played", AUDIO),
        ("https://example.org/a", LINK),
        ("Someone mentioned you in #general", MENTION),
        ("You've been tagged in a post", MENTION),
        ("[有人@我] 快来", MENTION),
        ("@小组 看一下", MENTION),
        ("10 am meeting moved", CALENDAR),
        ("邀请你参加周五的评审", CALENDAR),
    ],
)
def test_file_names_plurals_and_phrases_count(text, hint):
    assert semantic_hints("", text) == (hint,)


@pytest.mark.parametrize(
    "text",
    lines("""
        library profile hotpot gift doctor hourly Isaac
        Write to photo.file@example.org
        联系小组@example.org
        see you @ 5 or @6pm
        Nice meeting you
        Commit 3aac41f is on main
        Tips for work-life balance
        Battery fully charged, 100%
        Try 3 times, then update to PHP 8
        Downloaded 12.50 MB to the SD card
        他的普通话很好
        吃了3块蛋糕
        Use promo code 482913 today
        Use code SAVE20 at the till
        Enter code 5512 for 20% off
        My zip code is 94107
        Error code 4013
        Process exited with code 1
        Installation failed with error: code 1603
        The source code has 12000 lines
        Code review requested on 48213
        Visual Studio Code 1.96 is out
        I pushed the code
        Barcode 40123455 scanned
        Your password was changed on 3 March 2026
        Fehlercode 5003
        Ihr Gutscheincode: 558201
        Code postal 75011
        Código de descuento 448812
        Kod pocztowy 00950
        Промокод 774411
        Код ошибки 5003
        错误代码 5003
        エラーコード 5003
        오류 코드 5003
        Your account was accessed at 10.30
        Use code WELCOME today
        Order 771204 has shipped
    """),
)
def test_a_lookalike_gives_no_hint(text):
    assert semantic_hints("", text) == ()


@pytest.mark.parametrize(
    "text",
    lines("""
        482913 is your sign-in code
        Use 482 913 to verify your account
        Your X code is 482913
        Your Guard code is F4K9T
        Your code is 2024
        Enter 482913 to log in
        482913
        Ihr Bestätigungscode lautet 482913
        Ihre TAN lautet 482913
        Votre code de vérification est 482913.
        Tu código es 482-913
        O seu código de acesso é 482913
        Il tuo codice è 482913
        Je verificatiecode is 482913
        Din engångskod är 482913
        Din bekræftelseskode er 482913
        Engangskoden din er 4829
        Vahvistuskoodisi on 482913
        Twój kod weryfikacyjny: 482913
        Twoje hasło jednorazowe to 482913
        Váš ověřovací kód je 482913
        Az ellenőrző kódja: 482913
        Codul dvs. de verificare este 482913
        DOĞRULAMA KODUNUZ: 482913
        Tek kullanımlık ŞİFRENİZ 482913
        Ο κωδικός επαλήθευσης είναι 482913
        Ο ΚΩΔΙΚΟΣ ΣΑΣ: 482913
        Код подтверждения: 4829. Никому не сообщайте
        Ваш код: 48-29-13
        Ваш одноразовий пароль 482913
        Vash kod: 4829
        Kod: RK7-YP6
        認証コード：４８２９１３
        ｺｰﾄﾞは４８２９１３です
        確認番号は482913です
        [Web발신] 인증번호 [482913]를 입력하세요
        보안 코드는 482913입니다
        您的代码为482913，5分钟内有效
        您的驗證碼為４８２９１３
        رمز التحقق ٤٨٢٩١٣
    """),
)
def test_a_one_time_code_is_recognised(text):
    assert semantic_hints("", text) == (CODE,)


@pytest.mark.parametrize(
    "text",
    lines("""
        Rs.450 sent to the grocer
        You spent £4.20 at the bakery
        12,90 € bei der Bäckerei
        AED35.40 at the kiosk
        Ksh1,200.00 sent to the shop
        R250.00 reserved for purchase
        TRY 1.250,00 harcama
        Acct 0421 DR 650.00
        Card **4417 was used abroad
        A/c XX4417 Dr 500
        You received 500. Bal 1200
        Your card was declined
        Paid 300 from your wallet
        Покупка 1 120 ₽
        Списание 500р
        بـSAR 140
        کارت 4417 مانده 1,400,000
        您尾号4417的卡支出58.00
        消費NT$1,200
        已收你30块钱
        ご利用 3,980円
        승인 12,000원
    """),
)
def test_money_is_recognised_by_its_shape(text):
    assert semantic_hints("", text) == (MONEY,)


def test_a_phrase_may_span_the_title_and_the_text():
    assert semantic_hints("Din kod", "48291") == (CODE,)


def test_hints_come_once_each_in_the_order_of_the_enum():
    text = "otp payment meeting @dev link audio photo file otp file"
    assert semantic_hints(text, text) == tuple(SemanticHint)


def test_only_a_prefix_of_each_field_is_read():
    assert semantic_hints("", " " * (SCAN_LIMIT - 3) + "pdf") == (FILE,)
    assert semantic_hints("", " " * SCAN_LIMIT + "pdf") == ()
    assert semantic_hints("\ufdfa" * 2**20, "pdf") == (FILE,)


PIECES = st.sampled_from(
    ["code", "rs", "@", "4829", "1.00", " ", "\ud800", "\0", "İ", "元", "邀请"]
)
TEXTS = st.lists(PIECES | st.characters(exclude_categories=())).map("".join)


@given(TEXTS, TEXTS)
def test_any_text_is_accepted(title, text):
    hints = semantic_hints(title, text)
    assert list(hints) == [hint for hint in SemanticHint if hint in hints]
    assert text_hint(text).length_chars == len(text)


def test_a_lone_surrogate_hides_nothing():
    assert semantic_hints("\udc80", "\ud800pdf\udfff") == (FILE,)


@pytest.mark.parametrize(
    ("text", "script", "is_emoji_only"),
    [
        ("", ScriptHint.UNKNOWN, False),
        ("42", ScriptHint.UNKNOWN, False),
        ("hello", ScriptHint.LATIN, False),
        ("déjà 👍", ScriptHint.LATIN, False),
        ("早上好", ScriptHint.HANZI, False),
        ("утро", ScriptHint.CYRILLIC, False),
        ("صباح", ScriptHint.ARABIC, False),
        ("ok 好", ScriptHint.MIXED, False),
        ("おはよう", ScriptHint.UNKNOWN, False),
        ("👩\u200d🚀", ScriptHint.UNKNOWN, True),
        ("👍 👍", ScriptHint.UNKNOWN, False),
    ],
)
def test_a_text_hint_gives_length_script_and_emoji(text, script, is_emoji_only):
    assert text_hint(text) == TextHint(len(text), script, is_emoji_only)
