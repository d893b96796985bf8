"""The language model's options, which an agent's session sets and a response may override."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from gateway.errors import BadInput
from gateway.protocols.common.schemas import StrictModel
from gateway.protocols.openai.realtime.settings import SessionSettings
from gateway.services.conversation.history import MAX_ITEM_CHARACTERS


class _FunctionName(StrictModel):
    type: Literal["function"] = "function"  # an MCP tool would make the server call a client's URL
    name: Annotated[str, Field(min_length=1, max_length=256)]


class _FunctionTool(_FunctionName):
    description: str | None = None
    parameters: dict[str, Any] | None = None


class LlmOptions(StrictModel):
    instructions: Annotated[str, Field(max_length=MAX_ITEM_CHARACTERS)] | None = None
    tools: Annotated[list[_FunctionTool], Field(max_length=128)] | None = None
    tool_choice: Literal["auto", "none", "required"] | _FunctionName | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: PositiveInt | Literal["inf"] | None = None
    prompt: None = None  # the id of a prompt that OpenAI stores

    def merge_defaults(self, defaults: LlmOptions) -> LlmOptions:
        values = {name: getattr(self, name) for name in LlmOptions.model_fields}
        return defaults.model_copy(
            update={name: value for name, value in values.items() if value is not None}
        )

    def build_tool_fields(self) -> dict[str, Any]:
        """Return the fields of a chat completion request."""
        tools, choice = self.tools or [], self.tool_choice
        if isinstance(choice, _FunctionName):  # more servers support "required" than a named function
            tools, choice = [tool for tool in tools if tool.name == choice.name], "required"
        if choice == "required" and not tools:
            raise BadInput("tool_choice: requires a function that is not in tools", "tool_choice")
        if not tools or choice == "none":  # some servers ignore "none"
            return {}
        functions = [tool.model_dump(exclude={"type"}, exclude_none=True) for tool in tools]
        fields = {
            "tools": [{"type": "function", "function": function} for function in functions],
            "tool_choice": choice,
            "parallel_tool_calls": self.parallel_tool_calls,
        }
        return {name: value for name, value in fields.items() if value is not None}


class AgentSettings(LlmOptions, SessionSettings):
    model_config = SessionSettings.model_config

    IGNORED_FIELDS = ("id", "object", "expires_at", "client_secret", "tracing", "reasoning", "temperature")

    type: Literal["realtime"]
    truncation: Literal["auto", "disabled"] | dict[str, Any] | None = None
