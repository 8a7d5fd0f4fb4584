"""The webhook's TLS certificates.

The replicas share one certificate authority, kept in a Secret. Each signs its own serving
certificate with it.
"""

import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from closeknit.install.webhooks import SECRET
from closeknit.kube import Client

_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)
_OVERLAP = timedelta(minutes=10)
"""For how long an authority that has been replaced is still trusted."""
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True, eq=False)
class Authority:
    """A self-signed certificate authority, with its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def new(cls, lifetime: timedelta = _LIFETIME) -> Self:
        key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
        name = _name(f"closeknit authority {serial:x}")
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), serial)
            .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
            .not_valid_after(datetime.now(UTC) + lifetime)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(certificate, key)

    @classmethod
    def read(cls, data: dict[str, bytes]) -> Self | None:
        """The authority in a Secret's data. None unless it is whole, in date and able to sign."""
        try:
            certificate = x509.load_pem_x509_certificate(data["tls.crt"])
            key = serialization.load_pem_private_key(data["tls.key"], None)
            signs = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        except (KeyError, TypeError, ValueError, x509.ExtensionNotFound):
            return None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or not signs:
            return None
        in_date = certificate.not_valid_after_utc > datetime.now(UTC)
        whole = key.public_key() == certificate.public_key()
        return cls(certificate, key) if in_date and whole else None

    def data(self) -> dict[str, bytes]:
        return {"tls.crt": self.certificate.public_bytes(_PEM), "tls.key": _private(self.key)}

    @property
    def due(self) -> bool:
        """Whether it is time to replace it."""
        return self.certificate.not_valid_after_utc - datetime.now(UTC) < _RENEW_BEFORE

    def added_to(self, bundle: bytes) -> bytes:
        """A caBundle with this authority added. After `_OVERLAP`, older ones are dropped."""
        try:
            trusted = x509.load_pem_x509_certificates(bundle)
        except ValueError:
            trusted = []
        if self.certificate not in trusted:
            trusted.append(self.certificate)
        elif datetime.now(UTC) - self.certificate.not_valid_before_utc > _CLOCK_SKEW + _OVERLAP:
            trusted = trusted[trusted.index(self.certificate) :]
        return b"".join(each.public_bytes(_PEM) for each in trusted)

    def issue(self, context: ssl.SSLContext, host: str) -> None:
        """Sign a certificate for `host`, which the server shows from its next connection on."""
        key, own = ec.generate_private_key(ec.SECP256R1()), self.certificate
        signed = (
            x509.CertificateBuilder(
                own.subject,
                _name("closeknit webhook"),
                key.public_key(),
                x509.random_serial_number(),
                own.not_valid_before_utc,
                own.not_valid_after_utc,
            )
            .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        # ssl reads keys from files alone.
        with tempfile.NamedTemporaryFile() as file:
            file.write(signed.public_bytes(_PEM) + _private(key))
            file.flush()
            context.load_cert_chain(file.name)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _private(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


def _secrets(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/secrets"


async def stored_authority(client: Client, namespace: str) -> Authority | None:
    stored = await client.get(f"{_secrets(namespace)}/{SECRET}")
    return Authority.read(msgspec.json.decode(stored, type=_Secret).data) if stored else None


async def store_authority(client: Client, namespace: str, authority: Authority) -> None:
    secrets, body = _secrets(namespace), {"data": authority.data()}
    if await client.get(f"{secrets}/{SECRET}") is None:
        made = {"metadata": {"name": SECRET}, "type": "kubernetes.io/tls", **body}
        await client.create(secrets, made)
    else:
        await client.patch(f"{secrets}/{SECRET}", body)
