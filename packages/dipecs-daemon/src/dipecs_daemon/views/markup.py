"""Builds HTML as a tree, so that text can never become markup."""

from xml.etree.ElementTree import Element

from dipecs_daemon.formatting import printable


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """In an attribute's name ``_`` stands for ``-``, and one at its end is dropped."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(part)
        else:
            element.text = (element.text or "") + printable(part)
    return element
