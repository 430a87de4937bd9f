# cp .env.example .env, set LITELLM_MASTER_KEY in it, then: docker compose up --build
name: litellm-guards

services:
  llama:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: ["--jinja"]
    environment:
      LLAMA_ARG_HF_REPO: ${MODEL:-ggml-org/SmolLM3-3B-GGUF:Q4_K_M}
      LLAMA_ARG_CTX_SIZE: ${WINDOW:-32768}
      LLAMA_ARG_PORT: "8080"
      LLAMA_CACHE: /models
    volumes:
      - models:/models
    healthcheck:
      test: ["CMD", "curl", "--fail", "--silent", "http://127.0.0.1:8080/health"]
      interval: 10s
      start_period: 30m # the first start downloads the model
    restart: unless-stopped

  proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    env_file: .env
    environment:
      LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?set it in .env}
      LLAMA_API_BASE: http://llama:8080/v1
    ports:
      - 127.0.0.1:${PROXY_PORT:-4000}:4000
    volumes:
      - turns:/turns
    depends_on:
      llama:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4000/health/liveliness')"]
      interval: 10s
      start_period: 2m
    restart: unless-stopped

volumes:
  models:
  turns:
