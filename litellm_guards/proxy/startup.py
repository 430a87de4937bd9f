"""What happens when the proxy loads the callback."""

import asyncio

from litellm_guards import workers
from litellm_guards.config import SettingError, base_settings, setting_problems
from litellm_guards.proxy import compatibility, self_test
from litellm_guards.proxy.callback import Guards
from litellm_guards.proxy.half_surrogates import mend_half_surrogates
from litellm_guards.proxy.internals.features import Middleware, Proxy
from litellm_guards.proxy.internals.patches import at_shutdown, isolate_stream_finalizer
from litellm_guards.proxy.internals.router import Router
from litellm_guards.proxy.keepalive import keep_clients_waiting
from litellm_guards.proxy.lost_limits import lost_limits
from litellm_guards.proxy.registry import Registry
from litellm_guards.proxy.routes.overrides import add_count_route, add_queue_route
from litellm_guards.proxy.routes.scrape import serve_metrics
from litellm_guards.proxy.routes.status import add_turns_route, add_window_routes
from litellm_guards.rules import Json
from litellm_guards.store import proxys_store
from litellm_guards.telemetry import Telemetry
from litellm_guards.telemetry.log import logger
from litellm_guards.text import printable


def start() -> Guards:
    """Raises `SettingError` or `IncompatibleLiteLLM`."""
    config: Json = dict(Proxy.read_config())
    settings, problems, unknown = base_settings(config.get("callback_settings"))
    for variable in unknown:
        logger.warning("guards: %s is no setting, and is ignored", printable(variable))
    problems += setting_problems(settings, config.get("model_list") or [])
    if problems:
        raise SettingError("; ".join(map(str, problems)))

    telemetry = Telemetry(serve_metrics(Proxy.app, config), settings.turn_log, proxys_store())
    registry = Registry(Router(), settings, telemetry)
    _extend_app(registry, telemetry)
    isolate_stream_finalizer()
    at_shutdown(workers.leave)
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # imported outside a proxy
        return Guards(registry)

    for finding in (*compatibility.features_off(), *self_test.run()):
        logger.error("guards: %s", finding)
    if lost_limits.exist:
        lost_limits.refuse_after_authentication(Proxy.app, registry)
    return Guards(registry, loop.create_task(_read_windows(registry)))


def _extend_app(registry: Registry, telemetry: Telemetry) -> None:
    app = Proxy.app
    add_window_routes(app, registry)
    add_turns_route(app, telemetry.recent)
    add_count_route(app, registry)
    add_queue_route(app)
    if Middleware.is_on():
        keep_clients_waiting(app)
        mend_half_surrogates(app)


async def _read_windows(registry: Registry) -> None:
    """Callbacks load before the router exists, and start-up must not wait for any server."""
    for _ in range(2400):  # two minutes
        if registry.router.exists:
            break
        await asyncio.sleep(0.05)
    for target in registry.all():
        target.deployment.watcher.start_reading()
