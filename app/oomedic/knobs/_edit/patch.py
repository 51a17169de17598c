"""Collects changes to spans of files, and writes them to the tree together."""

import ast
import re
from functools import partial

from oomedic.errors import InputError
from oomedic.knobs._edit.imports import module_of, place_import
from oomedic.knobs._edit.style import formatted_width, is_first_party, write_formatted
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._source import FunctionNode, Site, Source, parameter_names, parse
from oomedic.knobs._trace.frames import bindings
from oomedic.tree import Tree


def quoted(text: str, source: Source) -> str:
    """A string literal in the quotes that the file prefers."""
    marks = re.findall(r"""[(\[{=,] ?[fr]?(["'])""", source.text)
    mark = "'" if marks.count("'") > marks.count('"') else '"'
    body = text.encode("unicode_escape").decode().replace(mark, f"\\{mark}")
    return f"{mark}{body}{mark}"


def literal(number: float, source: Source) -> str:
    """A number, True or False, as the file's language spells it."""
    return str(number).lower() if source.is_data else str(number)


class Patch:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._imports: dict[Source, dict[str, None]] = {}
        self._spans: dict[Source, dict[tuple[int, int, str], None]] = {}

    def splice(self, source: Source, start: int, end: int, text: str) -> None:
        self._spans.setdefault(source, {})[start, end, text] = None

    def _rewritten(self, site: Site, new: str) -> None:
        """Keeps only what differs, so that changes to a call and to its argument can coexist."""
        start, end = site.source.span(site.node)
        old = site.code
        head = next(
            (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
            min(len(old), len(new)),
        )
        pairs = zip(reversed(old[head:]), reversed(new[head:]), strict=False)
        tail = next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(old), len(new)) - head)
        self.splice(site.source, start + head, end - tail, new[head : len(new) - tail])

    def replace(self, site: Site, code: str) -> None:
        # LibCST takes a while to import, and `oomedic knobs` has no use for it.
        from oomedic.knobs._edit import syntax

        if site.source.is_data:
            # A key without a value has no space after its colon.
            self.splice(
                site.source, *site.source.span(site.node), code if site.code else f" {code}"
            )
        else:
            self._rewritten(site, syntax.replaced(site, code))

    def wrap(self, site: Site, before: str, after: str) -> None:
        start, end = site.source.span(site.node)
        self.splice(site.source, start, start, before)
        self.splice(site.source, end, end, after)

    def append(self, site: Site, code: str) -> None:
        from oomedic.knobs._edit import syntax

        is_laid_out = formatted_width(self._tree, site.source) is not None
        self._rewritten(site, syntax.appended(site, code, may_break=not is_laid_out))

    def shorten(self, site: Site, keep: int, last: str | None) -> None:
        from oomedic.knobs._edit import syntax

        self._rewritten(site, syntax.shortened(site, keep, last))

    def insert_lines(self, source: Source, before: int, indent: str, lines: list[str]) -> None:
        position = source.line_start(before)
        text = "".join(f"{indent if line else ''}{line}{source.newline}" for line in lines)
        if position == len(source.text) and not source.text.endswith(("\n", "\r")):
            text = source.newline + text.removesuffix(source.newline)
        self.splice(source, position, position, text)

    def decorate(self, function: Site, decorator: str, *, innermost: bool = False) -> None:
        line = function.line if innermost else first_line(function)
        self.insert_lines(function.source, line, function.source.indent(line), [f"@{decorator}"])

    def begin(self, function: Site, lines: list[str]) -> None:
        """Puts statements first in a function. A tab in them stands for one level of indent."""
        source, node = function.source, function.node
        assert isinstance(node, FunctionNode)
        documented = ast.get_docstring(node) is not None
        first = Site(source, node.body[0])
        indent = source.indent(first.line)
        if source.span(first.node)[0] != source.line_start(first.line) + len(indent):
            raise RefusedError(function, "the function's body is on the line of its `def`")
        before = (node.body[0].end_lineno or 0) + 1 if documented else first_line(first)
        while not documented and source.line_text(before - 1).lstrip().startswith("#"):
            before -= 1
        level = indent.removeprefix(source.indent(function.line)) or "    "
        self.insert_lines(source, before, indent, [line.replace("\t", level) for line in lines])

    def add_parameter(self, function: Site, name: str, default: str | None = None) -> None:
        source, node = function.source, function.node
        assert isinstance(node, FunctionNode)
        if name in parameter_names(node):
            return
        arguments = node.args
        positional: list[ast.AST] = [*arguments.posonlyargs, *arguments.args]
        if default is None:
            earlier = positional[: len(positional) - len(arguments.defaults)]
        else:
            rest = (
                *arguments.defaults,
                arguments.vararg,
                *arguments.kwonlyargs,
                *arguments.kw_defaults,
            )
            earlier = [*positional, *filter(None, rest)]
        code = name if default is None else f"{name}={default}"
        if earlier:
            position = max(source.span(each)[1] for each in earlier)
            line = source.line_of(position)
            on_own_line = (
                line > function.line and source.text[position : position + 2].strip() == ","
            )
            gap = source.newline + source.indent(line) if on_own_line else " "
            self.splice(source, position, position, f",{gap}{code}")
        else:
            position = source.text.index("(", source.span(node)[0]) + 1
            alone = not (parameter_names(node) or arguments.vararg or arguments.kwarg)
            self.splice(source, position, position, code if alone else f"{code}, ")

    def add_import(
        self, source: Source, module: str, name: str | None = None, within: Site | None = None
    ) -> None:
        """`from module import name`, or `import module`, unless the file has that name."""
        if (name or module) in bindings(source.module):
            return
        if name and within and self._add_lazy_import(within, module, name):
            return
        for node in (each for each in source.module.body if isinstance(each, ast.ImportFrom)):
            if (
                name
                and module_of(node) == module
                and node.names[0].name != "*"
                and not node.names[0].asname
            ):
                self._add_name(source, node, name)
                return
        statement = f"from {module} import {name}" if name else f"import {module}"
        self._imports.setdefault(source, {})[statement] = None

    def _add_lazy_import(self, function: Site, module: str, name: str) -> bool:
        """A function that imports the engine itself does so to keep it out of collection."""
        source, top = function.source, module.partition(".")[0]
        imports = [node for node in ast.walk(function.node) if isinstance(node, ast.ImportFrom)]
        kin = [node for node in imports if (node.module or "").partition(".")[0] == top]
        if not kin or any(alias.name == name for node in kin for alias in node.names):
            return bool(kin)
        if kin[0].module == module:
            self._add_name(source, kin[0], name)
        else:
            after, indent = (kin[0].end_lineno or 0) + 1, source.indent(kin[0].lineno)
            self.insert_lines(source, after, indent, [f"from {module} import {name}"])
        return True

    def _add_name(self, source: Source, node: ast.Import | ast.ImportFrom, name: str) -> None:
        def order(word: str) -> tuple[bool, bool, str]:
            return (not word.isupper(), not word[0].isupper(), word.lower())

        following = next((each for each in node.names if order(each.name) > order(name)), None)
        start, end = source.span(following or node.names[-1])
        line = source.line_of(start)
        own_lines = (
            len({each.lineno for each in node.names}) == len(node.names) and line > node.lineno
        )
        gap = source.newline + source.indent(line) if own_lines else " "
        if following:
            self.splice(source, start, start, f"{name},{gap}")
        else:
            self.splice(source, end, end, f",{gap}{name}")

    def write(self) -> None:
        contents = {}
        for source, spans in self._spans.items():
            pieces, position = [], 0
            for start, end, text in sorted(spans, key=lambda span: span[:2]):
                if start < position:
                    raise InputError(f"{source.path}:{source.line_of(start)}: two edits overlap")
                pieces += [source.text[position:start], text]
                position = end
            contents[source.path] = self._with_imports(
                source, "".join(pieces) + source.text[position:]
            )
        for path, edited in contents.items():
            write_formatted(self._tree, path, edited.encode(edited.text))

    def _with_imports(self, source: Source, text: str) -> Source:
        """Adds the imports one by one, so that each finds its place."""
        edited = parse(source.path, source.encode(text))
        for statement in self._imports.get(source, ()):
            is_own = partial(is_first_party, self._tree, source.path)
            line, lines = place_import(edited, statement, is_own)
            at, added = edited.line_start(line), "".join(n + source.newline for n in lines)
            edited = parse(source.path, source.encode(edited.text[:at] + added + edited.text[at:]))
        return edited


def first_line(site: Site) -> int:
    """The line of a statement, or of its first decorator."""
    return min([site.line, *(each.lineno for each in getattr(site.node, "decorator_list", ()))])
