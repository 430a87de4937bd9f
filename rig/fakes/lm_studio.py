"""LM Studio, which runs only on a desktop, as its docs and its users' reports describe it."""

from aiohttp import web

from rig.fakes.generic import FakeServer, Json


class FakeLmStudio(FakeServer):
    owner = "organization_owner"
    is_loaded = True
    has_v1_api = True
    """False for a release before 0.4."""

    async def other_route(self, path: str, body: Json) -> web.Response:
        model: Json = {"max_context_length": 262144}
        if path == "/api/v1/models" and self.has_v1_api:
            copies = [{"id": "model", "config": {"context_length": self.window}}] if self.is_loaded else []
            other = {"key": "other", "loaded_instances": [{"id": "other", "config": {"context_length": 512}}]}
            return web.json_response({"models": [other, model | {"key": "model", "loaded_instances": copies}]})
        if path == "/api/v0/models":
            loaded = {"loaded_context_length": self.window} if self.is_loaded else {}
            return web.json_response({"data": [model | {"id": "model", **loaded}]})
        return web.json_response({"error": f"Unexpected endpoint or method. (GET {path})"})
