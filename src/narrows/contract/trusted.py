"""A bundle whose signature has been checked: the only kind that `decide` takes."""

from functools import cached_property

import jsonschema_rs

from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.manifest import Tool
from narrows.contract.policy import Policy, Rule, read_rules, scores_read
from narrows.contract.refusal import Refused
from narrows.contract.request import Request
from narrows.contract.signed import KeySet, verify
from narrows.contract.slips import mended
from narrows.contract.task import Task


class TrustedBundle(Bundle, frozen=True, dict=True):
    """All that it compiles or remembers goes away with it."""

    def names(self, tool: Tool) -> tuple[str, ...]:
        """I5: revoking any of these stops calls to the tool."""
        return f"server:{tool.server}", *self.revocable

    def request(
        self, task: Task, action: str, arguments: Object, reservation: str, records: dict[str, str]
    ) -> Request:
        server = self.tools[action].server
        return Request(
            tenant=self.tenant,
            task=task.id,
            actor=task.agent,
            principal=task.principal,
            audience=self.servers[server].audience or server,
            action=action,
            arguments=arguments,
            records=records,
            reservation=reservation,
        )

    def policy(self, action: str) -> Policy:
        if action not in self._policies:
            self._policies[action] = Policy(self, self.rules, action)
        return self._policies[action]

    def check_schema(self, action: str, arguments: Object) -> Object:
        """The arguments as the pinned schema takes them. Only these may be judged and sent."""
        if action not in self._schemas:
            schema = self.tools[action].definition.get("inputSchema", True)
            self._schemas[action] = jsonschema_rs.validator_for(
                schema, offline=True, mask="the value"
            )
        validator = self._schemas[action]
        try:
            validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            if validator.is_valid(meant := mended(self.tools[action], arguments, validator)):
                return meant
            where = ".".join(map(str, error.instance_path)) or "the arguments"
            reason = f"{action} does not take this, at {where:.80}: {error.message:.300}."
            raise Refused("request.schema", reason) from None
        return arguments

    @cached_property
    def rules(self) -> list[Rule]:
        return [
            rule
            for name, layer in self.layers.items()
            for file, text in layer.files.items()
            for rule in read_rules(name, file, text)
        ]

    @cached_property
    def scores(self) -> frozenset[str]:
        """Those that any rule reads."""
        return scores_read(self.rules)

    @cached_property
    def _policies(self) -> dict[str, Policy]:
        return {}

    @cached_property
    def _schemas(self) -> dict[str, jsonschema_rs.Validator]:
        return {}


def verify_bundle(raw: str, keys: KeySet, *, tenant: str, version: int) -> TrustedBundle:
    """`version` is the one that a lease or control names as current."""
    bundle, key = verify(raw, "narrows-bundle+jws", keys, TrustedBundle)
    if (bundle.tenant, bundle.version, bundle.key) != (tenant, version, key):
        raise Refused("bundle.mismatch", "The bundle is not the current one of this tenant.")
    return bundle
