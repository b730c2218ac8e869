"""Prints the library's public items, a line each, from the pages that `cargo doc` wrote for it."""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What follows from other crates' traits, and the marker traits that are not stable.
IMPLIED = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq)\b")
BLANKET = 'id="blanket-implementations"'


def words(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())


def items(page: str) -> Iterator[str]:
    own = page.split(BLANKET)[0]
    for declaration in re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.S):
        yield words(re.sub(r"<summary.*?</summary>", "", declaration))
    for level, header in re.findall(r'<h([34]) class="code-header">(.*?)</h\1>', own, re.S):
        line = words(header)
        is_trait = level == "3" and " for " in line and "impl !" not in line
        if line.startswith("pub ") or (is_trait and not IMPLIED.search(line)):
            yield line


def main(folder: Path) -> None:
    lines = set()
    for path in folder.rglob("*.*.html"):
        name = "::".join([*path.parent.relative_to(folder).parts, path.name.split(".")[1]])
        lines |= {f"{name}: {item}" for item in items(path.read_text())}
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
