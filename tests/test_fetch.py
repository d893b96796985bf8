"""Hub addresses: read-only caches, Whisper's checkpoint layouts, and unpublished weights."""

import errno
import io
import json
import os
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import torch
from huggingface_hub import constants as hub_constants
from huggingface_hub.hf_api import api as default_client
from safetensors.torch import load_file, save

from gateway.config.base import DIRECTORY, FILE, PathSpec
from gateway.config.fetch import check_path, fetch_path
from gateway.config.modules.whisper import WHISPER_FILES
from gateway.engines.cuda_probe_onnx import PROBE_MODEL
from gateway.engines.scripts.builtin import voice
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.engines.whisper.convert import convert_checkpoint
from gateway.engines.whisper.vocabulary import Vocabulary
from gateway.errors import SetupError
from gateway.utils.cache import convert_once, get_cache_directory
from tests.mock_hub import COMMIT, PINNED_COMMIT, serve_mock_hub

WHISPER_SPEC = PathSpec("model", WHISPER_FILES)


@pytest.fixture(scope="module")
def whisper_tiny_directory():
    return Path(fetch_path("openai/whisper-tiny", WHISPER_SPEC))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_mock_hub() as server:
        url_template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(default_client, "endpoint", server.url)
        monkeypatch.setattr(hub_constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub_constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def simulate_read_only_mount(monkeypatch):
    """Fail as a read-only file system does. Mode bits would not stop a test that runs as root."""
    original_open = os.open

    def raise_read_only(path, *_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    def open_file(path, flags, *args, **options):
        is_write = flags & (os.O_WRONLY | os.O_RDWR)
        return (raise_read_only if is_write else original_open)(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", open_file)
    monkeypatch.setattr(os, "mkdir", raise_read_only)
    monkeypatch.setattr(os, "access", lambda path, mode, **_: not mode & os.W_OK)


def test_warm_read_only_cache_needs_no_write_or_request(hub, tmp_path, monkeypatch):
    path = fetch_path("hf://owner/model/config.json", FILE)  # stores no listing of the repository
    assert path == str(tmp_path / "hub/models--owner--model/snapshots" / COMMIT / "config.json")
    assets_directory = get_cache_directory("tests")
    hub.requests.clear()
    with monkeypatch.context() as patch:
        simulate_read_only_mount(patch)
        assert fetch_path("hf://owner/model/config.json", FILE) == path
        assert fetch_path("hf-snapshot://owner/model", DIRECTORY) == str(Path(path).parent)
        assert get_cache_directory("tests") == assets_directory
        with pytest.raises(SetupError, match=r"absent\.json: cannot be fetched: .*Read-only file system"):
            fetch_path("hf://owner/model/absent.json", FILE)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("expected", "redundant"),
    [
        ("model.safetensors tokenizer.json", "pytorch_model.bin merges.txt tf_model.h5"),
        ("model-1.safetensors model-2.safetensors merges.txt", "pytorch_model.bin model.fp32-1.safetensors"),
        ("model.bin tokenizer.json vocabulary.txt", "model.safetensors pytorch_model.bin"),
        ("pytorch_model.bin merges.txt", "pytorch_model.fp32.bin training_args.bin"),
        ("pytorch_model-1.bin pytorch_model-2.bin tokenizer.json", "merges.txt"),
    ],
)
def test_one_copy_of_whisper_is_downloaded_once(hub, monkeypatch, expected, redundant):
    expected_names = {"config.json", *expected.split()}
    hub.files = dict.fromkeys([*expected_names, *redundant.split()], b"{}")
    assert check_path("owner/model", WHISPER_SPEC) == "owner/model"
    directory = fetch_path("owner/model", WHISPER_SPEC)
    assert {path.name for path in Path(directory).iterdir()} == expected_names
    Path(directory, expected.split()[0]).unlink()  # as after an interrupted download
    assert {path.name for path in Path(fetch_path("owner/model", WHISPER_SPEC)).iterdir()} == expected_names
    hub.requests.clear()
    assert fetch_path("owner/model", WHISPER_SPEC) == directory
    with monkeypatch.context() as patch:
        simulate_read_only_mount(patch)
        assert fetch_path("owner/model", WHISPER_SPEC) == directory
    assert hub.requests == []


def test_legacy_whisper_layout_loads_and_then_needs_no_write(
    whisper_tiny_directory, hub, tmp_path, monkeypatch
):
    """Only .bin weights, merges.txt in place of tokenizer.json, and no generation_config.json."""
    monkeypatch.setattr(hub_constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    files = {path.name: path.read_bytes() for path in whisper_tiny_directory.glob("*.json")}
    merges = json.loads(files.pop("tokenizer.json"))["model"]["merges"]
    language_ids = json.loads(files.pop("generation_config.json"))["lang_to_id"]
    torch.save(load_file(whisper_tiny_directory / "model.safetensors"), weights := io.BytesIO())
    merges_text = "\n".join(["#version: 0.2", *merges, ""])
    hub.files = files | {"pytorch_model.bin": weights.getvalue(), "merges.txt": merges_text.encode()}

    directory = convert_checkpoint(Path(fetch_path("owner/model", WHISPER_SPEC)))
    checkpoint, expected = WhisperCheckpoint(directory), Vocabulary(whisper_tiny_directory)
    assert checkpoint.vocabulary.languages == expected.languages
    assert checkpoint.vocabulary.suppressed_tokens == expected.suppressed_tokens
    assert checkpoint.vocabulary.encode_prompt("Crème brûlée") == expected.encode_prompt("Crème brûlée")
    features = ctranslate2.StorageView.from_array(np.zeros((1, 80, 3000), np.float32))
    (scores,) = ctranslate2.models.Whisper(str(directory), compute_type="int8").detect_language(features)
    assert {token for token, _ in scores} == set(language_ids)

    with monkeypatch.context() as patch:
        simulate_read_only_mount(patch)
        assert convert_checkpoint(Path(fetch_path("owner/model", WHISPER_SPEC))) == directory


@pytest.mark.parametrize(
    "load",
    [
        lambda: voice.init({}),
        lambda: check_path("hf://kyutai/unmute-voice-cloning/e9d43d50_500_mimi_voice.safetensors", FILE),
        lambda: fetch_path("hf://kyutai/tts-1.6b-en_fr/1e68beda_240_mimi_voice.safetensors", FILE),
    ],
    ids=["script default", "validate", "model repository"],
)
def test_kyutai_voice_encoder_is_reported_as_unreleased(hub, load):
    with pytest.raises(SetupError, match="Kyutai has not released this voice encoder") as raised:
        load()
    assert "HF_TOKEN" not in str(raised.value)


def test_other_private_repositories_suggest_a_token(hub):
    with pytest.raises(SetupError, match="a private one needs HF_TOKEN"):
        fetch_path("hf://owner/private/config.json", FILE)


@pytest.mark.parametrize("revision", ["v1", "refs%2Fpr%2F1", PINNED_COMMIT])
@pytest.mark.parametrize(
    ("template", "spec"),
    [
        ("hf://owner/model{}/a@240.json", FILE),
        ("hf-snapshot://owner/model{}/*.json", DIRECTORY),
        ("owner/model{}", WHISPER_SPEC),
    ],
)
def test_a_revision_selects_its_commit_and_is_cached(hub, template, spec, revision):
    hub.files, address = {"a@240.json": b"{}"}, template.format(f"@{revision}")
    assert COMMIT in fetch_path(template.format(""), spec)
    assert check_path(address, spec) == address
    assert PINNED_COMMIT in (path := fetch_path(address, spec))
    hub.requests.clear()
    assert (fetch_path(address, spec), hub.requests) == (path, [])
    for action in (check_path, fetch_path):
        with pytest.raises(SetupError, match="no such revision"):
            action(template.format("@absent"), spec)


def serialize_weights(name):
    tensors = {"weight": torch.ones(100)}
    torch.save(tensors, archive := io.BytesIO())
    return {".safetensors": save(tensors), ".onnx": PROBE_MODEL, ".pth": archive.getvalue()}.get(
        Path(name).suffix, b"other"
    )


@pytest.mark.parametrize(
    ("address", "name"),
    [
        *((f"hf://owner/model/{name}", name) for name in ("a.safetensors", "a.onnx", "a.pth")),
        ("hf-snapshot://owner/model", "a.data"),
    ],
)
def test_a_truncated_cached_file_is_named_and_can_be_downloaded_again(hub, tmp_path, address, name):
    hub.files = {name: (data := serialize_weights(name))}
    fetch_path(address, FILE)
    blob = next(tmp_path.rglob(name)).resolve()
    for size in (len(data) - 1, len(data) // 2, 0):
        os.truncate(blob, size)
        for action in (check_path, fetch_path):
            with pytest.raises(SetupError, match=f"cached {name} of owner/model is truncated; delete {blob}"):
                action(address, FILE)
    blob.unlink()
    fetch_path(address, FILE)
    assert blob.read_bytes() == data


def test_truncated_local_weights_are_named_unless_the_model_does_not_use_them(tmp_path):
    data = serialize_weights("model.safetensors")
    (tmp_path / "other.safetensors").write_bytes(data[:-1])
    (path := tmp_path / "model.safetensors").write_bytes(data)
    assert fetch_path(str(tmp_path), WHISPER_SPEC) == str(tmp_path)
    path.write_bytes(data[:20])
    for address, spec in ((tmp_path, WHISPER_SPEC), (path, FILE)):
        with pytest.raises(SetupError, match=f"{path} is truncated"):
            check_path(str(address), spec)


def test_a_truncated_conversion_is_repeated(tmp_path, monkeypatch):
    def convert(directory):
        directory.mkdir()
        (directory / "model.data").write_text("weights")

    monkeypatch.setattr("gateway.utils.cache.get_cache_directory", lambda name: tmp_path)
    os.truncate(convert_once([], "test", convert) / "model.data", 3)
    assert (convert_once([], "test", convert) / "model.data").read_text() == "weights"
