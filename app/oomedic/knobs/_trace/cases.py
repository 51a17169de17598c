"""A test's parameters, and the ids that pytest gives them."""

import ast
import difflib
import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from oomedic.errors import InputError
from oomedic.knobs._repository import suggest
from oomedic.knobs._source import Site
from oomedic.knobs._trace import calls
from oomedic.knobs._trace.containers import elements
from oomedic.knobs._trace.fixtures import Item, requested
from oomedic.knobs._trace.frames import bindings
from oomedic.knobs._trace.labels import could_be, escape, flagged
from oomedic.knobs._trace.values import (
    ABSENT,
    HOLE,
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Mapping,
    Sequence,
    Text,
    Value,
    is_none,
    is_object,
    known,
    options,
    render,
    unknown,
)

_SCOPES = ("session", "package", "module", "class", "function")


@dataclass(frozen=True)
class Row:
    # With a hole wherever only a run can tell.
    id: str
    values: tuple[Value, ...]
    # The element of the parameter list, as it is written.
    written: Value

    @property
    def marks(self) -> list[Instance]:
        given = self.written.items.get("marks") if isinstance(self.written, Instance) else None
        listed = elements(given) or [given] if given else []
        return [each for each in listed if isinstance(each, Instance)]


@dataclass(frozen=True)
class Axis:
    """One `parametrize` mark, or one fixture's `params`."""

    names: tuple[str, ...]
    rows: tuple[Row, ...]
    indirect: frozenset[str]
    # Whether each element is the one value itself, and not a tuple of values.
    bare: bool = False


Case = tuple[Row, ...]


def case_id(case: Case) -> str | None:
    return "-".join(row.id for row in case) if case else None


