"""Blocks as one page that needs no network and no script."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from oombench.report.blocks import (
    Anchor,
    Badge,
    Block,
    Frameworks,
    Image,
    Inline,
    Lines,
    Link,
    Mono,
    Pane,
    Strong,
)
from oombench.text import printable


def render(title: str, blocks: Sequence[Block]) -> str:
    jinja = Environment(
        loader=PackageLoader("oombench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters.update(inline=_inline, source=_source, address=_address, kind=_kind, about=_about)
    return printable(jinja.get_template("page.html").render(title=title, blocks=blocks))


def _inline(content: Inline) -> Markup:
    match content:
        case str():
            return escape(content)
        case Mono(text):
            return Markup("<code>{}</code>").format(text)
        case Strong(inner):
            return Markup("<strong>{}</strong>").format(_inline(inner))
        case Link(text, anchor):
            return Markup('<a href="#{}">{}</a>').format(anchor, text)
        case Anchor(name):
            return Markup('<a id="{}"></a>').format(name)
        case Badge(text, tone):
            return Markup('<span class="badge {}">{}</span>').format(tone, text)
        case Lines(lines):
            return Markup("<br>").join(map(_inline, lines))
        case _:
            return Markup().join(map(_inline, content))


def _source(pane: Pane, panes: Sequence[Pane]) -> Markup:
    """Code in colour. Where two panes are much alike, the lines that differ are marked."""
    if pane.language != "python":
        return escape(pane.source)
    bodies = [set(other.source.splitlines()[1:]) for other in panes]
    shared = set.intersection(*bodies) - {""}
    alike = len(shared) >= min(map(len, bodies)) / 2
    coloured = highlight(pane.source, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    lines = zip(pane.source.split("\n"), map(Markup, coloured.split("\n")), strict=False)
    return Markup("\n").join(
        Markup('<span class="line{}">{}</span>').format(
            " differs" if alike and number and line and line not in shared else "", shown
        )
        for number, (line, shown) in enumerate(lines)
    )


def _address(image: Image) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image.svg).decode()


def _about(frameworks: Frameworks | None) -> Markup:
    return (
        Markup(' data-about="{}"').format(" ".join(sorted(frameworks))) if frameworks else Markup()
    )


def _kind(block: Block) -> str:
    return type(block).__name__
