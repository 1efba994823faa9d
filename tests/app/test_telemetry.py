"""Through rotel, a real OpenTelemetry collector, which hands on what it has understood."""

import asyncio
import subprocess
import sys
from importlib.metadata import distribution

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from narrows.app import telemetry
from narrows.app.serve import Listening, serving
from tests.point.shop import PING, SEND, SERVERS
from tests.project import REPOSITORY
from tests.resource.rig import closed_port, eventually
from tests.world import TENANT


@pytest.fixture
async def collector(tmp_path):
    handed_on, port = {"/v1/traces": asyncio.Queue(), "/v1/metrics": asyncio.Queue()}, closed_port()

    async def receive(request):
        handed_on[request.path].put_nowait(await request.read())
        return web.Response(content_type="application/x-protobuf")

    async def listens():
        try:
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
        except OSError:
            return False
        return True

    async with RawTestServer(receive) as sink:
        process = await asyncio.create_subprocess_exec(
            distribution("rotel").locate_file("rotel/rotel-agent"),
            *("start", "--pid-file", tmp_path / "pid", "--otlp-http-endpoint", f"127.0.0.1:{port}"),
            *("--otlp-grpc-endpoint", "127.0.0.1:0", "--otlp-exporter-protocol", "http"),
            *("--otlp-exporter-endpoint", f"http://127.0.0.1:{sink.port}"),
        )
        try:
            await eventually(listens)
            yield f"http://127.0.0.1:{port}", handed_on
        finally:
            process.kill()
            await process.wait()


async def work(world, settings):
    await world.apply(f"{SERVERS}\n[telemetry]\n{settings}\n[grants.default]\n{PING}{SEND}")
    task = await world.task(principal="private-person")
    await world.call(task, "pay.send", to="v-private", amount="12 USD")
    await world.refused(task, "pay.send", to="private-payee", amount="12 USD")
    for _ in range(3):
        await world.refused(task, "private.words")
    await world.kernel.log.checkpoint()
    return task


async def test_a_collector_gets_traces_and_metrics_with_no_argument_in_them(world, collector):
    url, handed_on = collector
    task = await work(world, f'url = "{url}/"')
    await world.kernel.part(telemetry.Exporter).export()

    spans, decided = [], 0
    async with asyncio.timeout(60):
        while len(spans) < 3:
            body = await handed_on["/v1/traces"].get()
            assert b"private" not in body
            for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans += each.scope_spans[0].spans
        while decided < 5:
            body = await handed_on["/v1/metrics"].get()
            assert b"private" not in body
            scope = (
                ExportMetricsServiceRequest.FromString(body).resource_metrics[-1].scope_metrics[0]
            )
            metrics = {metric.name: metric for metric in scope.metrics}
            decided = sum(point.as_int for point in metrics["narrows.decisions"].sum.data_points)
    said = [{each.key: each.value.string_value for each in span.attributes} for span in spans]
    assert {(each["narrows.action"], each["narrows.outcome"]) for each in said} == {
        ("pay.send", "done"),
        ("pay.send", "escalate"),
        ("unknown", "deny"),
    }
    assert {each["narrows.task"] for each in said} == {task.id}
    assert len({span.trace_id for span in spans}) == 1
    assert decided == 5 and metrics["narrows.call.duration"].histogram.data_points[0].count == 1


async def test_a_receiver_gets_its_secret_and_its_failure_holds_no_call_up(world):
    seen = []

    async def receive(request):
        seen.append(request.headers["Authorization"])
        return web.Response(status=500)

    await world.broker.secrets.set(TENANT, "otlp", "s3cret")
    async with RawTestServer(receive) as server:
        header = 'headers.Authorization = { secret = "otlp", prefix = "Bearer " }'
        task = await work(world, f'url = "{server.make_url("/")}"\n{header}')
        await world.kernel.part(telemetry.Exporter).export()
    await world.kernel.part(telemetry.Exporter).export()
    assert set(seen) == {"Bearer s3cret"}
    await world.call(task, "notes.ping")


async def test_only_the_holder_of_the_secret_reads_the_metrics(world):
    await world.broker.secrets.set(TENANT, "scrape", "s3cret")
    await work(world, 'metrics_secret = "scrape"')
    async with (
        serving(world.kernel, TENANT, Listening()) as served,
        aiohttp.ClientSession() as http,
    ):

        async def scrape(token):
            headers = {"Authorization": f"Bearer {token}"} if token is not None else {}
            async with http.get(f"{served.web.url}/metrics", headers=headers) as response:
                return response.status, await response.text()

        assert [(await scrape(token))[0] for token in (None, "", "wrong", "é")] == [401] * 4
        _, page = await scrape("s3cret")
        await world.apply(SERVERS)
        assert (await scrape("s3cret"))[0] == 401
    counts = {
        (sample.labels["action"], sample.labels["outcome"]): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == "narrows_decisions_total"
    }
    assert counts == {("pay.send", "allow"): 1, ("pay.send", "escalate"): 1, ("unknown", "deny"): 3}
    assert "private" not in page


def test_a_kernel_that_is_not_asked_imports_no_extra(tmp_path):
    program = """
import asyncio, pathlib, sys
from narrows.app.kernel import Kernel
from tests.point.shop import PING, start
from tests.world import World

async def main(home):
    async with Kernel(home) as kernel:
        world = World(kernel, home / "project")
        await world.call(await start(world, PING), "notes.ping")

asyncio.run(main(pathlib.Path(sys.argv[1])))
print(*{"opentelemetry", "prometheus_client", "detect_secrets", "numpy"} & sys.modules.keys())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program, tmp_path], cwd=REPOSITORY) == b"\n"
    )
