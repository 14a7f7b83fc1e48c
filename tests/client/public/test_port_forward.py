"""`Client.port_forward`."""

import asyncio
import socket

import psutil
import pytest

import tidewheel as tw
from tests.client.public.kubelet import EVERY_BYTE
from tidewheel.client.public import port_forward


def exchange(port, data=b"", size=None, half_close=False):
    """Send, and then read `size` bytes, or else to the end."""
    with socket.create_connection(("127.0.0.1", port), 30) as connection, connection.makefile("rb") as reply:
        connection.sendall(data)
        if half_close:
            connection.shutdown(socket.SHUT_WR)
        return reply.read(size)


async def test_connections_are_relayed_side_by_side_on_loopback(direct, pods, kubelet, monkeypatch):
    monkeypatch.setattr(port_forward, "_HALF_CLOSED", 60)  # On a busy machine, an echo can take over a second.
    async with direct.port_forward("db", 7) as port:
        listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
        assert [each.ip for each in listening if each.port == port] == ["127.0.0.1"]
        assert kubelet.ports == []
        sent = [EVERY_BYTE * 400, b"\0", b"\7\0"]
        talks = (asyncio.to_thread(exchange, port, data, len(data), data == b"\0") for data in sent)
        assert await asyncio.gather(*talks) == sent
        with pytest.raises(tw.TidewheelError, match="Cannot listen"):
            await direct.port_forward("db", 7, local_port=port).__aenter__()
    assert port not in [each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    with pytest.raises(tw.NotFound):
        await direct.port_forward("absent", 7).__aenter__()
    with pytest.raises(ValueError, match="port must be a number"):
        await direct.port_forward("db", "7,9").__aenter__()


async def test_only_an_end_that_the_pod_made_looks_like_one(direct, pods, monkeypatch):
    async def read_all(remote, **options):
        async with direct.port_forward("db", remote) as port:
            return await asyncio.to_thread(exchange, port, **options)

    assert await read_all(13) == b"It is noon."
    for remote, cause in ((14, "broke"), (15, "connection refused")):
        with pytest.raises(ConnectionResetError) as reset:
            await read_all(remote)
        assert cause in reset.value.__notes__[0]
    monkeypatch.setattr(port_forward, "_HALF_CLOSED", 0.05)
    with pytest.raises(ConnectionResetError):
        await read_all(7, half_close=True)


async def test_what_was_sent_just_before_the_block_ended_arrives(cluster, namespace, pods, kubelet):
    def upload():
        with tw.SyncClient(kubeconfig=cluster.kubeconfig).port_forward("db", 9, namespace=namespace) as port:
            exchange(port, EVERY_BYTE * 4000, 0)

    await asyncio.to_thread(upload)
    assert kubelet.uploads == [EVERY_BYTE * 4000]


async def test_an_interrupt_leaves_the_blocking_client_usable(cluster, namespace, pods):
    def interrupted():
        client = tw.SyncClient(kubeconfig=cluster.kubeconfig, namespace=namespace)
        with pytest.raises(KeyboardInterrupt), client.port_forward("db", 7):
            raise KeyboardInterrupt
        return client.exists("v1/Pod", "db")

    assert await asyncio.to_thread(interrupted)