class Parameters:
    def __init__(self, item: Item) -> None:
        self._item = item
        self.marks = item.marks()
        self.wanted = item.wanted(self.marks)
        marked = [self._marked(m) for m in self.marks if m.name.startswith("parametrize")]
        taken = {name for axis in marked for name in axis.names}
        self.axes = [*self._of_fixtures(taken), *marked]
        # Whether an id has shown that there are parameters which the tracer cannot list.
        self.has_unseen = False
        self.count = math.prod(len(axis.rows) for axis in self.axes)

    def every(self) -> Iterator[Case]:
        return itertools.product(*(axis.rows for axis in self.axes))

    def sample(self, limit: int) -> list[Case]:
        """Every case, or else some that between them have every row."""
        if self.count <= limit:
            return list(self.every())
        # A fixed seed keeps the answer the same from run to run.
        draw = random.Random(0)
        turns = max(limit, min(max(len(axis.rows) for axis in self.axes), 4 * limit))
        columns = []
        for axis in self.axes:
            column = list(itertools.islice(itertools.cycle(axis.rows), turns))
            draw.shuffle(column)
            columns.append(column)
        return list({tuple(map(id, case)): case for case in zip(*columns, strict=True)}.values())

    def matching(self, wanted: str) -> list[Case]:
        found = list(itertools.islice(_match(self.axes, wanted, set()), 64))
        if not found and self._item.trace.assumed_path:
            # CI points the variable at other cases than those that were read.
            unread = [(unknown(self._item.site),) * len(axis.names) for axis in self.axes]
            found = [tuple(Row(HOLE, values, unknown(self._item.site)) for values in unread)]
        if not found and self._has_hook():
            self.has_unseen = True
            # The hook's own parameters may stand before or after the others.
            extra = Axis((), (Row(HOLE, (), ABSENT),), frozenset())
            for axes, kept in (
                ([extra, *self.axes], slice(1, None)),
                ([*self.axes, extra], slice(-1)),
            ):
                found += [case[kept] for case in itertools.islice(_match(axes, wanted, set()), 8)]
        if found:
            exact = [case for case in found if case_id(case) == wanted]
            unlisted = any(type(row.written) is Value for case in found for row in case)
            self.has_unseen |= not exact and (unlisted or len(found) > 1)
            return exact or found
        base = self._item.test.base
        if not self.axes:
            raise InputError(f"{base} has no parameters, so there is no [{wanted}]")
        ids = [str(case_id(case)).replace(HOLE, "*") for case in self.sample(512)]
        near = difflib.get_close_matches(wanted, ids, n=3, cutoff=0.3) or ids[:3]
        raise InputError(f"{base} has no parameter [{wanted}]{suggest([f'[{n}]' for n in near])}")

    def _has_hook(self) -> bool:
        hooks = {"pytest_generate_tests", "pytest_make_parametrize_id"}
        if any(scope.body and hooks & bindings(scope.body).keys() for scope in self._item.scopes):
            return True
        # A decorator of the repository's own may parametrize, if an argument has no other source.
        decorators = getattr(self._item.function.node, "decorator_list", ())
        is_custom = any("pytest.mark" not in ast.unparse(each) for each in decorators)
        return is_custom and bool(self.unexplained())

    def unexplained(self) -> list[str]:
        """Returns the test's arguments that no known mark or fixture gives."""
        given = {name for axis in self.axes for name in axis.names}
        wanted = (name for name in requested(self._item.function) if name not in given)
        return [name for name in wanted if not next(self._item.fixtures(name), None)]

    def _of_fixtures(self, taken: set[str]) -> list[Axis]:
        found, queue = [], list(self.wanted)
        while queue:
            name = queue.pop(0)
            fixture = None if name in taken else next(self._item.fixtures(name), None)
            taken = taken | {name}
            if fixture:
                queue[:0] = requested(fixture.function)
                if (params := fixture.option("params")) is not None:
                    axis = self._axis((name,), params, fixture.option("ids") or ABSENT, bare=True)
                    rank = _SCOPES.index(fixture.scope) if fixture.scope in _SCOPES else 4
                    found.append((rank, replace(axis, indirect=frozenset({name}))))
        return [axis for _, axis in sorted(found, key=lambda pair: pair[0])]

    def _marked(self, mark: Instance) -> Axis:
        arguments = Arguments(list(mark.arguments), mark)
        listed = known(arguments.get(0, "argnames"))
        words = listed.split(",") if isinstance(listed, str) else listed
        names = tuple(str(w).strip() for w in words if w) if isinstance(words, tuple | list) else ()
        # TensorRT-LLM's `parametrize_with_ids` puts the names in the ids.
        ids = Const("named") if mark.name == "parametrize_with_ids" else arguments.get(3, "ids")
        bare = isinstance(listed, str) and len(names) == 1
        axis = self._axis(names, arguments.get(1, "argvalues"), ids, bare=bare)
        indirect = known(arguments.get(2, "indirect"))
        chosen = names if indirect is True else indirect if isinstance(indirect, tuple) else ()
        return replace(axis, indirect=frozenset(chosen))

    def _axis(self, names: tuple[str, ...], listed: Value, ids: Value, *, bare: bool) -> Axis:
        site = listed.trail[-1] if listed.trail else self._item.site
        written = [each for option in options(listed) for each in elements(option) or [ABSENT]]
        rows, certain = [], len(options(listed)) == 1
        for position, element in enumerate(written):
            certain = certain and ABSENT not in options(element) and not getattr(listed, "gaps", ())
            for each in [o for o in options(element) if o is not ABSENT] or [unknown(site)]:
                rows.append(self._row(names, each, ids, position if certain else None, site, bare))
        return Axis(
            names,
            _made_unique(rows) or (Row(HOLE, (unknown(site),) * len(names), ABSENT),),
            frozenset(),
            bare,
        )

    def _row(
        self,
        names: tuple[str, ...],
        written: Value,
        ids: Value,
        index: int | None,
        site: Site,
        bare: bool,
    ) -> Row:
        label: Value = ABSENT
        if isinstance(written, Instance) and written.name == "param":
            values, label = list(written.arguments), written.items.get("id", ABSENT)
        else:
            values = [written] if bare else elements(written) or []
        if len(values) != len(names):
            values = [unknown(site)] * len(names)
        if label is ABSENT or is_none(label):
            label = self._listed_id(ids, index, site)
        if label is not ABSENT and not is_none(label):
            text = escape(render(label))
            return Row(text, tuple(flagged(v, text.replace(HOLE, "")) for v in values), written)
        named = known(ids) == "named"
        parts = [
            f"{name}={escape(render(value))}"
            if named
            else self._id_of(value, name, index, ids, site)
            for name, value in zip(names, values, strict=True)
        ]
        # pytest calls a dict or an object by its position, whatever is in it.
        spelt = named or isinstance(ids, Function | External)
        values = [
            flagged(value, part) if spelt or not isinstance(value, Mapping) else value
            for value, part in zip(values, parts, strict=True)
        ]
        return Row("-".join(parts), tuple(values), written)

    def _listed_id(self, ids: Value, index: int | None, site: Site) -> Value:
        if ids is ABSENT or isinstance(ids, Const | Function | External):
            return ABSENT
        labels = elements(ids)
        return (
            labels[index] if labels and index is not None and index < len(labels) else unknown(site)
        )

    def _id_of(self, value: Value, name: str, index: int | None, ids: Value, site: Site) -> str:
        if isinstance(ids, Function):
            label = calls.enter(ids, Arguments([value], Mapping({})), site, self._item.trace)
            if not is_none(label):
                return escape(render(label))
        if isinstance(ids, External) and (ids.name != "str" or not isinstance(value, Const)):
            return HOLE
        if isinstance(value, Const) and not isinstance(value.value, str | int | float | None):
            return HOLE
        if isinstance(value, Const | Text):
            return escape(render(value))
        if isinstance(value, Class | Function):
            return str(getattr(value.node, "name", "<lambda>"))
        plain = type(value) in (Sequence, Mapping) or (
            is_object(value) and getattr(value, "is_config", False)
        )
        return f"{name}{HOLE if index is None else index}" if plain else HOLE


def _made_unique(rows: list[Row]) -> tuple[Row, ...]:
    counts, seen = Counter(row.id for row in rows), Counter[str]()
    unique = []
    for row in rows:
        if counts[row.id] > 1 and HOLE not in row.id:
            suffix = f"{'_' if row.id[-1:].isdigit() else ''}{seen[row.id]}"
            seen[row.id] += 1
            unique.append(replace(row, id=row.id + suffix))
        else:
            unique.append(row)
    return tuple(unique)


def _match(axes: list[Axis], text: str, failed: set[tuple[int, int]]) -> Iterator[Case]:
    """The cases whose rows' ids, joined by dashes, could be `text`."""
    if not axes or (len(axes), len(text)) in failed:
        return
    ends = [len(text)] if len(axes) == 1 else [dash.start() for dash in re.finditer("-", text)]
    matched = False
    for row in axes[0].rows:
        for end in ends:
            if could_be(row.id, text[:end]):
                rests = _match(axes[1:], text[end + 1 :], failed) if axes[1:] else [()]
                for rest in rests:
                    matched = True
                    yield (row, *rest)
    if not matched:
        failed.add((len(axes), len(text)))
