"""A live window, a fitted limit and a thinking budget for self-hosted models behind the LiteLLM proxy."""
