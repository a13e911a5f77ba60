"""Recognises a one-time code by its shape: a short token near a word for "code"."""

import re

from dipecs_core.hints.words import LETTER, any_of, terms

_REACH = 80  # characters between a code and its word

# Matched at the end of a word, because Germanic and Finnic languages write compounds as one
# (Bestätigungscode, engångskod, vahvistuskoodi).
_CODE_WORD = re.compile(
    any_of(r"""
        codes? codice c[oó]digo codi codul cod(?<![a-z]cod) kod(?:e|en|u|unuz|as|a|s|em|om|ni)?
        kód(?:ja|od|ot|ját|u)? kood(?:i|isi|in)? kóði(?:nn)? код(?:а|ом|у|ът|ы)?
        κωδικ(?:ός|ος|ό|ο|ού) парол[ьяае] parol[aăei]? passw(?:ord|ort) kennwort wachtwoord
        lösenord passord salasana(?:si)? has[lł]o heslo jelszó contraseña senha clave
        mot\sde\spasse [sş]ifre(?:niz|si|nizi)? pin(?<![a-z]pin) tan(?<![a-z]tan) token
        m[aã]\s(?:x[aá]c|k[ií]ch)\s\w{3,5} رمز كود کد الرمز
    """)
    + f"(?![{LETTER}])|"
    + any_of(
        "代码 代碼 密码 密碼 口令 随机码 短信码 授权码 激活码 コード パスワード 暗証番号 確認番号 認証 코드 인증 비밀번호 확인번호"
    )
)
# These name no code, but say that a number beside them is one.
_PURPOSE = re.compile(
    r"verif(?:y|ic|iz|ie)|vérifi|authenti[cfs]|2fa\b|two-(?:factor|step)|подтвержд|підтвердж|doğrula"
    r"|to (?:log|sign)[ -]?(?:in|on)|(?:confirm|activate) your (?:account|phone|number|identity)"
)
_OTHER_KIND_BEFORE = re.compile(
    f"(?:(?<![{LETTER}])"
    + any_of(r"""
        promo promotion(?:al)? coupon discount voucher offer referral invite gift zip post postal
        area country dial(?:ing)? error exit status return response fault source qr bar dress morse
        colou?r tracking product item sort swift ifsc tax vs studio claude byte x
        legacy sample python java rust html fehler gutschein rabatt? aktions quell kortings fout
        fel feil fejl kampanj virhe alennus posti indirim hata posta промо штрих почтовый wi-?fi
    """)
    + r"|(?<![a-z])(?:uni|en|de|op)(?=$)(?<! )|exited with|failed with|"
    + any_of(
        "错误 錯誤 源 优惠 優惠 股票 状态 狀態 邮政 郵政 エラー クーポン ソース 招待 プロモ バー レ 오류 에러 할인 쿠폰 소스 바"
    )
    + r")[ _-]?$"
)
_OTHER_KIND_AFTER = re.compile(
    r"[ -](?:(?:de |di |d')?"
    + any_of(r"""
        promo postal postale réduction erreur descuento desconto error erro errore sconto source
        fuente rabatowy pocztowy błędu ошибки помилки скидки знижки reviews?\b editor coverage freeze
        snippet quality scanning changes?\b owners?\b of\sconduct
    """)
    + ")"
)
_OTHER_SUBJECT = re.compile(
    r"\b(?:commit|push|merg|compil|refactor|bug|repo|pull request|branch|build|wr[io]te|writing)"
    r"|% off|checkout|discount|coupon|\bsale\b"
)
_DIGITS = re.compile(
    r"(?<![\d$€£¥₹#+/])(?<!\d[.,:-])(?:\d{4,8}|\d{3,4}[ -]\d{3,4}|\d\d[ -]\d\d[ -]\d\d)"
    r"(?![\d%年元円원]|[.,:/-]\d)"
)
# With letters in it, a code must follow its word directly: "code is RKJ-YP6".
_MIXED = re.compile(
    r"(?:[^:\n]{0,24}:| is| lautet| est| es|[为為是は]) ?(?=[a-z-]{0,9}\d)[a-z\d-]{5,10}(?![a-z\d])"
)
_BARE = re.compile(r"\s*(?:[a-z]-)?(?:\d{4,8}|\d{3}[ -]\d{3})\s*")
_FOR_SIGNING_IN = re.compile(
    r"(?:security|log[ -]?in|sign[ -]?in|confirmation|access|auth[a-z]{0,10}|2fa|guard) code"
)

CUES = terms("code codes")


def is_bare_code(folded: str) -> bool:
    """Whether the text is a code and nothing else."""
    return _BARE.fullmatch(folded) is not None


def has_code(folded: str) -> bool:
    """Whether the text holds a one-time code, or speaks of a code of no other kind."""
    has_digits = _DIGITS.search(folded) is not None
    if not has_digits and not any(
        stem in folded for stem in ("cod", "kod", "cód", "код", "コード")
    ):
        return False
    other_kind = False
    for word in _CODE_WORD.finditer(folded):
        start, end = word.span()
        if _OTHER_KIND_BEFORE.search(folded[max(0, start - 16) : start]) or _OTHER_KIND_AFTER.match(
            folded, end
        ):
            other_kind = True
        elif has_digits and _digits_near(folded, start, end):
            return True
        elif _stands_for_a_code(folded, word):
            return True
    if other_kind or not has_digits:
        return False
    return any(_digits_near(folded, *word.span()) for word in _PURPOSE.finditer(folded))


def _digits_near(folded: str, start: int, end: int) -> bool:
    return _DIGITS.search(folded, max(0, start - _REACH), end + _REACH) is not None


def _stands_for_a_code(folded: str, word: re.Match[str]) -> bool:
    start, end = word.span()
    around = folded[max(0, start - _REACH) : end + _REACH]
    if _FOR_SIGNING_IN.search(around):
        return True
    if _OTHER_SUBJECT.search(around):
        return False
    whole_word = not "a" <= folded[start - 1 : start] <= "z"
    return (whole_word and word[0] in CUES) or _MIXED.match(folded, end) is not None
