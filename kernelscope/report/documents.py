"""JSON documents, and their schema."""

import re
from typing import Any

import msgspec

from kernelscope.model.evaluation import Accuracy
from kernelscope.model.fix import Fix
from kernelscope.model.lint import Lint
from kernelscope.model.results import Analysis, Comparison

_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_json(document: Any) -> str:
    text = msgspec.json.format(msgspec.json.encode(document), indent=1).decode()
    # JSON allows these raw, but a terminal that shows the document acts on them.
    return (
        text if text.isascii() and "\x7f" not in text else _UNSAFE.sub(lambda c: f"\\u{ord(c[0]):04x}", text)
    ) + "\n"


def schema() -> dict[str, Any]:
    """Every key is always written, with null for what the input cannot give."""
    references, definitions = msgspec.json.schema_components([Analysis, Comparison, Lint, Fix, Accuracy])
    for definition in definitions.values():
        definition["required"] = list(definition["properties"])
        for entry in definition["properties"].values():
            entry.pop("default", None)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The output of kernelscope analyze, compare, lint, fix and evaluate",
        "anyOf": list(references),
        "$defs": definitions,
    }
