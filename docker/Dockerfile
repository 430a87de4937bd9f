# Build from the repository's root: docker build -f docker/Dockerfile .
FROM ghcr.io/berriai/litellm:v1.110.4

# The image has no pip. uv leaves its LiteLLM as it is, and adds only what is missing.
RUN --mount=from=ghcr.io/astral-sh/uv:0.11.7,source=/uv,target=/usr/local/bin/uv \
    --mount=type=bind,target=/src \
    uv pip install --no-cache --python /app/.venv/bin/python /src

COPY proxy_config.yaml /app/proxy_config.yaml
CMD ["--config", "/app/proxy_config.yaml", "--port", "4000"]
