"""The config file as a JSON Schema, for editors."""

import logging
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from gateway.config.base import ConfigSection, ModuleConfig
from gateway.config.registry import ModuleType, find_module_type, get_module_type_names
from gateway.config.worker import WorkerConfig
from gateway.errors import SetupError

log = logging.getLogger(__name__)


class _TomlSchemaGenerator(GenerateJsonSchema):
    """Omits null, which TOML lacks, and forbids the unknown keys that the server warns about."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        json_schema = super().default_schema(schema)
        return {key: value for key, value in json_schema.items() if (key, value) != ("default", None)}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return super().model_schema(schema) | {"additionalProperties": False}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def build_config_schema() -> dict[str, Any]:
    """A module type that cannot be loaded is omitted, with a warning."""
    module_types = {module_type.name: module_type for module_type in _iter_module_types()}
    classes: list[type[ConfigSection]] = [WorkerConfig, ModuleConfig]
    classes += [module_type.config for module_type in module_types.values()]
    references, shared_schema = models_json_schema(
        [(config_class, "validation") for config_class in classes], schema_generator=_TomlSchemaGenerator
    )
    definitions = shared_schema["$defs"]

    def pop_definition(config_class: type[ConfigSection]) -> Any:
        # pydantic qualifies a definition's name if a plugin has a class of the same name.
        return definitions.pop(references[config_class, "validation"]["$ref"].rpartition("/")[2])

    root = pop_definition(WorkerConfig)
    pop_definition(ModuleConfig)
    # The enum is redundant for validation, but gives editors their completions.
    name_schemas = [{"enum": list(module_types)}, *map(_build_name_schema, module_types)]
    root["required"].append("modules")
    root["properties"]["modules"]["minProperties"] = 1
    root["properties"]["modules"]["additionalProperties"] = {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"anyOf": name_schemas}},
        "allOf": [
            {
                "title": name,
                "if": {"required": ["type"], "properties": {"type": _build_name_schema(name)}},
                "then": references[module_type.config, "validation"],
            }
            for name, module_type in module_types.items()
        ],
    }
    return {
        "$schema": _TomlSchemaGenerator.schema_dialect,
        **root,
        "title": "Gateway config",
        "$defs": definitions,
    }


def _iter_module_types() -> Iterator[ModuleType]:
    for name in get_module_type_names():
        try:
            if module_type := find_module_type(name):
                yield module_type
        except SetupError as error:
            log.warning("the schema omits %s: %s", name, error)


def _build_name_schema(name: str) -> dict[str, Any]:
    """Match what `find_module_type` accepts. JSON Schema patterns have no case-insensitive flag."""
    letters = "_*".join(f"[{letter.upper()}{letter.lower()}]" for letter in name)
    return {"type": "string", "pattern": f"^_*{letters}_*$"}
