"""The httpx transport below LiteLLM, and the way that a guarded turn takes through it.

`transport` takes a request from LiteLLM. `sender` sends each generation to the server, and `reply` turns the response
into events. `driver` feeds those to the `TurnLoop`. What the turn releases goes back to LiteLLM through `stream`, or
through `collect` for a client that doesn't stream. In observe mode, `listener` stands in for all but the transport.
"""
