# A guarded LiteLLM proxy in front of one server of your own:
#
#   LLAMA_API_BASE=http://127.0.0.1:8080/v1 LITELLM_MASTER_KEY=sk-... litellm --config proxy_config.yaml
#
# Tune it with GUARDS_* variables, or under model_info.guards. docs/reference.md lists them.

litellm_settings:
  callbacks: ["litellm_guards.proxy.guards"]

model_list:
  - model_name: local
    litellm_params:
      model: hosted_vllm/local # llama-server takes any name; vLLM and a router need the model's own
      api_base: os.environ/LLAMA_API_BASE
      api_key: os.environ/LLAMA_API_KEY # may be unset

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
