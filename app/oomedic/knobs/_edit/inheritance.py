"""Gives a test's class its own value for an attribute that it inherits and others inherit too."""

import ast
from dataclasses import dataclass

from oomedic.knobs._edit.patch import Patch, first_line
from oomedic.knobs._read.readers import Reader, readers
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._source import Site, dotted
from oomedic.knobs._trace.frames import bindings
from oomedic.knobs._trace.values import Class


@dataclass(frozen=True)
class Attribute:
    # The test's class.
    site: Site
    name: str
    # The base's value as the test's file can spell it, if it can.
    inherited: str | None
    # The other tests of the class and of its subclasses.
    reaches: tuple[str, ...]
    # How many cases of other classes an edit of the base would reach.
    spared: int

    def assign(self, patch: Patch, code: str) -> None:
        """Adds it after the class's docstring and first attributes."""
        source, body = self.site.source, vars(self.site.node)["body"]
        leading = next((n for n, each in enumerate(body) if hasattr(each, "body")), len(body))
        lines, indent = [f"{self.name} = {code}"], source.indent(body[0].lineno)
        if not leading:
            patch.insert_lines(source, first_line(Site(source, body[0])), indent, [*lines, ""])
            return
        last = body[leading - 1]
        gap = [""] if isinstance(last, ast.Expr) else []
        patch.insert_lines(source, last.end_lineno + 1, indent, [*gap, *lines])


def inherited_attribute(survey: Survey, value: Site) -> Attribute | None:
    """Returns the attribute whose whole value a base of the test's class writes at this site."""
    classes = [each for each in survey.subject.item.classes if isinstance(each, Class)]
    for base in classes[1:]:
        for statement in base.node.body:
            if getattr(statement, "value", None) is value.node:
                target = getattr(statement, "target", None) or vars(statement)["targets"][0]
                return _attribute(survey, value, classes[0], base, dotted(target))
    return None


def _attribute(survey: Survey, value: Site, own: Class, base: Class, name: str) -> Attribute | None:
    source = own.frame.source
    if name in bindings(own.node) or own.node.body[0].lineno == own.node.lineno:
        return None

    def is_kin(reader: Reader) -> bool:
        return any(getattr(each, "node", None) is own.node for each in reader.subject.item.classes)

    found = list(readers(survey, value))
    reaches = tuple(each for reader in found if is_kin(reader) for each in reader.ids)
    spared = sum(reader.count for reader in found if not is_kin(reader))
    inherited = f"{base.node.name}.{name}" if base.node.name in bindings(source.module) else None
    return Attribute(Site(source, own.node), name, inherited, reaches, spared)
