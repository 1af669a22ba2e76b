"""A service's HTTP API, and services that follow it."""

import http.client
import json
import ssl

from tests.support.product import Service
from tests.support.servers import free_port

TOKEN = "0123456789abcdef"


def serve(service, ca=None):
    """Adds an [api] with a token, and with TLS if a trustme CA is given. Returns its port."""
    port = free_port()
    (service.home / "api.token").write_text(f"{TOKEN}\n")
    api = service.sections["api"] = {"listen": f"127.0.0.1:{port}", "token_file": "api.token"}
    if ca:
        certificate = ca.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(service.home / "api.crt")
        certificate.private_key_pem.write_to_path(service.home / "api.key")
        api |= {"cert_file": "api.crt", "key_file": "api.key"}
    service.save()
    return port


def downstream(name, port, ca=None, **sections):
    source = {"type": "thl", "url": f"http{'s' if ca else ''}://127.0.0.1:{port}", "token_file": "upstream.token"}
    service = Service(name, {"source": source | ({"ca_file": "ca.crt"} if ca else {}), **sections})
    (service.home / "upstream.token").write_text(f"\ufeff{TOKEN}\r\n")  # as Notepad saves it
    if ca:
        ca.cert_pem.write_to_path(service.home / "ca.crt")
    return service


def get(port, path, token=None, ca=None):
    """The status and the body, parsed if it is JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    if ca:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        ca.configure_trust(tls)
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=tls)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        with connection.getresponse() as response:
            body = response.read().decode()
            return response.status, json.loads(body) if "json" in response.headers["Content-Type"] else body
    finally:
        connection.close()
