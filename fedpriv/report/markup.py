"""Filling in the templates. Whatever goes into them is escaped, so a user's text stays text."""

import re
import textwrap
from base64 import b64encode
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fedpriv.report.words import printable

_LONG_WORD = 24  # characters; a shorter one fits any column


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _data_uri(content: str | bytes, media_type: str) -> str:
    """An image that is a document of its own, so that its ids and styles meet no others."""
    return f"data:{media_type};base64,{b64encode(content.encode() if isinstance(content, str) else content).decode()}"


def _breakable(text: str) -> Markup:
    """Lets a long setting wrap between its parts, rather than inside one.

    >>> str(_breakable("a<b algorithm.optimizer_options.momentum=0.9"))
    'a&lt;b algorithm.<wbr>optimizer_<wbr>options.<wbr>momentum=0.9'
    """
    words = (
        re.split(r"(?<=\w[.=_/])(?=[^\W\d])", word) if len(word) > _LONG_WORD else [word] for word in text.split(" ")
    )
    return Markup(" ").join(Markup("<wbr>").join(parts) for parts in words)


def _lines(text: str, width: int) -> list[str]:
    """For SVG, which does not wrap."""
    return textwrap.wrap(printable(text), width)


@cache
def _environment() -> Environment:
    loader = PackageLoader("fedpriv.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"data_uri": _data_uri, "breakable": _breakable, "lines": _lines}
    return environment
