# From the repository root:
#   docker build -f docker/Dockerfile -t gateway:cpu .
#   docker build -f docker/Dockerfile -t gateway:cuda --target cuda .

FROM python:3.14-slim AS tools
RUN pip install --no-cache-dir --root-user-action ignore uv && uv venv /opt/gateway
ENV VIRTUAL_ENV=/opt/gateway UV_CONSTRAINT=requirements.lock UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
WORKDIR /src
COPY pyproject.toml requirements.lock ./
# Piper is GPL. --build-arg EXTRAS="--extra redis" leaves it out. PyAV's wheel also bundles GPL code.
ARG EXTRAS="--extra piper --extra redis"

FROM tools AS cpu-packages
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --torch-backend cpu --requirements pyproject.toml --group moshi $EXTRAS

# torch bundles CUDA 13, but CTranslate2, which runs Whisper, loads the cuBLAS of CUDA 12.
FROM tools AS cuda-packages
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --requirements pyproject.toml --group moshi $EXTRAS nvidia-cublas-cu12

# A separate stage, so that a code change rebuilds and ships only a small layer.
FROM tools AS code
COPY . .
RUN uv pip install --no-deps . && rm /opt/gateway/bin/python*

FROM python:3.14-slim AS base
RUN groupadd --gid 10001 gateway && useradd --uid 10001 --gid gateway --create-home gateway \
    && install -d -o gateway -g gateway /weights /data
ENV PATH=/opt/gateway/bin:$PATH HF_HOME=/weights XDG_DATA_HOME=/data
WORKDIR /data
VOLUME ["/weights", "/data"]
EXPOSE 8080
# The first start downloads the weights.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python", "-I", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["gateway"]
CMD ["worker", "--addr", "0.0.0.0"]

FROM base AS cuda
# Triton, which compiles the attention kernel, builds a small C module when it first runs.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY --from=cuda-packages /opt/gateway /opt/gateway
COPY --from=code /opt/gateway /opt/gateway
ENV LD_LIBRARY_PATH=/opt/gateway/lib/python3.14/site-packages/nvidia/cublas/lib:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility TRITON_CACHE_DIR=/tmp/triton
USER 10001:10001

FROM base AS cpu
COPY --from=cpu-packages /opt/gateway /opt/gateway
COPY --from=code /opt/gateway /opt/gateway
USER 10001:10001
