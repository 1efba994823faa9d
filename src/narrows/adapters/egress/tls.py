"""A certificate authority that only one sandbox trusts, and the name that a client asks for."""

import os
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from narrows.adapters.egress.channel import Channel
from narrows.contract.refusal import Refused

HANDSHAKE = b"\x16"  # the first byte of a TLS connection

_MAX_HELLO = 1 << 16
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    """Its key is never written to a disk, and ends with the sandbox."""

    def __init__(self, task: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"narrows {task}")
        self.pem = self._sign(
            self._name,
            self._key,
            x509.BasicConstraints(ca=True, path_length=0),
            _SIGNS_CERTIFICATES,
        ).decode()
        self.context = lru_cache(256)(self._context)

    def _context(self, host: str) -> ssl.SSLContext:
        """For answering as `host`, and as no other."""
        try:
            named: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            named = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(
            _name(host),
            key,
            x509.BasicConstraints(ca=False, path_length=None),
            x509.SubjectAlternativeName([named]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = lambda _, name, __: (
            None if _is(name, host) else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        )
        with open(
            os.memfd_create("certificate"), "wb", buffering=0
        ) as file:  # ssl reads only files
            secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            file.write(certificate + secret)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType
    ) -> bytes:
        now, serial = datetime.now(UTC), x509.random_serial_number()
        lasts = now - timedelta(days=1), now + timedelta(days=365)
        draft = x509.CertificateBuilder(self._name, subject, key.public_key(), serial, *lasts)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *more,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            draft = draft.add_extension(extension, critical)
        return draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM)


async def opening(client: Channel, host: str, said: bytes) -> bytes:
    """What a client first says in a tunnel. If that is TLS, it has to ask for `host`."""
    said = said or await client.receive()
    if not said.startswith(HANDSHAKE):
        return said
    names: list[str | None] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append(name)
    reader, more = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), said
    with suppress(ssl.SSLError):  # it has no certificate, so it gets no further than the name
        while more and len(said) < _MAX_HELLO:
            incoming.write(more)
            with suppress(ssl.SSLWantReadError):
                reader.do_handshake()
            said += (more := await client.receive())
    if not (names and _is(names[0], host)):
        raise Refused("network.host", f"TLS in the tunnel to {host} does not ask for that name.")
    return said


def _is(asked: str | None, host: str) -> bool:
    return asked is None or asked.lower().removesuffix(".") == host


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])
