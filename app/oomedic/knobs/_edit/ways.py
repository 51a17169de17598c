"""The ways to get one more item into a container: where it is written, in a copy, by a helper."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from oomedic.knobs._edit import data_files
from oomedic.knobs._edit.change import keyword
from oomedic.knobs._edit.patch import Patch, quoted
from oomedic.knobs._edit.scope import Reach, Scope
from oomedic.knobs._read.signatures import defined_at
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._source import Entry, FunctionNode, Site, Source, dotted, last_name
from oomedic.knobs._trace.values import Instance, Mapping, Sequence, Value, is_string

# Gives the code of what is added, as it has to be spelt in that file.
Code = Callable[[Patch, Source], str]
# What goes before and after an expression. New items take the place of `%s`.
_Wrapping = tuple[str, str]
_Apply = Callable[[Patch, Code], None]


@dataclass(frozen=True)
class Addition:
    site: Site
    apply: _Apply
    # Whether other tests get it too.
    is_shared: bool = False
    # Those that do though they do not read its site.
    reaches: tuple[str, ...] = ()


@dataclass(frozen=True)
class Item:
    """A keyword, or else a flag. The code of a flag that takes no value is empty."""

    name: str
    is_flag: bool = False
    # What to call a helper's new parameter that carries it.
    carrier: str = "options"
    # The knob that it sets. Without one, no other test may get the item.
    knob: str | None = None
    # The sites by which another of the test's engines would get it too.
    avoid: frozenset[Site] = frozenset()

    def words(self, code: str, source: Source) -> str:
        return ", ".join(filter(None, (quoted(self.name, source), code)))

    def element(self, code: str, guard: str | None, site: Site) -> str:
        if not self.is_flag:
            return keyword(self.name, code, guard, site)
        words = self.words(code, site.source)
        if code and "=" in site.code and site.code.count("--") == site.code.count("="):
            words = f"{code[0]}{self.name}={code[1:]}"
        return f"*([{words}] if {guard} else [])" if guard else words


# A site, and what adds the item there once its reach is known.
Way = tuple[Site, Callable[[Reach, Patch, Code], None]]


def inlets_of(target: Value, item: Item) -> list[Site]:
    sites: list[Site] = getattr(target, "inlets", [])
    if not item.is_flag:
        fitting = [s for s in sites if isinstance(s.node, ast.Call | ast.Dict)]
        return [site for site in fitting if item.name not in site.captured]
    lists = [
        site for site in reversed(sites) if isinstance(site.node, ast.List | ast.Tuple | ast.Call)
    ]
    # A list that already has flags is where a reader looks for one more.
    return sorted(lists, key=lambda site: "--" not in site.code)


def append(site: Site, item: Item, reach: Reach, patch: Patch, code: Code) -> None:
    value = code(patch, site.source)
    if not site.source.is_data:
        patch.append(site, item.element(value, reach.condition(patch), site))
    elif item.is_flag:
        data_files.add_words(patch, site, [item.name, *filter(None, [value[1:-1]])])
    else:
        data_files.add_key(patch, site, item.name, value)


def can_wrap(target: Value, hop: Site) -> bool:
    if hop.omitted or hop.source.is_data:
        return False
    if isinstance(hop.node, ast.Name | ast.Attribute | ast.Subscript):
        return isinstance(hop.node.ctx, ast.Load)
    if isinstance(hop.node, ast.Constant | ast.JoinedStr | ast.BinOp):
        return is_string(target)
    return isinstance(hop.node, ast.Call) and (
        hop != target.trail[0] or not isinstance(target, Instance)
    )


def _wrapping(survey: Survey, target: Value, item: Item, hop: Site) -> _Wrapping | None:
    """The code to put around an expression to get a copy with more items."""
    if isinstance(target, Instance):
        home = defined_at(target.callee, survey.repository)
        decorators = getattr(home.node, "decorator_list", ()) if home else ()
        if not target.is_config:
            return None
        if any(dotted(each).endswith("dataclass") for each in decorators):
            return "dataclasses.replace(", ", %s)"
        bases = " ".join(map(dotted, getattr(home.node, "bases", ()))) if home else ""
        if "Model" in bases or getattr(target.callee, "name", "").startswith("tensorrt_llm."):
            return "", ".model_copy(update={%s})"
        return (f"type({hop.code})(**{{**vars(", "), %s})") if "(" not in hop.code else None
    if isinstance(target, Mapping):
        return "{**", ", %s}"
    return ("[*", ", %s]") if isinstance(target, Sequence) and item.is_flag else None


def _around(patch: Patch, hop: Site, wrapping: _Wrapping, items: str) -> None:
    if "dataclasses" in wrapping[0]:
        patch.add_import(hop.source, "dataclasses")
    patch.wrap(hop, wrapping[0], wrapping[1] % items)


def copies(survey: Survey, target: Value, hops: list[Site], item: Item) -> Iterator[Way]:
    """A string is made longer, and a container that others use too is copied where it is taken."""
    strings = [
        site
        for site in getattr(target, "inlets", ())
        if item.is_flag and isinstance(site.node, ast.Constant | ast.JoinedStr)
    ]
    if is_string(target):
        in_data = [site for site in target.trail[:1] if site.source.is_data]
        strings = in_data + sorted(
            hops, key=lambda site: not isinstance(site.node, ast.Constant | ast.JoinedStr)
        )
    for hop in dict.fromkeys([*strings, *hops]):
        wrapping = None if hop in strings else _wrapping(survey, target, item, hop)
        if (wrapping or hop in strings) and hop not in item.avoid:
            yield hop, partial(_copy, hop, wrapping, item)


def _copy(
    hop: Site, wrapping: _Wrapping | None, item: Item, reach: Reach, patch: Patch, code: Code
) -> None:
    guard, value = reach.condition(patch), code(patch, hop.source)
    words = f"{item.name} {value[1:-1]}".rstrip()
    if hop.source.is_data:
        data_files.add_text(patch, hop, words)
    elif wrapping is None:
        _add_to_string(patch, hop, f" {words}", guard)
    elif wrapping[1].endswith(("})", "}")):
        display = Site(hop.source, ast.Dict([], []))
        _around(patch, hop, wrapping, keyword(item.name, value, guard, display))
    else:
        _around(patch, hop, wrapping, item.element(value, guard, hop))


def _add_to_string(patch: Patch, site: Site, text: str, guard: str | None) -> None:
    source, code = site.source, site.code
    if isinstance(site.node, ast.Constant | ast.JoinedStr) and not guard:
        marks = 3 if code.endswith(('"""', "'''")) else 1
        end = source.span(site.node)[0] + len(code[:-marks].rstrip())
        patch.splice(source, end, end, text)
    else:
        added = quoted(text, source)
        added = f"({added} if {guard} else {quoted('', source)})" if guard else added
        patch.wrap(site, "(", f" + {added})")


