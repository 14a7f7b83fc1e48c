"""A mock of a kubelet's streams, on loopback.

The local API server passes logs, port-forwards and v4 commands on to it. It would translate v5 into SPDY, so for that
the mock also answers on the API server's own paths.
"""

import asyncio
import json

from aiohttp import WSMsgType, web

from tidewheel.client.certificates import Authority
from tidewheel.local.access import AdminAccess

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
EVERY_BYTE = bytes(range(256))


class Kubelet:
    def __init__(self):
        self.protocols = [V5, V4]
        self.requests = []
        self.refusals = []
        """How to answer the next requests for a command: with a status, or by dropping the connection."""
        self.log = b""
        self.last_line = b""
        self.log_ending = "end"
        """Or "cut", or "hang"."""
        self.uploads = []
        self.ports = []
        self.pings = 0
        self._authority = Authority("kubelet")

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/containerLogs/{rest:.*}", self._logs)
        for path in ("/exec/{rest:.*}", "/api/v1/namespaces/{namespace}/pods/{pod}/exec"):
            app.router.add_get(path, self._exec)
        app.router.add_get("/portForward/{rest:.*}", self._forward)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        tls = self._authority.issue_server(["127.0.0.1"]).server_context()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def write_kubeconfig(self, path):
        """Write a kubeconfig that names the mock as the API server."""
        access = AdminAccess(f"https://127.0.0.1:{self.port}", self._authority.certificate, "the-token")
        return access.write(path, {"token": "the-token"}, "mock")

    async def _logs(self, request):
        self.requests.append(request)
        if "follow" not in request.query:
            return web.Response(body=self.last_line if request.query.get("tailLines") == "1" else self.log)
        response = web.StreamResponse()
        await response.prepare(request)
        for start in range(0, len(self.log), 3):
            await response.write(self.log[start : start + 3])
        if self.log_ending == "cut":
            request.transport.close()
        if self.log_ending != "end":
            await asyncio.Event().wait()
        return response

    async def _exec(self, request):
        self.requests.append(request)
        if request.headers.get("Accept", "*/*") != "*/*":
            return web.Response(status=406, text="406: Not Acceptable")
        if self.refusals:
            if (refusal := self.refusals.pop(0)) == "drop":
                request.transport.abort()
                await asyncio.Event().wait()
            return web.Response(status=refusal, text="Not now.", headers={"Location": request.path_qs})
        socket = web.WebSocketResponse(protocols=self.protocols, autoping=False)
        await socket.prepare(request)
        await socket.send_bytes(b"\1")
        program, *arguments = request.query.getall("command")
        status = {"status": "Success"}
        if program == "echo":
            await socket.send_bytes(b"\1" + json.dumps(arguments).encode())
        elif program == "bytes":
            for _ in range(int(arguments[0])):
                await socket.send_bytes(b"\1" + EVERY_BYTE * 128)
        elif program == "cat":
            async for message in socket:
                if message.data == b"\xff\0":
                    break
                await socket.send_bytes(b"\1" + message.data[1:])
        elif program == "head":
            await socket.send_bytes(b"\1" + (await socket.receive()).data[1:])
        elif program == "exit":
            await socket.send_bytes(b"\2It went wrong.")
            causes = [{"reason": "ExitCode", "message": arguments[0]}]
            status = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        elif program == "wait-for-ping":
            self.pings += (await socket.receive()).type is WSMsgType.PING
        elif program in ("cut", "close", "hang"):
            await socket.send_bytes(b"\1Half of the")
            if program == "cut":
                request.transport.close()
            await (socket.close() if program == "close" else socket.receive())
            return socket
        else:
            status = {"status": "Failure", "message": f"{program}: executable file not found", "code": 500}
        await socket.send_bytes(b"\3" + json.dumps(status).encode())
        await socket.close()
        return socket

    async def _forward(self, request):
        """Port 7 echoes, 9 collects, 13 answers and closes, 14 answers and is cut, and nothing is on any other."""
        self.ports.append(port := int(request.query["port"]))
        socket = web.WebSocketResponse(protocols=[V4])
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))
        if port == 7:
            async for message in socket:
                await socket.send_bytes(message.data)
        elif port == 9:
            self.uploads.append(upload := bytearray())
            async for message in socket:
                upload += message.data[1:]
        elif port in (13, 14):
            await socket.send_bytes(b"\0It is noon.")
        else:
            await socket.send_bytes(b"\1connection refused")
        if port == 14:
            request.transport.close()
        else:
            await socket.close()
        return socket
