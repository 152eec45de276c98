"""The CPU table as an SVG bar chart that reads on a light or a dark page."""

from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from .figures import TUNED_PEERS, Figure, Row, number

WIDTH, LEFT, LONGEST_BAR, LINE, HEADING = 640, 96, 440, 20, 34

DOCUMENT = """\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" \
viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>{title}</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="600">{title}</text>
<text x="16" y="44" fill="#57606a">Less is better. Bars are medians; lines span the rounds.</text>
{body}
</svg>
"""


def svg(rows: Sequence[Row]) -> str:
    """Each row has a scale of its own. Squid is left out, as it would dwarf the rest."""
    body, top = [], 44
    for row in rows:
        figures = {name: cell for name, cell in row.cells.items()
                   if name in ("keepwarm", *TUNED_PEERS) and isinstance(cell, Figure)}
        top += HEADING
        body.append(f'<text x="16" y="{top - 6}" font-weight="600">{escape(row.label)}</text>')
        body += _bars(figures, top)
        top += LINE * len(figures)
    return DOCUMENT.format(width=WIDTH, height=top + 14, title=escape(rows[0].table),
                           body="\n".join(body))


def _bars(figures: dict[str, Figure], top: int) -> Iterator[str]:
    scale = LONGEST_BAR / max((max(figure.samples) for figure in figures.values()), default=1)
    for index, (name, figure) in enumerate(figures.items()):
        y = top + LINE * index
        low, high = (LEFT + scale * edge(figure.samples) for edge in (min, max))
        colour = "#e8590c" if name == "keepwarm" else "#adb5bd"
        yield f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>'
        yield (f'<rect x="{LEFT}" y="{y + 1}" width="{scale * figure.median:.1f}" height="15" '
               f'fill="{colour}"/>')
        yield f'<path d="M{low:.1f} {y + 8.5}H{high:.1f}" stroke="#24292f"/>'
        yield f'<text x="{high + 6:.1f}" y="{y + 13}">{number(figure.median)}</text>'
