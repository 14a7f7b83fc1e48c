"""The operator that `admission` measures."""

import asyncio
import os
import signal

import kopf

reviews = 0


@kopf.on.startup()
async def configure(settings, **_):
    settings.admission.managed = "bench.example.com"
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        host="127.0.0.1",
        cafile=os.environ["BENCH_CA"],
        certfile=os.environ["BENCH_CERTIFICATE"],
        pkeyfile=os.environ["BENCH_KEY"],
    )
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, lambda: print("COUNT", reviews, flush=True))


@kopf.on.validate("bench.example.com", "v1", "widgets")
async def check_size(spec, **_):
    global reviews
    reviews += 1
    if spec["size"] > 100:
        raise kopf.AdmissionError("too big", code=422)
