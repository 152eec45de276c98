#!/usr/bin/env python3
"""Prints keepwarm.yaml(5), made from the file named: docs/configuration.md.

It knows the Markdown of that page: headings, paragraphs, lists, tables, code blocks, `code`,
**bold** and links. A table becomes a list of entries, which fits a terminal of any width.
"""

import re
import sys
from pathlib import Path
from typing import Iterator

HEAD = r""".TH KEEPWARM.YAML 5 "" keepwarm "File Formats"
.nh
.ad l
.SH NAME
keepwarm.yaml \- configuration of the keepwarm proxy
.SH SYNOPSIS
.I /etc/keepwarm/keepwarm.yaml"""
FOOT = """.SH "SEE ALSO"
.BR keepwarm (1).
The pages whose names end in .md are in the docs folder of keepwarm's manual."""

BLOCK = re.compile(r"^```.*?^```|^\S.*?(?=\n\n|\n```|\Z)", re.MULTILINE | re.DOTALL)
MARKUP = re.compile(r"`(?P<code>[^`]+)`|\*\*(?P<bold>.+?)\*\*"
                    r"|\[(?P<label>[^]]+)\]\((?P<page>[^)#]*)[^)]*\)")


def escaped(text: str) -> str:
    """Text that roff prints as it stands, so that it can be copied from the page."""
    names = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "~": r"\(ti", "^": r"\(ha"}
    return "".join(names.get(c, c if c.isascii() else rf"\[u{ord(c):04X}]") for c in text)


def styled(markup: re.Match[str]) -> str:
    if not markup["label"]:
        return rf"\fB{markup['code'] or markup['bold']}\fR"
    label = MARKUP.sub(styled, markup["label"])
    return f"{label} ({markup['page']})" if re.fullmatch(r"[^/]+\.md", markup["page"]) else label


def line(text: str) -> str:
    return r"\&" + MARKUP.sub(styled, escaped(" ".join(text.split())))


def table(block: str) -> Iterator[str]:
    header, _, *rows = ([cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", row)]
                        [1:-1] for row in block.splitlines())
    if "Default" in header:
        yield from (".PP", "Each key is shown with its default. A dot in a key stands for nesting.")
    else:
        yield from (".TP", *(rf"\fI{escaped(title)}\fR" for title in header))
    for *tag, meaning in rows:
        yield from (".TP", line(": ".join(filter(None, tag))), line(meaning))


def roff(block: str) -> Iterator[str]:
    if block.startswith("```"):
        code = (r"\&" + escaped(text) for text in block.splitlines()[1:-1])
        yield from (".PP", ".RS", ".nf", *code, ".fi", ".RE")
    elif block.startswith("#"):
        level, title = block.split(" ", 1)
        yield {"#": ".SH DESCRIPTION", "##": f".SH {line(title.upper())}"}.get(
            level, f".SS {line(title)}")
    elif block.startswith("|"):
        yield from table(block)
    elif block.startswith("- "):
        for item in re.split(r"(?m)^- ", block)[1:]:
            yield from (r".IP \(bu 2", line(item))
    else:
        yield from (".PP", line(block))


if __name__ == "__main__":
    blocks = BLOCK.findall(Path(sys.argv[1]).read_text(encoding="utf-8").strip())
    print(HEAD, *(text for block in blocks for text in roff(block)), FOOT, sep="\n")
