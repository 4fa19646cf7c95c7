"""Usage: docx_fields.py list FILE | text FILE | fill TEMPLATE VALUES.json RESULT"""

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.dom import minidom

FIELD = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
PART = re.compile(r"word/(document|header\d*|footer\d*|footnotes|endnotes)\.xml")


def paragraphs(part: minidom.Document) -> Iterator[list[minidom.Element]]:
    for paragraph in part.getElementsByTagName("w:p"):
        yield list(paragraph.getElementsByTagName("w:t"))


def text_of(*pieces: minidom.Element) -> str:
    return "".join(str(node.data) for piece in pieces for node in piece.childNodes if isinstance(node, minidom.Text))


def set_text(part: minidom.Document, piece: minidom.Element, text: str) -> None:
    piece.childNodes[:] = [part.createTextNode(text)]
    piece.setAttribute("xml:space", "preserve")


def fill_paragraph(part: minidom.Document, pieces: list[minidom.Element], values: dict[str, str]) -> None:
    """A value goes where its placeholder began, and so takes that run's formatting."""
    for field in reversed(list(FIELD.finditer(text_of(*pieces)))):
        start = 0
        for piece in pieces:
            text = text_of(piece)
            first, last = field.start() - start, field.end() - start
            if first < len(text) and last > 0:
                value = str(values[field[1]]) if first >= 0 else ""
                set_text(part, piece, text[: max(first, 0)] + value + text[last:])
            start += len(text)


def read_lines(path: str) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        parts = [minidom.parseString(archive.read(name)) for name in archive.namelist() if PART.fullmatch(name)]
    return [text_of(*pieces) for part in parts for pieces in paragraphs(part)]


def list_fields(path: str) -> list[str]:
    return list(dict.fromkeys(name for line in read_lines(path) for name in FIELD.findall(line)))


def fill(template: str, values_path: str, result: str) -> None:
    values = json.loads(Path(values_path).read_text(encoding="utf-8-sig"))
    if missing := [name for name in list_fields(template) if name not in values]:
        sys.exit(f"no value for: {', '.join(missing)}")
    with zipfile.ZipFile(template) as source:
        members = [(member, source.read(member)) for member in source.infolist()]
    with zipfile.ZipFile(result, "w") as target:
        for member, content in members:
            if PART.fullmatch(member.filename):
                part = minidom.parseString(content)
                for pieces in paragraphs(part):
                    fill_paragraph(part, pieces, values)
                content = part.toxml(encoding="UTF-8")
            target.writestr(member, content)


if __name__ == "__main__":
    command, *paths = sys.argv[1:] or [""]
    if command in ("list", "text") and len(paths) == 1:
        print(*(list_fields if command == "list" else read_lines)(paths[0]), sep="\n")
    elif command == "fill" and len(paths) == 3:
        fill(*paths)
    else:
        sys.exit(__doc__)