def through_helpers(
    survey: Survey, scope: Scope, target: Value, sites: list[Site], item: Item
) -> Iterator[Addition]:
    """Gives a shared helper a parameter, which this test alone passes."""
    for site in sorted(sites, key=lambda each: len(each.stack)):
        wrapping = None
        if site not in getattr(target, "inlets", ()):
            wrapping = _wrapping(survey, target, item, site)
            if wrapping is None:
                continue
        for first in range(len(site.stack) - 1, 0, -1):
            entry = site.stack[first]
            if not entry.call or not _takes_keyword(entry, item.carrier):
                break
            if reach := scope.reach(entry.call):
                yield Addition(entry.call, partial(_pass_down, site, first, reach, wrapping, item))
            if not _has_one_callee(entry):
                break


def _pass_down(
    site: Site,
    first: int,
    reach: Reach,
    wrapping: _Wrapping | None,
    item: Item,
    patch: Patch,
    code: Code,
) -> None:
    name, guard = item.carrier, reach.condition(patch)
    for position, entry in enumerate(site.stack[first:]):
        assert entry.call is not None
        given = name
        if position == 0:
            source, value = entry.call.source, code(patch, entry.call.source)
            pair = f"{{{quoted(item.name, source)}: {value}}}"
            given = f"[{item.words(value, source)}]" if item.is_flag else pair
            given += f" if {guard} else None" if guard else ""
        patch.append(entry.call, f"{name}={given}")
        patch.add_parameter(entry.function, name, "None")
    splat = f"*({name} or [])" if item.is_flag else f"**({name} or {{}})"
    if wrapping:
        _around(patch, site, wrapping, splat)
    else:
        patch.append(site, splat)


def _takes_keyword(entry: Entry, name: str) -> bool:
    """Whether a keyword added to the call gets to the function, under a name that is free."""
    node = entry.function.node
    if not entry.call or not isinstance(entry.call.node, ast.Call) or entry.role:
        return False
    if not isinstance(node, FunctionNode) or (
        node.name.startswith("__") and node.name != "__init__"
    ):
        return False
    used = {getattr(each, "id", None) or getattr(each, "arg", None) for each in ast.walk(node)}
    return name not in used


def _has_one_callee(entry: Entry) -> bool:
    """Whether the call gets to the same function for other tests, so that all can pass it on."""
    name = getattr(entry.function.node, "name", "")
    called = last_name(dotted(entry.call.node)) if entry.call else ""
    return called == name and entry.function.source.text.count(f"def {name}(") == 1
