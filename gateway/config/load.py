"""Reads and validates a config file, and reports all of its errors. It opens no other file."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

import tomli
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.address import parse_hub_address
from gateway.config.base import SECRET, ConfigSection, ModuleConfig, PathSpec, map_marked_strings
from gateway.config.modules.agent import AgentConfig
from gateway.config.registry import (
    find_module_type,
    get_module_type,
    get_module_type_names,
    is_module_type_name,
)
from gateway.config.worker import ApiKeyConfig, WorkerConfig
from gateway.errors import SetupError

_VARIABLE = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*)")
# Also matches "${KEY}", which would be a guessable API key if it were taken literally.
_SECRET_VARIABLE = re.compile(r"\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?")
RESERVED_ROUTE = re.compile(
    r"/(health|health/live|metrics|api/build_info|api/modules_info|docs|console(/.*)?|openapi\.json|v1/.*"
    r"|dev/captioned_speech)"
)


@dataclass
class ValidationReport:
    """The messages about one file. Each starts with the file's path and the dotted key."""

    file: Path
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unknown_keys: list[str] = field(default_factory=list)

    def format_message(self, key: str, message: str) -> str:
        return f"{self.file}: {key}: {message}" if key else f"{self.file}: {message}"

    def add_error(self, key: str, message: str) -> None:
        self.errors.append(self.format_message(key, message))


