"""`rediss://`, against a Redis of the test's own on loopback."""

import shutil
import socket
import subprocess

import pytest

from oomedic.errors import OomedicError
from oomedic_worker.fleet.broker import check_broker
from support.stacks import absent, make_settings

pytestmark = pytest.mark.fleet


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Returns the port of a Redis with a self-signed certificate for `localhost`, and that."""
    if not (shutil.which("redis-server") and shutil.which("openssl")):
        absent("needs redis-server and openssl")
    folder = tmp_path_factory.mktemp("redis")
    sign = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    )
    sign += " -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    subprocess.run(sign.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"redis-server --bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no"
    serve += " --tls-cert-file cert.pem --tls-key-file key.pem"
    with subprocess.Popen(serve.split(), cwd=folder, stdout=subprocess.PIPE, text=True) as redis:
        try:
            assert any("ready to accept" in line.lower() for line in redis.stdout)
            yield port, folder / "cert.pem"
        finally:
            redis.kill()


def test_a_certificate_that_nobody_vouches_for_is_refused(server, tmp_path):
    with pytest.raises(OomedicError, match="CERTIFICATE_VERIFY_FAILED"):
        check_broker(make_settings(tmp_path, broker_url=f"rediss://localhost:{server[0]}/0"))


def test_a_private_authority_serves_for_the_name_that_it_signed(server, tmp_path):
    port, certificate = server
    url = f"rediss://HOST:{port}/0?ssl_ca_certs={certificate}"
    check_broker(make_settings(tmp_path, broker_url=url.replace("HOST", "localhost")))
    with pytest.raises(OomedicError, match="mismatch"):
        check_broker(make_settings(tmp_path, broker_url=url.replace("HOST", "127.0.0.1")))
