"""Turn a paper's LaTeX or AASTeX table into lines of plain text.

astropy's reader needs one row a line within a `tabular`, and leaves `$-2.3^{+0.1}_{-0.2}$` as text.
"""

import re
from itertools import pairwise

from diffgal.errors import InputError
from diffgal.io.formats.units import plain_text

LATEX = re.compile(r"(?m)^[^#\n]*(?:\\begin\{(?:tabular|deluxetable|longtable)|\\startdata|&.*\\\\\s*$)")

_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_BODY = re.compile(
    rf"\\begin\{{(?:tabular[*x]?|longtable)\}}(?:\[\w*]|{_BRACED})*(.*?)\\end\{{(?:tabular|longtable)"
    r"|\\tablehead(.*?)\\enddata",
    re.DOTALL,
)
_DECORATION = (
    r"\\(?:hline|(?:top|mid|bottom)rule|tableline|smallskip|(?:decimal)?colnumbers|decimals|end(?:first)?head)"
    r"|^\s*\[[^]]*(?:pt|ex|mm|em)]"
    rf"|\\(?:noalign|cline|cmidrule|tablenotemark|tablefootmark|vspace|phantom){_BRACED}|\\ph[nsd]\b"
)
_VALUE = r"([\d.]+(?:e[+-]?\d+)?|inf)"
_WITH_ERRORS = re.compile(rf"\(?(-?[\d.]+(?:e[+-]?\d+)?)(?:\^\+?{_VALUE}|_-?{_VALUE}|(?:pm|±){_VALUE})+\)?")
# A mark after a number, that is neither its exponent nor its error.
_FOOTNOTE = r"(?<=\d) ?\^(?:[a-z,*†‡]|d?dagger|star)+(?<!inf)(?<!infty)$|(?<=\d)\^[a-z](?=[\^_]|pm)"


def _cell(text: str) -> str:
    text = re.sub(rf"\\multi(?:column\{{1\}}|row{_BRACED}){_BRACED}", "", text)
    text = re.sub(r"\\(?:nodata|[lc]?dots)", "...", text)
    text = re.sub(_FOOTNOTE, "", plain_text(text).replace("|", "/"))
    text = re.sub(
        r"^([<≤]? ?)10\^(?=-?\d+$)", r"\g<1>1e", re.sub(r"(?<=[\d)]) ?(?:x|×|cdot) ?10\^", "e", text)
    )
    return re.sub(r"^(-?\d*\.\d+)\^\d$", r"\1", text)


def _with_errors(cell: str, is_name: bool) -> list[str]:
    """A value, and its lower and upper errors; above them, the names that CDS would give them."""
    text = cell.replace(" ", "").replace("infty", "inf")
    # One power of ten, at the end, is that of all three.
    text, power = shared.groups() if (shared := re.fullmatch(r"([^e]*)(e[+-]?\d+)", text)) else (text, "")
    if (match := _WITH_ERRORS.fullmatch(text)) and (match[4] or match[3] or "^+" in text):
        value, above, below, both = match.groups("")
        # In 0.002 ± 3e-4 it is not.
        value += power * (not both or ")" in text or float(both) < 10 * abs(float(value)))
        return [
            value,
            *(error + power * (error not in ("", "inf")) for error in (below or both, above or both)),
        ]
    return [cell, f"e_{cell}", f"E_{cell}"] if is_name else [cell, "", ""]


def latex_lines(source: str, where: str) -> list[str]:
    """The rows with `|` between their cells, after the caption and notes as comments."""
    notes = re.findall(r"(?<!\\)%(.*)", source)
    source = re.sub(r"(?<!\\)%.*", "", source)
    if len(bodies := _BODY.findall(source)) > 1:
        raise InputError(f"{where} holds {len(bodies)} tables; save each in a file of its own")
    notes += re.findall(rf"\\(?:table)?(?:caption|comments|foot|notetext\{{\w*\}})({_BRACED})", source)
    body = re.sub(rf"\\(?:table)?caption{_BRACED}", "", "".join(bodies[0]) if bodies else source)
    body = re.sub(r"\\substack\{([^\\]*)\\\\([^}]*)\}", r"^{\1}_{\2}", body)
    # A block's title has a line of its own.
    body = re.sub(rf"\\(?:cutinhead|sidehead)({_BRACED})", r"\\\\\1\\\\", body)
    lines = (re.sub(_DECORATION, "", line) for line in re.split(r"\\\\|\\startdata", body))
    lines = (line if "&" in line else re.sub(rf"\\multicolumn{_BRACED}{_BRACED}", "", line) for line in lines)
    rows = [[_cell(" ".join(cell.split())) for cell in re.split(r"(?<!\\)&", line)] for line in lines]
    rows = [row for row in rows if any(row)]
    # A paper gives a block's redshift or name in its first row only.
    body_rows = [row for row in rows if any(re.match(r"[-<(]*\d*\.\d", cell) for cell in row[1:])]
    for above, row in pairwise(body_rows if body_rows and body_rows[0][0] else ()):
        row[0] = row[0] or above[0]
    paired = {i for row in rows for i, cell in enumerate(row) if _with_errors(cell, False)[1]}
    text = [f"# {plain_text(' '.join(note.split()))}\n" for note in notes]
    header = next((row for row in rows if len(row) == max(map(len, rows))), None)
    for row in rows:
        cells = (_with_errors(cell, row is header) if i in paired else [cell] for i, cell in enumerate(row))
        # A line across the table, such as the title of a block, is a comment.
        text.append("# " * (len(row) == 1) + "|".join(cell for group in cells for cell in group) + "\n")
    return text
