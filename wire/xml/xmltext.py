"""Reading and writing XML as gator's peers do, within limits."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder, XMLParser, indent, tostring

from pyagent.wire.errors import WireError
from pyagent.wire.text import printable

MAX_DEPTH = 16

_TAG = re.compile(rb"""<[A-Za-z](?:[^<>"'\0]|"[^<"]*"|'[^<']*')*>""")
_ATTRIBUTE_VALUE = re.compile(rb"""=\s*(?:"[^"]*"|'[^']*'|([^\s"'/>]+))""")
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "on", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "off", "0"), False
)


class _LimitedBuilder(TreeBuilder):
    """Also folds the case of tags and attribute names, all of which are lower case in gator's documents.

    A template is the client's own, and stays as it is.
    """

    depth = 0
    template_depth = MAX_DEPTH + 1  # of the one that is open

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise WireError(f"the XML is nested more than {MAX_DEPTH} deep")
        if tag.lower() == "template" and self.depth < self.template_depth:
            self.template_depth, tag = self.depth, tag.lower()
        if self.depth >= self.template_depth:
            return super().start(tag, attrs)
        return super().start(tag.lower(), {name.lower(): value.strip() for name, value in attrs.items()})

    def end(self, tag: str, /) -> Element:
        tag = tag if self.depth > self.template_depth else tag.lower()
        if self.depth == self.template_depth:
            self.template_depth = MAX_DEPTH + 1
        self.depth -= 1
        return super().end(tag)

    def doctype(self, name: str, public_id: str, system_id: str) -> None:
        raise WireError("the XML has a DOCTYPE, which is not allowed")


def _quote_values(tag: re.Match[bytes]) -> bytes:
    return _ATTRIBUTE_VALUE.sub(lambda value: b'="%s"' % value[1] if value[1] else value[0], tag[0])


def parse(document: bytes, root: str | None = None) -> Element:
    """Attribute values may lack their quotes, as they do from RenderDoc."""
    try:
        parser = XMLParser(target=_LimitedBuilder())
        parser.feed(_TAG.sub(_quote_values, document.lstrip()))
        element: Element = parser.close()
    except (ParseError, LookupError, ValueError) as error:
        raise WireError(f"not valid XML: {error}") from None
    if root is not None and element.tag != root:
        raise WireError(f"the root element is <{element.tag}>, where <{root}> is expected")
    return element


def add(parent: Element | None, tag: str, attributes: Mapping[str, object] = {}) -> Element:
    """A new element. Attributes that are None or empty are left out."""
    spelled = {
        name: ("yes" if value else "no") if isinstance(value, bool) else printable(str(value))
        for name, value in attributes.items()
        if value is not None and value != ""
    }
    return Element(tag, spelled) if parent is None else SubElement(parent, tag, spelled)


def render(root: Element, declaration: str = '<?xml version="1.0" encoding="UTF-8"?>') -> bytes:
    indent(root)
    return f"{declaration}\n{tostring(root, encoding='unicode')}\n".encode()


def boolean(text: str) -> bool:
    try:
        return _BOOLEANS[text.lower()]
    except KeyError:
        raise ValueError(f"{text!r} is not yes or no") from None


def number(element: Element, name: str, base: int = 10) -> int | None:
    """An attribute that is a whole number from 0 up, or None if it is absent or empty."""
    text = element.get(name)
    if not text:
        return None
    try:
        if 0 <= (value := int(text, base)) < 1 << 63:
            return value
    except ValueError:
        pass
    kind = "a hexadecimal" if base == 16 else "a whole"
    raise WireError(f'{name}="{text[:40]}" in <{element.tag}> is not {kind} number from 0 up')
