"""The record of which job began a grid, so that no other adds its blocks to it."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Job(NamedTuple):
    """What a grid's numbers depend on.

    Attributes:
        fingerprint: The precision, a dash, and a hash of the models, axes and blocks.
        settings: The grid's attributes, with diffgal's version.
        source: From `source_digest`; empty in the records of 0.1.0.
    """

    fingerprint: str
    settings: Mapping[str, Any]
    source: str = ""

    def to_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_text(cls, text: str) -> "Job":
        return cls(*json.loads(text))

    def conflict(self, wanted: "Job") -> str:
        """Why the `wanted` job can't go on from this one's blocks, and what can; empty if it can."""
        then, now = self.settings["diffgal"], wanted.settings["diffgal"]
        if (then, self.source) != (now, wanted.source):
            maker = f"diffgal {then}" if then != now else f"another revision of diffgal {then}"
            return (
                f"begun by {maker}, whose numbers may differ from this one's ({now}); finish it with that one"
            )
        if self == wanted:
            return ""
        was, asked = (
            {"precision": job.fingerprint.partition("-")[0], **job.settings} for job in (self, wanted)
        )
        changes = [
            f"{key} = {was.get(key, 'none')}, not {asked.get(key, 'none')}"
            for key in was | asked
            if was.get(key) != asked.get(key)
        ]
        cause = "; ".join(changes[:3]) or "other axes, variables, blocks or numbers in its model"
        return f"with {cause}; repeat that run's command to finish it"


@cache
def source_digest() -> str:
    """A hash of the package's code, since two revisions of a clone can have one version."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
