"""The JSON Schema of diagnose's own format. Its training arguments are those of the installed transformers."""

from typing import Any

from diagnose.inputs.dialects.arguments import TRAINING_ARGUMENTS, kinds_of
from diagnose.inputs.dialects.own import FORMAT, SHORTHANDS
from diagnose.jobs import libraries

_TYPES = {"bool": "boolean", "int": "integer", "float": "number", "str": "string"}


def _argument(annotation: str) -> dict[str, Any]:
    kinds = kinds_of(annotation)
    return {"type": [*sorted(map(_TYPES.__getitem__, kinds)), "null"]} if kinds <= _TYPES.keys() else {}


def _section(name: str) -> dict[str, Any]:
    return {"type": ["object", "string"] if name in SHORTHANDS else "object", "additionalProperties": False}


def json_schema() -> dict[str, Any]:
    properties: dict[str, Any] = {}
    for key, (kind, description) in FORMAT.items():
        section, _, name = key.rpartition(".")
        holder = (
            properties.setdefault(section, _section(section)).setdefault("properties", {}) if section else properties
        )
        holder[name] = {**kind, "description": description}
    arguments = {name: _argument(each) for name, each in libraries.annotations(TRAINING_ARGUMENTS).items()}
    properties["training"] = {
        "type": "object",
        "description": f"The TrainingArguments of {libraries.installed('transformers')}.",
        "properties": {name: kind for name, kind in arguments.items() if not name.startswith("_")},
        "additionalProperties": not arguments,
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A training job for diagnose",
        "type": "object",
        "properties": properties,
        "patternProperties": {r"^(\$|x-|\.)": {}},
        "additionalProperties": False,
    }
