"""Recognises money by its shape: an amount with a currency, or near a word of banking."""

import re

from dipecs_core.hints.words import LETTER, terms

_DISTANCE = 40  # characters between an amount and a word of banking

_CURRENCY_WORDS = terms("""
    usd eur gbp inr rs cny rmb jpy krw hkd twd ntd sgd aud cad nzd chf sek nok dkk isk pln czk huf
    bgn rsd uah rub rur byn kzt uzs azn aed sar qar kwd bhd omr jod egp ils iqd kes ksh kshs tzs
    tsh ugx rwf ngn ghs ghc zar etb xof xaf fcfa cfa zmw mwk mzn pkr bdt tk lkr npr thb vnd idr rp
    myr rm brl mxn ars clp btc usdt dollar dollars euro euros rupee rupees yuan yen birr baht naira
    dirham dirhams dhs riyal riyals pesos reais kr zł zl kč tl руб рублей рубля р грн тг лв
    ريال ریال درهم جنيه دينار تومان
""")
_CURRENCY_SIGNS = "$€£¥₹₽₩₺₴₦₱₫฿₪₸₵৳"
# Codes that are also words need more than a number beside them: "try 3 times", "PHP 8".
_WORDLIKE_CURRENCIES = terms("try php cop pen mad ron gel amd sr qr kd ft lei")
_BANKING = terms("""
    account acct acc card bank bal balance avl avbl debit credit spent paid purchase withdrawn
    withdrawal withdraw deposit deposited transfer transferred atm pos amt amount wallet emi loan
    cheque salary charged bill due cashback visa mastercard amex paypal venmo zelle
    konto kontostand karte überweisung zahlung lastschrift compte carte solde virement paiement
    cuenta tarjeta saldo compra pago transferencia cartão conta pagamento pix carta bonifico
    rekening betaling karta przelew hesap bakiye kart
    баланс карта карты карте счет счёт счета покупка оплата перевод зачисление списание остаток
    доступно рахунок картка залишок رصيد الرصيد مبلغ بطاقة حساب شراء حوالة
    بانک کارت مانده موجودی برداشت واریز
    尾号 尾號 尾数 末四碼 账户 賬戶 帳戶 银行 銀行
    消费 消費 支出 收入 存入 转入 轉入 转出 轉出 金额 金額
    口座 カード 카드 승인
""")

_AMOUNT_MARKS = _CURRENCY_WORDS | terms("bal amt saldo kontostand баланс")

KEYWORDS = _CURRENCY_WORDS | _WORDLIKE_CURRENCIES | _BANKING

# Each pattern begins with a character class, which lets `re` skip ahead to it.
_SIGNED = re.compile(
    rf"[{_CURRENCY_SIGNS}币幣元円원圓块塊](?:"
    rf"(?<=[{_CURRENCY_SIGNS}币幣]) ?[-+]?\.?\d"
    r"|(?:(?<=\d.)|(?<=\d .)|(?<=\d[万萬千만].))(?:(?<![块塊])(?![a-z旦素件])|[钱錢]))"
)
# Two decimals or grouped thousands, and no date, time, version or size.
_PRECISE = re.compile(
    r"\d(?<![\d.,:/]\d)(?<!\bat \d)\d{0,11}"
    r"(?:(?:,\d{2,3}|\.\d{3}){0,4}[.,]\d\d|(?:,\d{2,3}){0,3},\d{3})"
    r"(?!\d|[.,:/]\d| ?(?:[ap]m\b|[kmg]i?b\b|%))"
)
_MASKED = re.compile(r"(?:[x*•]{2}|\*|ending(?: in| with)? |尾[号號数]为?)\d{3}")
_AMOUNT_AFTER = re.compile(r"[.:]? {0,2}[-+]?\.?\d")
_AMOUNT_BEFORE = re.compile(r"\d ?$")
_LETTER = re.compile(f"[{LETTER}]")


def has_money(folded: str, found: frozenset[str]) -> bool:
    """Whether the text holds an amount of money. `found` is the known terms in it."""
    if _SIGNED.search(folded):
        return True
    if found.isdisjoint(KEYWORDS) and "a/c" not in folded:
        return False
    if any(_beside_a_number(folded, word) for word in found & _AMOUNT_MARKS):
        return True
    banking = found & _BANKING
    if "a/c" in folded:
        banking |= {"a/c"}
    if banking and _MASKED.search(folded):
        return True
    for amount in _PRECISE.finditer(folded):
        start, end = amount.span()
        around = folded[max(0, start - _DISTANCE) : end + _DISTANCE]
        touching = folded[max(0, start - 5) : end + 5]
        if any(word in around for word in banking) or any(
            _beside_a_number(touching, word) for word in found & _WORDLIKE_CURRENCIES
        ):
            return True
    return len(banking) > 1 and any(
        _beside_a_number(folded, word) for word in banking | (found & _WORDLIKE_CURRENCIES)
    )


def _beside_a_number(folded: str, word: str) -> bool:
    start = folded.find(word)
    while start >= 0:
        end = start + len(word)
        whole = not (_LETTER.match(folded, end) or (start and _LETTER.match(folded, start - 1)))
        if whole and (
            _AMOUNT_AFTER.match(folded, end)
            or _AMOUNT_BEFORE.search(folded, max(0, start - 2), start)
        ):
            return True
        start = folded.find(word, end)
    return False
