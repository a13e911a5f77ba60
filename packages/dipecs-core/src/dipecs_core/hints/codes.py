"""Recognises a one-time code by its shape: a short token near a word for "code"."""

import re

from dipecs_core.hints.words import LETTER, any_of, terms

KEYWORDS = terms("code codes код kod código codice")
"""A text with one of these is searched even if it has no run of digits."""

_DISTANCE = 80  # characters between a code and its word
_YEAR_DISTANCE = 12  # a number that could be a year must be closer

# Matched at the end of a word, because Germanic and Finnic languages write compounds as one
# (Bestätigungscode, engångskod, vahvistuskoodi).
_CODE_WORD = re.compile(
    any_of(r"""
    cod(?:es?|ice|igo|i|ul)? código kod(?:e|en|u|unuz|un|as|a|s|em|om|ni)? kód(?:ja|od|ot|ját|u|em)?
    kood(?:i|isi|in|illa)? kóði(?:nn)? код(?:а|ом|у|ът|ы|от)? κωδικ(?:ός|ος|ό|ο|ού|ου)
    парол[ьяае] parol[aăei]? passw(?:ord|ort) kennwort wachtwoord lösenord passord salasana(?:si)?
    has[lł]o heslo geslo lozinka jelsz[oó] contraseña senha clave mot\sde\spasse
    şifre(?:niz|si|nizi)? sifre(?:niz|si|nizi)? pin(?<![a-z]pin) tan(?<![a-z]tan) token
    m[aã]\s(?:x[aá]c|k[ií]ch)\s\w{3,5} رمز كود کد
    代码 代碼 密码 密碼 口令 随机码 短信码 授权码 授權碼 激活码 啟用碼 取件码
    コード パスワード 暗証番号 確認番号 認証 코드 인증 비밀번호 확인번호 보안번호
""")
    + f"(?!(?<=[{LETTER}])[{LETTER}])"
)

# Phrases without the word "code" that mark a nearby number as one.
_PURPOSE = re.compile(
    r"verif(?:y|ic|iz|ie)|vérifi|authenti|2fa\b|two-(?:factor|step)|подтвержд|підтвердж|doğrula"
    r"|to (?:log|sign)[ -]?(?:in|on)|confirm your (?:account|phone|number|identity|e-?mail)"
    r"|your [a-z ]{0,24}confirmation (?!n)[a-z]{1,8} is"
)
_FOR_SIGNING_IN = re.compile(
    r"(?:security|log[ -]?in|sign[ -]?in|confirmation|access|auth[a-z]{0,10}|2fa|guard|time) code"
)

_OTHER_KINDS = terms("""
    promo promotion promotional coupon discount voucher offer referral invite gift zip post postal
    area country dial dialing error exit status return response fault source qr bar dress morse
    color colour tracking product item sort swift ifsc tax vs studio byte legacy sample python
    java rust html wifi fi fehler gutschein rabat rabatt aktions quell kortings fout fel feil fejl
    kampanj virhe alennus posti indirim hata posta slevový промо штрих
""")
_OTHER_KINDS_JOINED = terms("uni en de op x")  # "Unicode", but not "your X code"
_OTHER_KINDS_UNSPACED = tuple(
    terms("""
        错误 錯誤 源 优惠 優惠 股票 基金 状态 狀態 邮政 郵政 エラー クーポン ソース 招待 プロモ
        バー レ 오류 에러 할인 쿠폰 소스 바
""")
)
_LAST_WORD = re.compile(f"(?:.*[^{LETTER}])?([{LETTER}]+)([ _-]?)", re.DOTALL)
_OTHER_KIND_AFTER = re.compile(
    r"[ -](?:de |di |d['’])?"
    + any_of(r"""
        promo postal réduction erreur descuento desconto erro(?:re?)?\b sconto source fuente
        rabatowy pocztowy błędu ошибки помилки скидки знижки reviews?\b editor coverage freeze
        snippet quality scanning changes?\b owners?\b of\sconduct [a-z]{4,12}\d\d\b
    """)
)
_FAILURE = re.compile(r"error|exited|failed with|crash")
_SALE = re.compile(r"\d ?% off|\d off\b|discount|coupon|free (?:shipping|delivery)")
_OTHER_SUBJECT = re.compile(
    r"\b(?:commit|push|merg|compil|refactor|bug|repo\b|pull request|branch|build|wr[io]te|writing"
    r"|review|debug|deploy|lines of|tests?\b|function|checkout|sale\b|use code [a-z])"
)

