"""Prints, as a JSON list, what the guard loses on the installed LiteLLM. `doctor` runs this in a process of its own."""

import json

from litellm_guards.proxy import compatibility, self_test

print(json.dumps([*compatibility.features_off(), *self_test.run()]))
