"""Bytes to text as Python reads a source file, and back without a change to what was not edited."""

from __future__ import annotations

import codecs
import re
import tokenize
from collections.abc import Callable

_FIRST_TWO_LINES = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)?([^\r\n]*)")
_ONLY_ASCII = bytes(range(128)) + b"?" * 128


class Undecodable(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause, line)
        self.cause, self.line = cause, line


def decode_source(data: bytes) -> tuple[str, str]:
    """The text and the name of its encoding."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise Undecodable("is in the encoding UTF-16 or UTF-32, which Python does not read; save it as UTF-8")
    if (nul := data.find(b"\0")) >= 0:
        raise Undecodable("contains a NUL byte, which Python source cannot", _line_of(nul, data))
    encoding = _declared_encoding(data)
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        byte, line = f"byte 0x{error.object[error.start]:02x}", _line_of(error.start, error.object)
        if encoding.startswith("utf-8"):
            advice = "save it as UTF-8, or declare its encoding in a first line such as `# coding: latin-1`"
            raise Undecodable(f"is not UTF-8 ({byte}) and declares no other encoding; {advice}", line) from None
        raise Undecodable(f"is not in the encoding that it declares, {encoding} ({byte})", line) from None
    except (LookupError, UnicodeError):
        raise Undecodable(f"declares the encoding {encoding}, which is not one for source text") from None


def _line_of(offset: int, data: bytes) -> int:
    return len(data[: offset + 1].splitlines())


def _declared_encoding(data: bytes) -> str:
    # tokenize knows no lone CR, and refuses a Latin-1 comment above the line that declares Latin-1.
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    first, second = next(_FIRST_TWO_LINES.finditer(data, len(mark))).groups()
    lines = iter([mark + first.translate(_ONLY_ASCII) + b"\n", second.translate(_ONLY_ASCII) + b"\n"])
    try:
        return tokenize.detect_encoding(lines.__next__)[0]
    except SyntaxError as error:
        if mark and "unknown" not in error.msg:
            raise Undecodable("starts with a UTF-8 byte order mark, but declares another encoding") from None
        raise Undecodable(f"declares an {error.msg}") from None


def encode_source(text: str, origin: Callable[[int], int], old_text: str, old_data: bytes, encoding: str) -> bytes:
    if old_text.encode(encoding) == old_data:
        return text.encode(encoding)
    # Some encodings (cp932) spell one character in two ways, so each keeps the bytes that it came with.
    unusual = _unusual_spellings(old_data, encoding)
    characters = {old_text[offset] for offset in unusual}
    parts, done = [], 0
    for offset, character in enumerate(text):
        if character in characters and (at := origin(offset)) in unusual and old_text[at] == character:
            parts += [text[done:offset].encode(encoding), unusual[at]]
            done = offset + 1
    data = b"".join(parts) + text[done:].encode(encoding)
    if data.decode(encoding) != text:
        raise UnicodeError("an edit fell between the shifts of a stateful encoding")
    return data


def _unusual_spellings(data: bytes, encoding: str) -> dict[int, bytes]:
    """By offset in the text, the bytes of each character that the codec would write otherwise."""
    decoder = codecs.getincrementaldecoder(encoding)()
    unusual, start, offset = {}, 0, 0
    for end in range(1, len(data) + 1):
        if characters := decoder.decode(data[end - 1 : end]):
            if len(characters) == 1 and characters.encode(encoding) != data[start:end]:
                unusual[offset] = data[start:end]
            start, offset = end, offset + len(characters)
    return unusual
