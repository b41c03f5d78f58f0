"""Writing text into Markdown so that it stays text."""

import re
from collections.abc import Collection, Iterable

from tabulate import tabulate

from harness.reporting.plain import one_line

# After parsing, GitHub makes formulas, mentions, references, emoji and links of these, escaped or
# not. It leaves code spans alone. A cell's id reads best as code too.
_NEEDS_CODE = re.compile(r"[$@]|#\d|GH-\d|:[\w+-]+:|://|www\.|/lr=", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>&~#]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")

COMMENT_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters. This leaves room for a heading."""


def code(value: str) -> str:
    value = one_line(value) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", value)), default=0))
    padding = " " if "`" in value else ""
    return f"{fence}{padding}{value}{padding}{fence}"


def text(value: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", " ".join(map(_word, one_line(value).split(" "))))


def _word(word: str) -> str:
    if not _NEEDS_CODE.search(word):
        return _MARKUP.sub(r"\\\g<0>", word)
    core = word.rstrip(".,;")
    return code(core) + word[len(core) :]


def table(rows: Iterable[dict[str, str]], left: Collection[str] | None = None) -> str:
    """Takes Markdown keys and values. Empty columns go. Those not in `left` are set right."""
    rows = list(rows)
    columns = [key for key in {k: 0 for row in rows for k in row} if any(r.get(key) for r in rows)]
    header, *body = (
        [entry.replace("|", r"\|") for entry in line]
        for line in [columns, *([row.get(key, "") for key in columns] for row in rows)]
    )
    alignment = ["left" if left is None or key in left else "right" for key in columns]
    padded = tabulate(body, header, "pipe", disable_numparse=True, colalign=alignment)
    # With padding, one wider entry would change every line of the table.
    head, rule, *lines = re.sub(" {2,}", " ", padded).split("\n")
    return "\n".join([head, re.sub("-+", "---", rule), *lines])


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def alerts(warnings: Iterable[str]) -> list[str]:
    """Returns a block that stands out for each warning, which is plain text."""
    return [f"> ⚠️ **{text(warning)}**" for warning in warnings]


def details(summary: str, *blocks: str) -> str:
    """Folds the blocks under `summary`, which is HTML, and so never the user's words."""
    return join(f"<details><summary>{summary}</summary>", *blocks, "</details>")


def join(*blocks: str) -> str:
    return "\n\n".join(block for block in blocks if block)
