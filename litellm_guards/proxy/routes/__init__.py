"""The routes that the guard adds to the proxy, or puts in front of LiteLLM's own."""