def read_config(
    file: Path, *, require_variables: bool = True
) -> tuple[WorkerConfig | None, ValidationReport]:
    """Return the valid sections, for further checks. Serve them only if the report has no errors.

    Without `require_variables`, an unset environment variable is a warning.
    """
    report = ValidationReport(file)
    try:
        document = tomli.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        report.add_error("", f"cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        report.add_error("", f"line {line_number} is not UTF-8; save the file as UTF-8")
    except tomli.TOMLDecodeError as error:
        report.add_error("", f"line {error.lineno}, column {error.colno}: not valid TOML: {error.msg}")
    else:
        config = _expand_variables(_parse_document(document, report), report, require_variables)
        _check_duplicate_api_keys(config.keys, report)
        return config, report
    return None, report


def _parse_document(document: dict[str, Any], report: ValidationReport) -> WorkerConfig:
    _check_top_level_tables(document, report)
    module_tables = document.pop("modules") if isinstance(document.get("modules"), dict) else {}
    config = _validate_section(WorkerConfig, document, "", report) or WorkerConfig(authorized_ids=[])
    modules = {
        name: module
        for name, table in module_tables.items()
        if (module := _parse_module(table, f"modules.{name}", report))
    }
    _check_routes(modules, report)
    _check_agents(modules, report)
    for name, module in modules.items():
        if (fallback_name := module.fallback_module_name) is None:
            continue
        fallback, key = modules.get(fallback_name), f"modules.{name}.fallback"
        if get_module_type(module).task == "tts":
            if not (fallback and get_module_type(fallback).task == "tts"):
                report.add_error(key, f"no text-to-speech module is named {fallback_name!r}")
        elif not (fallback and fallback.type == "Whisper"):
            report.add_error(key, f"no Whisper module is named {fallback_name!r}")
    for alias, name in config.openai.model_aliases.items():
        if name not in module_tables:
            report.add_error(f"openai.model_aliases.{alias}", f"no module is named {name!r}")
    for key_name, api_key in config.keys.items():
        for name in api_key.modules or []:
            if name not in module_tables:
                report.add_error(f"keys.{key_name}.modules", f"no module is named {name!r}")
    for name, module in modules.items():
        if config.cluster.redis_url and get_module_type(module).task == "codec" and not module.preload:
            report.add_error(
                f"modules.{name}.preload", "must be true for rooms that cluster.redis_url shares"
            )
    return config.model_copy(update={"modules": modules})


def _check_top_level_tables(document: dict[str, Any], report: ValidationReport) -> None:
    """Report each unknown table and remove it from `document`. Ignoring one would drop all of its keys."""
    known_names = WorkerConfig.model_fields
    for name in [name for name, value in document.items() if name not in known_names and _is_table(value)]:
        del document[name]
        report.add_error(name, "unknown table" + _format_suggestion(name, known_names))
    if document.get("modules", {}) == {}:
        report.add_error("modules", "no module is defined; add a table [modules.NAME]")


def _is_table(value: Any) -> bool:
    """Return True for a TOML table or an array of tables."""
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def _parse_module(table: Any, key: str, report: ValidationReport) -> ModuleConfig | None:
    if not isinstance(table, dict):
        report.add_error(key, "must be a table; start each module with a line like [modules.NAME]")
        return None
    try:
        module_type = find_module_type(str(table.get("type", "")))
    except SetupError as error:
        report.add_error(f"{key}.type", str(error))
        return None
    if module_type is None:
        reason = f"unknown type {table['type']!r}" if "type" in table else "missing"
        report.add_error(f"{key}.type", f"{reason}; allowed: {', '.join(get_module_type_names())}")
        return None
    return _validate_section(module_type.config, table | {"type": module_type.name}, key, report)


def _validate_section[T: ConfigSection](
    section_class: type[T], table: dict[str, Any], key: str, report: ValidationReport
) -> T | None:
    try:
        section = section_class.model_validate(table)
    except ValidationError as validation_error:
        for error in validation_error.errors():
            report.add_error(_join_key(key, *error["loc"]), _describe_error(error, section_class))
        return None
    for unknown_key, message, value in _iter_unknown_keys(section, key):
        if isinstance(value, dict) and is_module_type_name(str(value.get("type"))):
            report.add_error(unknown_key, "a module must be directly under modules, as [modules.NAME]")
        else:
            report.unknown_keys.append(report.format_message(unknown_key, message))
    return section


def _describe_error(error: ErrorDetails, section_class: type[ConfigSection]) -> str:
    value, location = error["input"], error["loc"]
    if error["type"] == "missing":
        match = _find_close_match(str(location[-1]), value if isinstance(value, dict) else [], cutoff=0.8)
        return "missing, and required" + (f" (the file has {match!r})" if match else "")
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    message = re.sub(r"a valid dictionary.*", "a table", message)
    # Under `keys`, an API key may have been written in place of its table.
    may_hold_secret = isinstance(value, dict) or "keys" in location or _is_secret(section_class, location)
    return message if may_hold_secret else f"{message}; got {value!r}"


def _is_secret(annotation: Any, location: Sequence[str | int]) -> bool:
    """Return whether `location`, within a value of the type `annotation`, is under a key marked SECRET."""
    if not location:
        return False
    if isinstance(annotation, type) and issubclass(annotation, ConfigSection):
        if (field_info := annotation.model_fields.get(str(location[0]))) is None:
            return False
        return SECRET in field_info.metadata or _is_secret(field_info.annotation, location[1:])
    item_location = location[1:] if get_origin(annotation) in (dict, list) else location
    return any(_is_secret(argument, item_location) for argument in get_args(annotation))


def _iter_unknown_keys(value: Any, key: str) -> Iterator[tuple[str, str, Any]]:
    """Yield the dotted key, a message and the value of each unknown key."""
    if isinstance(value, ConfigSection):
        known_names = type(value).model_fields
        for name, item in (value.model_extra or {}).items():
            yield _join_key(key, name), "unknown key" + _format_suggestion(name, known_names), item
        value = {name: getattr(value, name) for name in known_names}
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_unknown_keys(item, _join_key(key, name))


def _check_routes(modules: dict[str, ModuleConfig], report: ValidationReport) -> None:
    names_by_route: dict[str, str] = {}
    for name, module in modules.items():
        for route, key in module.get_routes().items():
            if RESERVED_ROUTE.fullmatch(route):
                report.add_error(f"modules.{name}.{key}", f"route {route} is reserved by the server")
            elif (first_name := names_by_route.setdefault(route, name)) != name:
                report.add_error(
                    f"modules.{name}.{key}", f"route {route} is also used by modules.{first_name}"
                )


def _check_agents(modules: dict[str, ModuleConfig], report: ValidationReport) -> None:
    for name, module in modules.items():
        if not isinstance(module, AgentConfig):
            continue
        for task, description in (("stt", "speech-to-text"), ("tts", "text-to-speech")):
            names = [key for key, other in modules.items() if get_module_type(other).task == task]
            if (requested := getattr(module, task)) is None and not names:
                report.add_error(f"modules.{name}", f"an Agent needs a {description} module")
            elif requested is not None and requested not in names:
                report.add_error(f"modules.{name}.{task}", f"no {description} module is named {requested!r}")


def _check_duplicate_api_keys(api_keys: dict[str, ApiKeyConfig], report: ValidationReport) -> None:
    names_by_key: dict[str, str] = {}
    for name, api_key in api_keys.items():
        if name == "unnamed":
            report.add_error("keys.unnamed", "this name is reserved for the keys in authorized_ids")
        if (first_name := names_by_key.setdefault(api_key.key, name)) != name:
            report.add_error(f"keys.{name}.key", f"is the same key as that of keys.{first_name}")


def _expand_variables(
    config: WorkerConfig, report: ValidationReport, require_variables: bool
) -> WorkerConfig:
    """Substitute environment variables in the marked keys, and check the syntax of hub addresses."""
    variable_messages = report.errors if require_variables else report.warnings

    def expand_value(value: str, spec: PathSpec, key: str) -> str:
        def get_variable(match: re.Match[str]) -> str:
            variable = os.environ.get(match[1])
            if variable is None or (spec.kind == "secret" and not variable.strip()):
                state = "not set" if variable is None else "empty"
                message = f"the environment variable {match[1]} is {state}"
                variable_messages.append(report.format_message(key, message))
                return match[0]
            return variable

        if spec.kind == "secret":
            if not value.strip():
                report.add_error(key, "must not be empty")
            # Only a whole value is substituted, because a literal secret may contain "$".
            # A variable that was filled from a file often ends with a newline.
            return get_variable(match).strip() if (match := _SECRET_VARIABLE.fullmatch(value)) else value
        if not value.startswith("hf://"):
            value = _VARIABLE.sub(get_variable, value)
        try:
            parse_hub_address(value, spec)
        except SetupError as error:
            report.add_error(key, str(error))
        return value

    return map_marked_strings(config, expand_value)


def _find_close_match(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(get_close_matches(name.lower(), list(candidates), 1, cutoff)), None)


def _format_suggestion(name: str, candidates: Iterable[str]) -> str:
    match = _find_close_match(name, candidates)
    return f"; did you mean {match!r}?" if match else ""


def _join_key(*parts: str | int) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
