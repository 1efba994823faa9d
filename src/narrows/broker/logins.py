"""Each person's OAuth tokens for a hosted server: sealed in the store, and kept fresh."""

import asyncio
from collections import defaultdict
from typing import Annotated, Literal
from urllib.parse import quote_plus

import msgspec
from cryptography.fernet import Fernet
from msgspec import Meta, Struct, structs

from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.authorization import Reacher
from narrows.wire.clock import Clock

_KEY = "tenant = $1 AND server = $2 AND principal = $3"


class Login(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    url: str  # of the server; the token goes to no other
    resource: str
    token_endpoint: str
    client_id: str
    client_secret: str = ""
    basic: bool = False  # the secret goes in a header
    access: str = ""
    refresh: str = ""
    stale: float | None = None  # a little before `access` expires


class _Tokens(Struct, frozen=True):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
    refresh_token: str | None = None
    expires_in: float | None = None


class Logins:
    def __init__(self, store: Store, seal: Fernet, clock: Clock) -> None:
        self._store, self._seal, self._clock = store, seal, clock
        # A refresh token may be good only once.
        self._turns: defaultdict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def marked(self, bundle: Bundle) -> Bundle:
        """With the `login` of each server that someone has signed in to, at its present URL."""
        query = "SELECT server, principal, sealed FROM logins WHERE tenant = $1 ORDER BY principal"
        servers = dict(bundle.servers)
        for name, principal, sealed in await self._store.all(query, bundle.tenant):
            server = servers.get(name)
            if server and server.login != OPERATOR and self._open(sealed).url == server.url:
                servers[name] = structs.replace(server, login=principal)
        return structs.replace(bundle, servers=servers)

    async def token(self, bundle: Bundle, server: str, principal: str) -> str:
        # A call that is cancelled must not lose the one refresh token that is now good.
        return await asyncio.shield(self._token(bundle, (bundle.tenant, server, principal)))

    async def redeem(
        self, reacher: Reacher, key: tuple[str, str, str], login: Login, grant: dict[str, str]
    ) -> Login:
        """Trades a code or a refresh token, and keeps what comes back under `key`."""
        form, basic = grant | {"resource": login.resource, "client_id": login.client_id}, None
        if login.basic:
            basic = quote_plus(login.client_id), quote_plus(login.client_secret)
        elif login.client_secret:
            form["client_secret"] = login.client_secret
        tokens = await reacher.post(login.token_endpoint, _Tokens, form=form, basic=basic)
        life = tokens.expires_in
        login = structs.replace(
            login,
            access=tokens.access_token,
            refresh=tokens.refresh_token or login.refresh,
            stale=None if life is None else self._clock.now() + max(life - 60, life / 2),
        )
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO logins VALUES ($1, $2, $3, $4)"
                " ON CONFLICT (tenant, server, principal) DO UPDATE SET sealed = $4",
                *key,
                self._seal.encrypt(msgspec.json.encode(login)).decode(),
            )
        return login

    async def remove(self, tenant: str, server: str, principal: str) -> None:
        key = tenant, server, principal
        async with self._turns[key], self._store.transaction(durable=True) as queries:
            if not await queries.one(f"DELETE FROM logins WHERE {_KEY} RETURNING server", *key):
                raise Refused("login.unknown", f"{principal:.80} is not signed in to {server:.80}.")

    async def _token(self, bundle: Bundle, key: tuple[str, str, str]) -> str:
        _, server, principal = key
        remedy = f"Run `narrows login {server}{f' --as {principal}' * (principal != OPERATOR)}`."
        async with self._turns[key]:
            row = await self._store.one(f"SELECT sealed FROM logins WHERE {_KEY}", *key)
            if not row or (login := self._open(row[0])).url != bundle.servers[server].url:
                raise Refused("login.missing", f"{principal} is not signed in to {server}.", remedy)
            if login.stale is None or self._clock.now() < login.stale:
                return login.access
            if not login.refresh:
                raise Refused("login.expired", f"The sign-in to {server} has expired.", remedy)
            grant = {"grant_type": "refresh_token", "refresh_token": login.refresh}
            try:
                async with Reacher(login.url, bundle.network.private) as reacher:
                    return (await self.redeem(reacher, key, login, grant)).access
            except Refused as refusal:
                reason = f"The sign-in to {server} could not be renewed: {refusal.reason}"
                raise Refused("login.expired", reason, remedy) from None

    def _open(self, sealed: str) -> Login:
        return msgspec.json.decode(self._seal.decrypt(sealed), type=Login)
