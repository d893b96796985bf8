"""Adds to the OpenAPI document what FastAPI cannot infer: auth schemes, error responses and WebSockets."""

from typing import Any

from gateway.server.route_table import RouteEntry, RouteTable

_ERROR_DESCRIPTIONS = {
    "4XX": "The request is invalid",
    "500": "The model failed",
    "503": "Loading, draining or overloaded; see `Retry-After`",
}


def patch_openapi_schema(document: dict[str, Any], route_table: RouteTable) -> None:
    components = document.setdefault("components", {})
    security_schemes = components.setdefault("securitySchemes", {})
    schemas = components.setdefault("schemas", {})
    for unused_name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused_name, None)
    for entry in route_table.entries:
        security_schemes.update(entry.protocol.auth_scheme.security_schemes)
        schemas[entry.protocol.error_format.schema_name] = entry.protocol.error_format.schema
        for method, operation in document["paths"].get(entry.path_template, {}).items():
            if method.upper() in entry.methods:
                is_public = route_table.is_public(entry.protocol, method.upper(), entry.path_template)
                _patch_operation(operation, entry, is_public)
    websockets = ", ".join(f"`{entry.path_template}`" for entry in route_table.entries if not entry.methods)
    document["info"]["description"] = f"OpenAPI cannot describe the WebSocket routes: {websockets}."


def _patch_operation(operation: dict[str, Any], entry: RouteEntry, is_public: bool) -> None:
    protocol = entry.protocol
    descriptions = {} if entry.path_template in protocol.status_paths else dict(_ERROR_DESCRIPTIONS)
    if not is_public:
        operation["security"] = [{name: []} for name in protocol.auth_scheme.security_schemes]
        descriptions["401"] = "The key is missing or wrong"
    schema = {"$ref": f"#/components/schemas/{protocol.error_format.schema_name}"}
    responses = operation["responses"]
    responses.pop("422", None)
    for status, description in descriptions.items():
        responses.setdefault(
            status, {"description": description, "content": {"application/json": {"schema": schema}}}
        )
