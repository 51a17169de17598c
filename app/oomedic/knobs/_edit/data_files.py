"""Adds to a mapping, a list or a string of a YAML or JSON file, laid out as its neighbours are."""

import ast

from oomedic.knobs._edit.patch import Patch
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._source import Site


def _is_flow(site: Site, brackets: str) -> bool:
    """Returns whether a collection is written in brackets, after its anchor if it has one."""
    before = site.code.partition(brackets[0])[0].strip()
    return site.code.endswith(brackets[1]) and before[:1] in ("", "&")


def add_key(patch: Patch, site: Site, name: str, code: str) -> None:
    source, node = site.source, site.node
    assert isinstance(node, ast.Dict)
    keys = [key for key in node.keys if key]
    if _is_flow(site, "{}"):
        start = source.span(keys[0])[0] if keys else source.span(node)[1] - 1
        key = f'"{name}"' if source.path.endswith(".json") else name
        patch.splice(source, start, start, f"{key}: {code}{', ' if keys else ''}")
        return
    if not keys:
        raise RefusedError(site, "the mapping has no key of its own to add one beside")
    indent = " " * keys[0].col_offset
    inner, _, number = code.strip("{}").replace('"', "").rpartition(": ")
    lines = [f"{name}:", f"  {inner}: {number}"] if inner else [f"{name}: {code}"]
    short = [
        k for k, v in zip(node.keys, node.values, strict=True) if k and v.end_lineno == k.lineno
    ]
    if short:
        patch.insert_lines(source, short[-1].lineno + 1, indent, lines)
    else:
        start = source.span(keys[0])[0]
        patch.splice(source, start, start, "".join(f"{n}{source.newline}{indent}" for n in lines))


def add_words(patch: Patch, site: Site, words: list[str]) -> None:
    """Adds a flag and its value to a list. They are quoted, so that a number stays a string."""
    source, node = site.source, site.node
    assert isinstance(node, ast.List)
    mark = "'" if site.code.count("'") > site.code.count('"') else '"'
    spelt = [f"{mark}{word}{mark}" for word in words]
    if _is_flow(site, "[]"):
        end = source.span(node.elts[-1])[1] if node.elts else source.span(node)[1] - 1
        patch.splice(source, end, end, ", " * bool(node.elts) + ", ".join(spelt))
        return
    last = node.elts[-1]
    lead = source.line_text(last.lineno)[: last.col_offset]
    if lead.strip() != "-" or last.end_lineno != last.lineno:
        raise RefusedError(site, "the list's last item is not on a line of its own")
    patch.insert_lines(source, last.lineno + 1, lead, spelt)


def add_text(patch: Patch, site: Site, words: str) -> None:
    """Adds words to the end of a string: on a line of their own, if its flags have theirs."""
    source, code = site.source, site.code.rstrip()
    end = source.span(site.node)[0] + len(code)
    gap = " "
    if code.startswith(("'", '"')):
        end -= 1
    elif code.startswith((">", "|")) and code.rpartition("\n")[2].count("--") == 1:
        gap = source.newline + source.indent(source.line_of(end))
    patch.splice(source, end, end, gap + words)
