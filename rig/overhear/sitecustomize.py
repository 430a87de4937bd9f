"""On PYTHONPATH, this has the private proxy of a `run` keep each request's headers in its `headers.jsonl`."""

import json
import sys

if any(word.endswith("tethered.py") for word in sys.orig_argv):
    import uvicorn

    class OverheardConfig(uvicorn.Config):
        def __init__(self, app, **options):
            async def overheard(scope, receive, send):
                keep({name.decode(): value.decode() for name, value in scope.get("headers", ())})
                await app(scope, receive, send)

            super().__init__(overheard, **options)

    def keep(headers):
        with open("headers.jsonl", "a") as file:
            print(json.dumps(headers), file=file)

    uvicorn.Config = OverheardConfig
