import io
from pathlib import Path

import pytest

from foldwise.readers.decoding import Utf8Stream
from foldwise.readers.spec import ReadSpec


@pytest.mark.parametrize("character", ["é", "€", "😀", "€€€€"])
def test_first_utf8_character_across_two_blocks_is_decoded(character):
    for padding in range(4_092, 4_097):
        content = (("1,abcde\n" * 600)[:padding] + character + "\n").encode()
        stream = Utf8Stream(io.BytesIO(content), Path("t.csv"), ReadSpec())
        assert stream.read(4_096) + stream.read() == content
