"""What happens when the proxy loads the callback."""

import asyncio

from litellm.proxy import proxy_server

from litellm_guards.config import base_settings, setting_problems
from litellm_guards.core import Json
from litellm_guards.proxy import self_test
from litellm_guards.proxy.callback import Guards
from litellm_guards.proxy.count_tokens import add_count_route
from litellm_guards.proxy.finalizers import isolate_stream_finalizer
from litellm_guards.proxy.keepalive import keep_clients_waiting
from litellm_guards.proxy.metrics import serve_metrics
from litellm_guards.proxy.queue import add_queue_route
from litellm_guards.proxy.registry import Registry
from litellm_guards.proxy.router import Router
from litellm_guards.proxy.surrogates import mend_half_surrogates
from litellm_guards.proxy.turns import add_turns_route
from litellm_guards.proxy.windows import add_window_routes
from litellm_guards.settings import SettingError
from litellm_guards.store import proxys_store
from litellm_guards.telemetry import Telemetry
from litellm_guards.telemetry.log import logger
from litellm_guards.text import printable


def start() -> Guards:
    """Raises `SettingError`."""
    config: Json = dict(proxy_server.proxy_config.get_config_state())
    settings, problems, unknown = base_settings(config.get("callback_settings"))
    for variable in unknown:
        logger.warning("guards: %s is no setting, and is ignored", printable(variable))
    if problems := problems + setting_problems(settings, config.get("model_list") or []):
        raise SettingError("; ".join(map(str, problems)))

    telemetry = Telemetry(serve_metrics(proxy_server.app, config), settings.turn_log, proxys_store())
    registry = Registry(Router(), settings, telemetry)
    add_window_routes(proxy_server.app, registry)
    add_turns_route(proxy_server.app, telemetry.recent)
    add_count_route(proxy_server.app, registry)
    add_queue_route(proxy_server.app)
    keep_clients_waiting(proxy_server.app)
    mend_half_surrogates(proxy_server.app)
    isolate_stream_finalizer()
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # imported outside a proxy
        return Guards(registry)
    self_test.run()
    return Guards(registry, loop.create_task(_read_windows(registry)))


async def _read_windows(registry: Registry) -> None:
    """Callbacks load before the router exists, and start-up must not wait for any server."""
    for _ in range(2400):  # two minutes
        if registry.router.exists:
            break
        await asyncio.sleep(0.05)
    for target in registry.all():
        target.deployment.watcher.start_reading()