# Not a piece of an amount, a date, a time, a telephone number or a path.
_DIGITS = re.compile(
    r"\d(?<![\d$€£¥₹#+/]\d)(?<!\d[.,:-]\d)(?:\d{3,7}|\d{2,3}[ -]\d{3,4}|\d[ -]\d\d[ -]\d\d)"
    r"(?![\d%年元円원]|[.:/-]\d|,\d{2,3}\b)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")
# With letters in it, a code must follow its word directly: "kod: RKJ-YP6".
_WITH_LETTERS = re.compile(
    r"(?:[^:\n]{0,24}:| is| lautet| est| es|[为為是は]) ?"
    r"(?=[a-z-]{0,9}\d)[a-z\d-]{5,10}(?![a-z\d])"
)
_BARE = re.compile(r"\s*+(?:(?!19|20)\d{4}|\d{3}[ -]?\d{3})\s*+")


def is_bare_code(folded: str) -> bool:
    """Whether the text is four or six digits and nothing else."""
    return _BARE.fullmatch(folded) is not None


def has_code(folded: str, found: frozenset[str]) -> bool:
    """Whether the text holds a one-time code, or speaks of a code of no other kind."""
    has_digits = _DIGITS.search(folded) is not None
    if not has_digits and found.isdisjoint(KEYWORDS):
        return False
    other_kind = False
    for word in _CODE_WORD.finditer(folded):
        start, end = word.span()
        if _is_another_kind(folded, start, end):
            other_kind = True
        elif (
            (has_digits and _digits_near(folded, start, end))
            or _WITH_LETTERS.match(folded, end)
            or _is_unqualified(folded, start, end)
        ):
            return True
    if other_kind or not has_digits:
        return False
    return any(_digits_near(folded, *word.span()) for word in _PURPOSE.finditer(folded))


def _is_another_kind(folded: str, start: int, end: int) -> bool:
    if _FOR_SIGNING_IN.search(folded, max(0, start - 16), end):
        return False
    before = folded[max(0, start - 14) : start]
    if (last := _LAST_WORD.fullmatch(before)) and (
        last[1] in _OTHER_KINDS or (last[1] in _OTHER_KINDS_JOINED and not last[2])
    ):
        return True
    return bool(
        before.rstrip().endswith(_OTHER_KINDS_UNSPACED)
        or _OTHER_KIND_AFTER.match(folded, end)
        or _FAILURE.search(folded, max(0, start - 30), start)
        or _SALE.search(folded, max(0, start - 40), end + 40)
    )


def _digits_near(folded: str, start: int, end: int) -> bool:
    return any(
        not _YEAR.fullmatch(digits[0])
        or start - _YEAR_DISTANCE <= digits.end() <= end + _YEAR_DISTANCE + 4
        for digits in _DIGITS.finditer(folded, max(0, start - _DISTANCE), end + _DISTANCE)
    )


def _is_unqualified(folded: str, start: int, end: int) -> bool:
    """Whether this is a bare English "code". It counts, as the hint keeps data from an LLM."""
    if folded[start:end] not in ("code", "codes") or "a" <= folded[start - 1 : start] <= "z":
        return False
    return bool(
        _FOR_SIGNING_IN.search(folded, max(0, start - 16), end)
        or not _OTHER_SUBJECT.search(folded, max(0, start - _DISTANCE), end + _DISTANCE)
    )
