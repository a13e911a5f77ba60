"""The terms that give each hint, and the phrases that decide for terms with several senses."""

import re

from dipecs_core.hints.words import any_of, terms
from dipecs_spec.vocabulary import SemanticHint

# Any one of these terms gives the hint.
PLAIN = {
    SemanticHint.FILE_MENTION: terms("""
        attachment attachments doc docs docx document documents file files pdf pdfs ppt ppts pptx
        rar rars xls xlsx csv odt ods odp epub spreadsheet spreadsheets
        文件 附件 文档 文檔 檔案 压缩包 壓縮包 壓縮檔 附檔
    """),
    SemanticHint.IMAGE_MENTION: terms("""
        gif gifs image images jpeg jpegs jpg jpgs photo photos png pngs screenshot screenshots webp
        heic svg bmp tiff picture pictures photograph photographs selfie selfies
        图片 圖片 照片 相片 截图 截圖 截屏 相册 相冊 相簿 图像 圖像 动图 動圖 擷圖
    """),
    SemanticHint.AUDIO_MESSAGE: terms("""
        audio audios wav wavs flac ogg voicemail voicemails
        语音 語音 录音 錄音 通话 通話 音频 音頻 音訊
    """),
    SemanticHint.LINK_ATTACHMENT: terms("""
        http https www link links url urls hyperlink hyperlinks
        链接 鏈接 連結 鏈結 网址 網址
    """),
    SemanticHint.USER_MENTIONED: terms("""
        提到了你 提到了您 提到你 提到您 提及了你 提及了您 提及你 提及您 提到了我 提及了我
        標註了你 標記了你 艾特
    """),
    SemanticHint.CALENDAR_INVITATION: terms("""
        calendar calendars invitation invitations meetings schedule schedules rescheduled
        appointment appointments rsvp webinar webinars
        会议 會議 日历 日曆 行事曆 日程 开会 開會 例会 例會
    """),
    SemanticHint.FINANCIAL_CONTEXT: terms("""
        payment payments transaction transactions balances debited credited invoice invoices
        refund refunds refunded overdraft overdrawn payout repayment remittance txn trx trxn
        upi neft imps rtgs iban mpesa
        支付 付款 转账 轉賬 轉帳 转帐 红包 紅包 余额 餘額 收款 退款 扣款 还款 還款 汇款 匯款
        到账 到賬 到帳 入账 入賬 入帳 账单 賬單 帳單 缴费 繳費 繳款 提现 提現 刷卡 储蓄卡 儲蓄卡
        信用卡 借记卡 簽帳 银行卡 銀行卡 发票 發票 交易 存款 取款 提款 贷款 貸款 扣费 扣費
        残高 振込 入金 出金 決済 支払 引き落と 引落 결제 입금 출금 잔액 송금 이체 일시불
    """),
    SemanticHint.VERIFICATION_CODE: terms("""
        captcha captchas otp otps totp verification verifications passcode passcodes mtan
        验证 驗證 校验码 校驗碼 动态码 動態碼 动态密码 動態密碼 动态口令 认证码 認證碼 确认码 確認碼
        安全码 安全碼 登录码 登入碼 一次性密码 一次性密碼
        認証コード 確認コード 認証番号 ワンタイム パスコード セキュリティコード 인증번호 인증코드
    """),
}

# These give no hint and mask the terms inside them: 普通话 (Mandarin) contains 通话 (call).
FALSE_MATCHES = terms(
    "普通话 普通話 交通话 语音聊天 語音聊天 邀请码 邀請碼 個人檔案 会议员 會議員 日程序"
)


def _unless(word: str, *, after: str = "", before: str = "") -> str:
    """A pattern for `word`, except after or before the listed words."""
    not_after = "".join(rf"(?<!\b{other}[ -]{word})" for other in after.split())
    not_before = rf"(?![ -]{any_of(before)}\b)" if before else ""
    return rf"{word}(?<![a-z]{word}){not_after}s?(?![a-z]){not_before}"


_PHRASES = (
    (SemanticHint.FILE_MENTION, "zip zips", _unless("zip", before=r"codes? \d{5} it up line")),
    (SemanticHint.FILE_MENTION, "txt md tar gz tgz xz rtf apk",
     r"\.(?<=\w\.)(?:txt|md|tar|gz|tgz|xz|rtf|apk)(?![a-z0-9])"),
    (SemanticHint.FILE_MENTION, "z", r"\.7z(?![a-z0-9])"),
    (SemanticHint.FILE_MENTION, "attached", r"\b(?:see|find|i|i've|have|the) attached"),
    (SemanticHint.IMAGE_MENTION, "pic pics", r"(?:sent|shared|new)(?: [a-z]+){0,2} pics?\b"),
    (SemanticHint.AUDIO_MESSAGE, "voice voices",
     _unless("voice", after="ur my his her sweet", before="chats?")),
    (SemanticHint.AUDIO_MESSAGE, "voice", "voice[ -](?:message|note|memo|mail|rec|call|clip)"),
    # Words are cut at digits, so these must be told from pieces of a hash.
    (SemanticHint.AUDIO_MESSAGE, "mp m aac opus",
     r"(?<![a-z0-9])(?:mp3s?|m4a|aac|(?<=\.)opus)(?![a-z0-9])"),
    (SemanticHint.USER_MENTIONED, "mentioned mentions tagged",
     r"(?:mentioned|mentions|tagged)\s+you(?![a-z])|you(?: were|[ a-z']{3,5} been) (?:menti|tagg)"),
    (SemanticHint.USER_MENTIONED, "mention mentions", r"(?:new|unread) mention"),
    (SemanticHint.CALENDAR_INVITATION, "meeting",
     _unless("meeting", after=r"nice great i\sam m im we're u r are be", before="u him her them")),
    (SemanticHint.CALENDAR_INVITATION, "invite invites invited",
     r"(?:event|new|an|zoom|teams) invite|invited you to (?:an |the )?(?:event|attend)"),
    (SemanticHint.CALENDAR_INVITATION, "邀请 邀請",
     r"邀[请請](?!.{0,40}(?:玩|群|频道|頻道|游戏|遊戲))"),
    (SemanticHint.FINANCIAL_CONTEXT, "balance",
     _unless("balance", after="life white color colour audio load", before="patch")),
    (SemanticHint.FINANCIAL_CONTEXT, "charged",
     r"(?:were|you've been|you have been|card was) charged"),
    (SemanticHint.FINANCIAL_CONTEXT, "card",
     r"(?:credit|debit|bank|atm) card|card ending"
     r"|card (?:was|has been) (?:declin|block|froz|used)"),
    (SemanticHint.FINANCIAL_CONTEXT, "deposit debit transfer statement",
     r"direct de(?:posit|bit)|(?:bank|wire|money|funds?) transfer|(?:bank|card|account) statement"),
    (SemanticHint.FINANCIAL_CONTEXT, "money paid", r"sent you money|paid you\b"),
    (SemanticHint.VERIFICATION_CODE, "password pin", r"one[ -]?time (?:password|pin)"),
    (SemanticHint.VERIFICATION_CODE, "인증", r"인증 (?:번호|코드)"),
)  # fmt: skip

# A pattern is searched for only in a text that holds one of its terms.
PHRASES = tuple(
    (hint, terms(keywords), re.compile(pattern)) for hint, keywords, pattern in _PHRASES
)
