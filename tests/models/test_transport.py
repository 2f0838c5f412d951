"""TLS, proxies and the framing of replies, on loopback."""

import base64
import gzip
import http.client
import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from counterfoil.testing.provider import Drop, Hang, LoopbackProvider
from tests.models.conversation import Conversation


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    names = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("model.invalid")]
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "loopback.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + secret)
    return path


@pytest.fixture
def context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def secure(context):
    provider = LoopbackProvider(["Hello there."])
    provider._server.socket = context.wrap_socket(provider._server.socket, server_side=True)
    provider.url = provider.url.replace("http:", "https:")
    with provider:
        yield provider


def test_nothing_is_sent_to_a_server_whose_certificate_is_not_trusted(secure):
    failure = Conversation.at(secure.url, "openai-chat").ask()
    assert (failure.kind, failure.code, secure.requests) == ("refused", "provider_untrusted", [])


def test_a_private_authority_can_be_trusted_and_a_call_over_tls_can_be_cut_short(secure, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    talk = Conversation.at(secure.url, "openai-chat")
    assert talk.ask().said.text == "Hello there."

    secure.fail_next(Hang())
    failure = talk.user("Again").ask(timeout=timedelta(milliseconds=200))
    assert (failure.kind, failure.code) == ("lost", "provider_timeout")
    assert talk.ask().said.text == "Hello there."


def test_long_messages_cross_tls_whole_on_one_connection(secure, certificate, monkeypatch, stream):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    secure.script = lambda request: request.json["messages"][-1]["content"]
    talk = Conversation.at(secure.url, "openai-chat", stream=stream)
    for text in ("é" * 100_000, "Short"):
        assert talk.user(text).ask().said.text == text
    secure.disconnect()
    assert talk.user("Again").ask().said.text == "Again"
    first, second, third = (request.client_port for request in secure.requests)
    assert first == second != third


def test_a_trusted_certificate_for_another_name_is_refused(secure, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    failure = Conversation.at(secure.url.replace("127.0.0.1", "localhost"), "openai-chat").ask()
    assert (failure.code, secure.requests) == ("provider_untrusted", [])


@pytest.fixture
def proxy(monkeypatch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest):
        assert host == "127.0.0.1"
        return resolve(host, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with LoopbackProvider() as proxy:
        for variable in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        yield proxy


def test_the_environments_proxy_carries_calls_to_other_hosts_and_never_to_this_one(proxy, provider):
    proxy.fail_next(Drop())
    assert Conversation.at("http://model.invalid/v1", "openai-chat").ask().kind == "lost"
    assert Conversation.at(provider.url, "openai-chat").ask().said.text == "Hello there."
    assert [request.path for request in proxy.requests] == ["http://model.invalid/v1/chat/completions"]


def test_a_proxy_that_refuses_a_tunnel_has_lost_nothing(proxy):
    failure = Conversation.at("https://model.invalid/v1", "openai-chat").ask()
    assert (failure.kind, failure.code) == ("transient", "provider_unreachable")


def tunnelling(port, context):
    """The port of a proxy that joins its first client to `port`, and a list for the head that the client sends."""
    listener, heads = socket.create_server(("127.0.0.1", 0)), []

    def serve():
        with listener:
            client = listener.accept()[0]
        client = context.wrap_socket(client, server_side=True) if context else client
        with client, socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            heads.append(client.recv(1 << 16))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if source is client else client).sendall(data)

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1], heads


@pytest.mark.usefixtures("proxy")
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_keeps_the_proxys_password_and_the_key_apart(secure, context, certificate, monkeypatch, scheme):
    port, heads = tunnelling(secure._server.server_address[1], context if scheme == "https" else None)
    monkeypatch.setenv("https_proxy", f"{scheme}://me:pass@127.0.0.1:{port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("MY_KEY", "sk-1")

    reply = Conversation.at(f"https://model.invalid:{port}/v1", "openai-chat", api_key_env="MY_KEY").ask()

    assert reply.said.text == "Hello there."
    assert heads[0].startswith(b"CONNECT model.invalid:%d " % port)
    assert (base64.b64encode(b"me:pass") in heads[0], b"sk-1" in heads[0]) == (True, False)
    [sent] = secure.requests
    assert (sent.headers["authorization"], sent.headers["proxy-authorization"]) == ("Bearer sk-1", None)


def test_a_proxys_password_goes_to_the_proxy_and_one_that_cannot_be_used_is_named(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@").removesuffix("/v1"))
    proxy.fail_next(Drop())
    Conversation.at("http://other.invalid/v1", "openai-chat").ask()
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()

    monkeypatch.setenv("http_proxy", "socks5://me:secret@127.0.0.1:1")
    failure = Conversation.at("http://other.invalid/v1", "openai-chat").ask()
    assert "http://HOST:PORT" in failure.message
    assert "secret" not in failure.message


REPLY = b'{"choices":[{"message":{"role":"assistant","content":"Hi."},"finish_reason":"stop"}]}'


def answering(written, *, reading=True):
    """The URL of a server that writes these bytes to its first request."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with listener, listener.accept()[0] as peer, peer.makefile("rb") as incoming:
            incoming.readline()
            length = int(http.client.parse_headers(incoming)["content-length"])
            incoming.read(length if reading else 0)
            peer.sendall(written)

    threading.Thread(target=serve, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


@pytest.mark.parametrize(
    "written",
    [
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n\r\n" + REPLY,
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(REPLY, mtime=0),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(REPLY), REPLY),
        b"HTTP/1.0 200 OK\r\n\r\n" + REPLY,
    ],
    ids=["interim", "gzip", "chunked", "1.0"],
)
def test_a_reply_is_read_however_it_is_framed(written):
    assert Conversation.at(answering(written), "openai-chat").ask().said.text == "Hi."


@pytest.mark.parametrize(
    "written",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n" + REPLY,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(REPLY), REPLY),
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + REPLY,
        b"SSH-2.0-OpenSSH\r\n",
    ],
    ids=["short", "no last chunk", "not gzip", "not HTTP"],
)
def test_a_reply_whose_framing_is_broken_is_lost(written):
    assert Conversation.at(answering(written), "openai-chat").ask().kind == "lost"


def test_a_refusal_is_read_though_the_server_would_not_take_the_whole_request():
    url = answering(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", reading=False)
    assert Conversation.at(url, "openai-chat").user("x" * 20_000_000).ask().code == "context_too_long"
