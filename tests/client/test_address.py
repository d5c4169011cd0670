"""A wrong address never passes for an empty server, and its password is never shown."""

import http.server
import json
import threading

import pytest

import ckptd
from ckptd import cli


@pytest.mark.parametrize("route", ["/v1", "/v1/", "/hub", "/v1/checkpoints/r"])
def test_a_route_is_no_address(server, route):
    with pytest.raises(ckptd.Error, match=f"own address, {server.url}$"):
        ckptd.Client(server.url + route)


@pytest.mark.parametrize("url", ["http://hub", "http://v1:80", "https://a/@me/x", "http://[::1]:1"])
def test_odd_addresses_are_kept(url):
    assert ckptd.Client(url).url == url


def test_only_the_servers_not_found_means_that_nothing_is_there(server, client):
    assert client.find("r/latest") is None
    with pytest.raises(ckptd.ServerError) as refusal:
        ckptd.Client(server.url + "/ckptd").find("r/latest")
    assert refusal.value.code == "no_route"


@pytest.mark.parametrize("kind", ["text/html", "application/problem+json"])
def test_a_proxys_404_is_an_error(kind):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(json.dumps({"code": "not_found"}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        with pytest.raises(ckptd.ServerError, match="does not lead to ckptd"):
            ckptd.Client(f"127.0.0.1:{proxy.server_port}").find("r/latest")


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "hunter2/x", "x#hunter2"])
@pytest.mark.parametrize("route", ["", "/v1"])
def test_a_password_is_never_shown(server, monkeypatch, capsys, caplog, password, route):
    caplog.set_level("DEBUG")
    server.kill()
    monkeypatch.setenv("CKPTD_URL", f"http://me:{password}@127.0.0.1:{server.port}{route}")
    assert cli.main(["ls", "--json", "--retries", "0"]) != 0
    shown = "".join(capsys.readouterr()) + caplog.text
    assert server.url in shown and "hunter2" not in shown
