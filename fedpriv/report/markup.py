"""Filling in the templates. Whatever goes into them is escaped, so a user's text stays text."""

import re
import textwrap
from base64 import b64encode
from functools import cache
from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedpriv.report.words import printable

_LONG_WORD = re.compile(r"\S{25,}")  # a shorter one fits any column
_JOINT = re.compile(r"\w[.=_/](?=[^\W\d])")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _data_uri(content: str | bytes, media_type: str) -> str:
    """An image that is a document of its own, so that its ids and styles meet no others."""
    return f"data:{media_type};base64,{b64encode(content.encode() if isinstance(content, str) else content).decode()}"


def _pieces(text: str) -> list[str]:
    """Cut between the parts of a long setting, so that it can wrap there and not inside one.

    >>> _pieces("a.b algorithm.optimizer_options.momentum=0.9")
    ['a.b algorithm.', 'optimizer_', 'options.', 'momentum=0.9']
    """
    cuts = [word.start() + cut.end() for word in _LONG_WORD.finditer(text) for cut in _JOINT.finditer(word[0])]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _lines(text: str, width: int) -> list[str]:
    """For SVG, which does not wrap."""
    return textwrap.wrap(printable(text), width)


@cache
def _environment() -> Environment:
    loader = PackageLoader("fedpriv.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"data_uri": _data_uri, "pieces": _pieces, "lines": _lines}
    return environment
