"""Holds the library's public items, from the pages that `cargo doc` wrote, against `library.txt`.

With UPDATE_SURFACE=1 it adds what is new to that snapshot. It never drops a promise.
"""

import html
import os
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


def surface(folder: Path) -> set[str]:
    lines = set()
    for path in folder.rglob("*.*.html"):
        name = "::".join([*path.parent.relative_to(folder).parts, path.name.split(".")[1]])
        lines |= {f"{name}: {item}" for item in items(path.read_text())}
    return lines


def broken(promised: set[str], now: set[str]) -> list[str]:
    """The promised lines that no longer hold. A `#[non_exhaustive]` type may gain members.

    >>> before = "A: #[non_exhaustive]pub enum A { X, Y, }"
    >>> broken({before}, {"A: #[non_exhaustive]pub enum A { X, Z, Y, }"})
    []
    >>> broken({before}, {"A: #[non_exhaustive]pub enum A { X, Z, }"}) == [before]
    True
    >>> broken({"B: pub enum B { X, }", "f: pub fn f()"}, {"B: pub enum B { X, Y, }"})
    ['B: pub enum B { X, }', 'f: pub fn f()']
    """

    def has_grown(old: str, new: str) -> bool:
        (head, members), (new_head, new_members) = old.partition("{")[::2], new.partition("{")[::2]
        is_open = "#[non_exhaustive]" in head and head == new_head
        return is_open and set(members.split(",")) <= set(new_members.split(","))

    return sorted(old for old in promised - now if not any(has_grown(old, new) for new in now))


def main(folder: Path) -> None:
    snapshot = Path(__file__).with_name("library.txt")
    promised, now = set(snapshot.read_text().splitlines()), surface(folder)
    if lost := broken(promised, now):
        sys.exit("\n".join(["these are promised for good:", *lost]))
    if "UPDATE_SURFACE" in os.environ:
        snapshot.write_text("".join(f"{line}\n" for line in sorted(now)))
    elif now - promised:
        advice = "to update the snapshot, run with UPDATE_SURFACE=1:"
        sys.exit("\n".join([advice, *sorted(now - promised)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
