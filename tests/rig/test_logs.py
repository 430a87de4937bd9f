import asyncio
import gc

import pytest

from rig.logs import left_behind


async def ended():
    return
    yield


async def failing():
    raise ValueError
    yield


@pytest.mark.parametrize(("stream", "records"), [(ended, 0), (failing, 1)])
async def test_only_the_end_of_a_stream_that_a_keepalive_dropped_is_exempt(caplog, stream, records):
    await asyncio.wait([asyncio.create_task(anext(stream()))])
    gc.collect()
    assert "never retrieved" in caplog.text
    assert len(left_behind(caplog.text)) == records
    assert len(left_behind(caplog.text + "\nRuntimeWarning: coroutine 'pull' was never awaited")) == records + 1
