import io

import pytest

from dipecs_spec import decode_text

TEXT = "报告 👍\n" * 30_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_byte_order_mark_chooses_the_encoding(encoding, newline):
    content = ("\ufeff" + TEXT.replace("\n", newline)).encode(encoding)
    assert "".join(decode_text(io.BytesIO(content))) == TEXT


def test_a_large_file_is_read_a_chunk_at_a_time():
    file = io.BytesIO(TEXT.encode())
    assert TEXT.startswith(next(decode_text(file)))
    assert 0 < file.tell() < len(TEXT)
