"""The webhook's own certificate, kept in a Secret so that a restart changes nothing."""

import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from closeknit.kube import Client
from closeknit.manifests.webhooks import SECRET

_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Certificate:
    """Self-signed, so it is its own authority. Both parts are PEM."""

    public: bytes
    private: bytes

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # ssl reads keys from files alone.
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.public + self.private)
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def serves(self, host: str) -> bool:
        """Whether it is whole, names that host and is far from its end."""
        try:
            self.server_context()
            parsed = x509.load_pem_x509_certificate(self.public)
            names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, ssl.SSLError, x509.ExtensionNotFound):
            return False
        fresh = parsed.not_valid_after_utc - datetime.now(UTC) > _RENEW_BEFORE
        return fresh and _general_name(host) in names


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def issue(host: str) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "closeknit webhook")])
    now = datetime.now(UTC)
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Certificate(signed.public_bytes(pem), private)


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


async def ensure_certificate(client: Client, namespace: str, host: str) -> Certificate:
    """The stored certificate if it still serves; otherwise a new one, which is stored."""
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    stored = await client.get(f"{secrets}/{SECRET}")
    if stored is not None:
        data = msgspec.json.decode(stored, type=_Secret).data
        kept = Certificate(data.get("tls.crt", b""), data.get("tls.key", b""))
        if kept.serves(host):
            return kept
    made = issue(host)
    body = {"data": {"tls.crt": made.public, "tls.key": made.private}}
    if stored is None:
        await client.create(
            secrets, {"metadata": {"name": SECRET}, "type": "kubernetes.io/tls", **body}
        )
    else:
        await client.patch(f"{secrets}/{SECRET}", body)
    return made
