"""A private certificate authority, named in either of the usual variables."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from oomedic_service.ci.download import NotYet, Server
from oomedic_service.github import GitHub, Unavailable
from support.ci_server import ci_server

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=private")
    span = now - timedelta(days=1), now + timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *span)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return path


@pytest.mark.parametrize("variable", VARIABLES)
def test_either_variable_serves_every_client(tmp_path, monkeypatch, variable):
    bundle = self_signed(tmp_path / "private.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bundle)
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with ci_server(tls) as server:
        info = {"full_name": "a/b", "default_branch": "main"}
        server.pages = {"/log": "ci", "/repos/a/b": info, "/repos/a/b/actions/jobs/1/logs": "job"}
        ci = Server("CI", server.url, None, None)
        with pytest.raises(NotYet, match="CERTIFICATE_VERIFY_FAILED"):
            list(ci.stream("log"))
        with pytest.raises(Unavailable):
            GitHub(server.url, token="token").repository("a/b").info()

        monkeypatch.setenv(variable, str(bundle))
        repo = GitHub(server.url, token="token").repository("a/b")
        with repo.job_log(1) as chunks:
            assert [*chunks, *ci.stream("log")] == [b"job", b"ci"]
        assert str(bundle) in repo.git_access().env.values()
