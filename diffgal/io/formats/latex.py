"""Turn a paper's LaTeX or AASTeX table into lines of plain text.

astropy's reader needs one row a line within a `tabular`, and leaves `$-2.3^{+0.1}_{-0.2}$` as text.
"""

import re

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
    rf"\\(?:hline|(?:top|mid|bottom)rule|tableline|smallskip|end(?:first)?head)|^\s*\[[^]]*(?:pt|ex|mm|em)]"
    rf"|\\(?:noalign|cline|cmidrule|tablenotemark|tablefootmark|vspace|phantom){_BRACED}|\\ph[nsd]\b"
)
_VALUE = r"([\d.]+(?:e[+-]?\d+)?|infty|inf)"
_WITH_ERRORS = re.compile(rf"(-?[\d.]+)(?=[\^_p±])(?:\^\+{_VALUE}|_-{_VALUE}|(?:pm|±){_VALUE})+")


def _cell(text: str) -> str:
    text = re.sub(r"\\(?:nodata|[lc]?dots)", "...", re.sub(rf"\\multicolumn\{{1\}}{_BRACED}", "", text))
    return re.sub(r"(?<=\d) ?x ?10\^", "e", plain_text(text).replace("|", "/"))


def _with_errors(cell: str, is_name: bool) -> list[str]:
    """A value, and its lower and upper errors; above them, the names that CDS would give them."""
    if match := _WITH_ERRORS.fullmatch(cell.replace(" ", "")):
        value, above, below, both = (part and part.replace("infty", "inf") for part in match.groups())
        return [value, below or both or "", above or both or ""]
    return [cell, f"e_{cell}", f"E_{cell}"] if is_name else [cell, "", ""]


def latex_lines(source: str, where: str) -> list[str]:
    """The rows with `|` between their cells, after the caption and notes as comments."""
    notes = re.findall(r"(?<!\\)%(.*)", source)
    source = re.sub(r"(?<!\\)%.*", "", source)
    if len(bodies := _BODY.findall(source)) > 1:
        raise InputError(f"{where} holds {len(bodies)} tables; save each in a file of its own")
    notes += re.findall(rf"\\(?:table)?(?:caption|comments|foot|notetext\{{\w*\}})({_BRACED})", source)
    body = re.sub(rf"\\(?:table)?caption{_BRACED}", "", "".join(bodies[0]) if bodies else source)
    lines = (re.sub(_DECORATION, "", line) for line in re.split(r"\\\\|\\startdata", body))
    rows = [[_cell(" ".join(cell.split())) for cell in re.split(r"(?<!\\)&", line)] for line in lines]
    rows = [row for row in rows if any(row)]
    paired = {i for row in rows for i, cell in enumerate(row) if _with_errors(cell, False)[1]}
    text = [f"# {plain_text(' '.join(note.split()))}\n" for note in notes]
    header = next((row for row in rows if len(row) == max(map(len, rows))), None)
    for row in rows:
        cells = (_with_errors(cell, row is header) if i in paired else [cell] for i, cell in enumerate(row))
        # A line across the table, such as the title of a block, is a comment.
        text.append("# " * (len(row) == 1) + "|".join(cell for group in cells for cell in group) + "\n")
    return text
