"""The base classes of config sections, and the markers for keys that hold paths or secrets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

DEFAULT_PAUSE_SECONDS = 0.6  # of silence that ends an utterance

# Glob patterns. Of a nested tuple, only the first pattern that matches a file applies.
type FilePatterns = tuple[str | tuple[str, ...], ...]


@dataclass(frozen=True)
class PathSpec:
    """`Annotated` metadata for a key whose strings may hold `$VAR` and hub addresses."""

    kind: Literal[
        "text", "secret", "file", "optional_file", "directory", "model", "script_value", "table_or_file"
    ]
    patterns: FilePatterns = ()  # the files to fetch if a snapshot address has no pattern. Empty: all
    sidecar_suffixes: tuple[str, ...] = ()  # PATH + suffix is also required, and is fetched with PATH


TEXT = PathSpec("text")
SECRET = PathSpec("secret")
FILE = PathSpec("file")
DIRECTORY = PathSpec("directory")

DEFAULT_FIRST_AUDIO_TIMEOUT_SECONDS = 60.0


def _check_route(route: str) -> str:
    if not route.startswith("/") or any(char in "{}?#" or char.isspace() for char in route):
        raise ValueError("must start with / and contain neither whitespace nor any of {}?#")
    return route


Route = Annotated[str, AfterValidator(_check_route)]
_NonBlank = Annotated[str, Field(pattern=r"\S", max_length=200)]
LexiconEntries = dict[_NonBlank, _NonBlank]  # written form -> respelling, or /phonemes/
Dtype = Literal["bf16", "f16", "f32"]


class ConfigSection(BaseModel):
    # Unknown keys are kept so that they can be reported. Validators are built on first use, for startup time.
    model_config = ConfigDict(strict=True, extra="allow", frozen=True, defer_build=True)


class ModuleConfig(ConfigSection):
    has_background_threads: ClassVar[bool] = False  # its engine lowers the priority of work that is not due

    type: str
    public: bool = False
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    threads: PositiveInt | None = None
    preload: bool = True  # False: the engine starts at the first request
    idle_unload_s: PositiveFloat | None = None

    @property
    def slot_count(self) -> int:
        raise NotImplementedError

    def get_routes(self) -> dict[str, str]:
        """Map each route of the module to the config key that sets it."""
        raise NotImplementedError

    @property
    def fallback_module_name(self) -> str | None:
        """The module that serves the languages which this one lacks."""
        return None

    def get_public_routes(self) -> list[str]:
        """Return the routes that need no API key."""
        return list(self.get_routes()) if self.public else []


class PathModuleConfig(ModuleConfig):
    """A module that is served at `path`, with `batch_size` slots."""

    path: Route
    batch_size: PositiveInt = 64

    @property
    def slot_count(self) -> int:
        return self.batch_size

    def get_routes(self) -> dict[str, str]:
        return {self.path: "path"}


class OfflineSttModuleConfig(PathModuleConfig):
    """A module whose model transcribes whole utterances, which the VAD delimits."""

    language: str | None = None
    pause_s: PositiveFloat = DEFAULT_PAUSE_SECONDS
    keywords: list[str] = Field(default_factory=list)  # added to those of every request
    turn_model: Annotated[str | None, FILE] = None  # Smart Turn's ONNX file


class TtsModuleConfig(PathModuleConfig):
    """A text-to-speech module."""

    voice_aliases: dict[str, str] = Field(default_factory=dict)
    clips_dir: Annotated[str | None, DIRECTORY] = None  # NAME.wav and NAME.txt pairs, cloned at startup
    voices_file: Annotated[str | None, FILE] = None  # a voices.json that lists clips to clone at startup
    max_pending: PositiveInt | None = None  # requests that have no audio yet. None: the slot count
    first_audio_s: PositiveFloat = DEFAULT_FIRST_AUDIO_TIMEOUT_SECONDS
    normalize: bool = True  # whether the text front end verbalizes numbers and removes markup
    lexicon: Annotated[LexiconEntries | str, PathSpec("table_or_file")] = Field(default_factory=dict)
    fallback: str | None = None  # the module for the voices and languages that this one lacks

    @property
    def fallback_module_name(self) -> str | None:
        return self.fallback

    def get_voice_aliases(self) -> dict[str, str]:
        return self.voice_aliases


class CloningTtsModuleConfig(TtsModuleConfig):
    """A text-to-speech module whose `voices` are clips to clone."""

    voices: Annotated[dict[str, str], FILE] = Field(default_factory=dict)
    transcripts: dict[str, str] = Field(default_factory=dict)
    default_voice: str | None = None

    @model_validator(mode="after")
    def _check_transcripts(self) -> Self:
        if unknown_voices := sorted(self.transcripts.keys() - self.voices.keys()):
            raise ValueError(f"transcripts: {unknown_voices[0]!r} is not in voices")
        return self


def expand_voice_names(voices: Any, get_address: Callable[[str], str | None], expected: str) -> Any:
    """Replace the catalog names in a list, or among a table's values, with their hub addresses."""
    if isinstance(voices, list):
        if unknown_names := [name for name in voices if not (isinstance(name, str) and get_address(name))]:
            raise ValueError(f"{unknown_names[0]!r} must be {expected}; a file needs a table: NAME = PATH")
        voices = {name: name for name in voices}
    if not isinstance(voices, dict):
        return voices
    return {name: (isinstance(path, str) and get_address(path)) or path for name, path in voices.items()}


def map_marked_strings[T: ConfigSection](
    section: T, transform: Callable[[str, PathSpec, str], str], key_prefix: str = ""
) -> T:
    """Copy `section`, replacing each string of a marked key with `transform(string, spec, dotted key)`."""

    def map_value(value: Any, spec: PathSpec | None, key: str) -> Any:
        match value:
            case ConfigSection():
                return map_marked_strings(value, transform, f"{key}.")
            case dict() if spec and spec.kind == "table_or_file":
                return value
            case dict():
                return {name: map_value(item, spec, f"{key}.{name}") for name, item in value.items()}
            case list():
                return [map_value(item, spec, f"{key}[{index}]") for index, item in enumerate(value)]
            case str() if spec:
                return transform(value, FILE if spec.kind == "table_or_file" else spec, key)
        return value

    update = {}
    for name, field_info in type(section).model_fields.items():
        spec = next((item for item in field_info.metadata if isinstance(item, PathSpec)), None)
        update[name] = map_value(getattr(section, name), spec, key_prefix + name)
    return section.model_copy(update=update)
