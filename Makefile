# Needs Python and make, nothing else: uv comes from pip when it is not on the PATH.
UV := $(shell command -v uv || echo .uv/bin/uv)
# Compiled now, because otherwise each start compiles torch again wherever Python may not write bytecode.
INSTALL := $(UV) pip install --python .venv --compile-bytecode --constraint requirements.lock --group moshi
MOSHI_SERVER ?= moshi-server

.PHONY: run setup test test-browser test-cluster test-accuracy accuracy accuracy-tts accuracy-protocols lint conformance interop soak bench bench-gpu lock

run: .venv/.run
	.venv/bin/gateway worker $(ARGS)

setup: .venv/.setup

test: setup
	.venv/bin/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-browser: setup
	.venv/bin/pytest tests/browser $(ARGS)

test-cluster: setup
	.venv/bin/pytest tests/cluster $(ARGS)

# Parakeet and Whisper on real speech, against recorded limits: make test-accuracy CORPUS=DIRECTORY
test-accuracy: setup
	CORPUS=$(or $(CORPUS),$(error set CORPUS to the speech corpus)) .venv/bin/pytest tests/accuracy $(ARGS)

# The voices, the protocols, and then every set beside faster-whisper: make accuracy CORPUS=DIRECTORY ARGS="--engine parakeet"
accuracy: setup accuracy-tts accuracy-protocols
	.venv/bin/python -m bench.accuracy $(or $(CORPUS),$(error set CORPUS to the speech corpus)) $(ARGS)

# The same clips through every protocol: make accuracy-protocols CORPUS=DIRECTORY PROTOCOL_ARGS="--engine parakeet"
accuracy-protocols: setup
	.venv/bin/python -m bench.accuracy.protocols $(or $(CORPUS),$(error set CORPUS to the speech corpus)) $(PROTOCOL_ARGS)

# Each voice's speech, transcribed by Parakeet. KOKORO_VOICES is a directory that replaces the hub's voices.
accuracy-tts: setup
	.venv/bin/python -m bench.accuracy.round_trip $(if $(KOKORO_VOICES),--kokoro-voices $(KOKORO_VOICES))

# Compares with the real moshi-server: make conformance MOSHI_SERVER=PATH. RECORD=1 renews the recordings.
conformance: setup
	MOSHI_SERVER=$(MOSHI_SERVER) .venv/bin/pytest tests/conformance $(ARGS)

# Pipecat and LiveKit pin versions of their own, so they get an environment of their own.
interop: setup
	$(UV) venv --quiet --allow-existing .interop
	$(UV) pip install --python .interop --upgrade --requirements tests/interop/requirements.txt
	INTEROP_PYTHON=.interop/bin/python .venv/bin/pytest tests/interop/frameworks.py tests/interop/agent_frameworks.py \
		tests/interop/deepgram_services.py

soak: setup
	.venv/bin/python -m bench.soak $(ARGS)

bench: setup
	.venv/bin/python -m bench $(ARGS)

# Needs no download. Without a GPU, it rehearses every stage at a reduced shape.
bench-gpu: setup
	.venv/bin/python -m bench.gpu $(ARGS)

# Moves every dependency to its latest release.
lock: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group moshi --group dev --universal --upgrade \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/.run: pyproject.toml requirements.lock | .venv
	$(INSTALL) --editable ".[piper]"
	touch $@

.venv/.setup: pyproject.toml requirements.lock | .venv
	$(INSTALL) --editable . --requirements pyproject.toml --all-extras --group dev
	touch $@ .venv/.run

.venv: | $(UV)
	$(UV) venv --quiet

.uv/bin/uv:
	python3 -m pip install --quiet --target .uv uv
