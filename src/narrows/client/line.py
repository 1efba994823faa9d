"""HTTP to the kernel, with a proof of the agent's key where it has one (RFC 9449)."""

import secrets
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey

from narrows.client.errors import Denied, Pending
from narrows.contract.canonical import Object
from narrows.wire.dialer import CONNECT_SECONDS, client_tls
from narrows.wire.secure import is_secure


class Line:
    def __init__(self, url: str, key_file: str = "") -> None:
        self.url = url.rstrip("/")
        if not is_secure(url):
            reason = f"{url!r:.200} is not an HTTPS URL, and credentials would be sent to it."
            raise Denied("client.url", reason, "Give the one that `narrows serve` prints.")
        self._key = _key(key_file) if key_file else None
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client_tls(), limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        )

    def headers(self, method: str, url: str, credential: str = "") -> dict[str, str]:
        """Good for one request."""
        if self._key is None:
            return {"Authorization": f"Bearer {credential}"} if credential else {}
        claims: Object = {"jti": secrets.token_hex(16), "htm": method, "iat": int(time.time())}
        claims["htu"], found = url.partition("?")[0], {}
        if credential:
            hashed = urlsafe_b64encode(sha256(credential.encode()).digest())
            claims["ath"] = hashed.rstrip(b"=").decode()
            found["Authorization"] = f"DPoP {credential}"
        header = {"typ": "dpop+jwt", "alg": "ES256", "jwk": self._key.as_dict(private=False)}
        return found | {"DPoP": jwt.encode(header, claims, self._key)}

    async def ask(
        self,
        method: str,
        path: str,
        credential: str = "",
        *,
        body: Object | None = None,
        form: dict[str, str] | None = None,
    ) -> Object:
        url = self.url + path
        headers, data = self.headers(method, url, credential), form or None
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            async with self._http.request(
                method,
                url,
                headers=headers,
                data=data if body is None else msgspec.json.encode(body),
                allow_redirects=False,
            ) as response:
                said = msgspec.json.decode(await response.read(), type=Object)
        except aiohttp.ClientConnectorError as error:
            reason = f"The kernel at {self.url} cannot be reached: {error.os_error}."
            raise Denied("kernel.unreachable", reason, "Is `narrows serve` running?") from None
        except (aiohttp.ClientError, msgspec.DecodeError) as error:
            # Not `Denied`, which would say that nothing happened.
            raise ConnectionError(
                f"{self.url} gave no answer, so the outcome is unknown."
            ) from error
        if response.status != 200:
            raise refusal(said)
        return said

    async def close(self) -> None:
        await self._http.close()


def refusal(said: dict[str, Any]) -> Denied | Pending:
    kind = Pending if said.get("outcome") == "escalate" else Denied
    reason = said.get("reason", "The kernel gave no reason.")
    made = kind(said.get("code", "kernel.error"), reason, said.get("remedy", ""))
    made.id, made.pending = said.get("id", ""), said.get("pending", "")
    return made


def _key(file: str) -> ECKey:
    try:
        key = ECKey.import_key(Path(file).read_bytes())
        if key.is_private and key.curve_name == "P-256":
            return key
    except (OSError, ValueError, TypeError, JoseError):
        pass
    reason = f"{file} is not a readable P-256 private key in PEM."
    raise Denied("client.key", reason, "Mend NARROWS_KEY_FILE.")
