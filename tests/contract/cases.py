"""Random worlds, grants and calls, as plain data. Small alphabets make them meet often."""

from types import SimpleNamespace as Data

FOLDERS = ["a", "b", "ab", ".a"]
TEXTS = {
    "id": ["a", "b", "ab"],
    "email": ["a@x.example", "b@x.example", "a@y.example"],
    "url": [f"https://{h}.example/{p}" for h in "xy" for p in ("a", "b", "a/b")],
}
GLOBS = {
    "id": [*TEXTS["id"], "a*", "*b", "*"],
    "email": [*TEXTS["email"], "*@x.example", "a*@y.example"],
    "url": [*TEXTS["url"], "https://x.example/**", "https://y.example/a/*", "https://x.example/*"],
}
SOURCES = ["records:vendors", "lookup:mine", "matches"]
KINDS = {  # by argument
    "path": "path",
    "to": "email",
    "url": "url",
    "vendor": "id",
    "account": "id",
    "amount": "money",
    "text": "content",
    "count": "content",
    "extra": "id",  # which no tool declares
}
ACTIONS = ["s.one", "s.two", "t.three"]
PEOPLE = ["dana", "tom", "eve"]
CLASSES = ["secret", "health", "?"]
OBLIGATIONS = [
    *["", "approval", "approval:treasury", "second_approver", "second_approver:treasury"] * 2,
    *["attestation:callback", "unattended"] * 2,
    "attestation:nobody",
    "prayer",
]
UNWELL = [
    "control_unreachable",
    "broker_unreachable",
    "lease_in_grace",
    "lease_expired",
    "tampered",
]


class Cases:
    def __init__(self, random):
        self.random, self.pick = random, random.choice

    def chance(self, share):
        return self.random.random() < share

    def some(self, items, share=0.5):
        return [item for item in items if self.chance(share)]

    def several(self, make, *counts):
        return [make() for _ in range(self.pick(counts))]

    def option(self, name, holding_back):
        kind = KINDS[name]
        if self.chance(0.2):
            return {}
        if kind == "money" or name == "count":
            low, high = sorted(self.pick(range(4)) for _ in "ab")
            return {"span": (low, high, self.pick(["JPY", "JPY", "KRW"]) * (kind == "money"))}
        found = {"source": self.pick(SOURCES)} if kind != "content" and self.chance(0.2) else {}
        if found and self.chance(0.7):
            return found
        if kind != "path":
            return found | {"glob": self.pick(GLOBS.get(kind, GLOBS["id"]))}
        parts = self.several(lambda: self.pick([*FOLDERS, "*", "a*", "*b"]), 0, 1, 1, 2)
        if self.chance(0.6):
            parts.insert(self.random.randint(0, len(parts)), "**")
        beneath = {"beneath": True} if holding_back and self.chance(0.3) else {}
        return found | beneath | {"glob": "/".join(["/p", *parts])}

    def limits(self, names, share, holding_back=False):
        return {
            name: self.several(lambda name=name: self.option(name, holding_back), 1, 1, 2, 3)
            for name in self.some(names, share)
        }

    def world(self):
        def argument(name):
            return Data(
                kind=KINDS[name],
                outside=name == "vendor" and self.chance(0.3),
                sent=not self.chance(0.2),
                tree=name == "path" and self.chance(0.5),
                label="vendors.account" * (name == "account"),
            )

        def tool(action):
            names = self.random.sample(list(KINDS)[:-1], self.pick([1, 2, 2, 3]))
            names += ["vendor"] * ("account" in names)
            return Data(
                server=action[0],
                risk=self.pick(["R0", "R0", "R1", "R2"]),
                classes=self.some(CLASSES[:1], 0.2),
                arguments={name: argument(name) for name in names},
            )

        def server():
            tier = self.pick(["none", "process", "process", "gvisor"])
            flags = {"local": 0.7, "network": 0.3, "stores": 0.2}
            return Data(tier=tier, **{flag: self.chance(share) for flag, share in flags.items()})

        def person():
            return Data(
                sole=self.chance(0.15),
                roles={*self.some(["treasury"])},
                endorses=self.some(labels),
                may={a: [self.limits(tools[a].arguments, 0.3)] for a in self.some(ACTIONS, 0.7)},
            )

        def data_class():
            targets = self.limits(["to", "url", "vendor"], 0.3)
            return Data(
                owner=self.pick(PEOPLE),
                servers=self.some("st", 0.3),
                actions=self.some(ACTIONS, 0.2),
                targets={KINDS[name]: constraint for name, constraint in targets.items()},
            )

        def rule(layer):
            forbids = self.chance(0.8)
            return Data(
                layer=layer,
                forbids=forbids,
                scope=self.pick([None, *ACTIONS, "s", "R0", "R2"]),
                when=self.pick(["", "role", "class"] * 5 + ["error"]),
                obligation=self.pick(OBLIGATIONS) if forbids else "",
            )

        tools = {action: tool(action) for action in ACTIONS}
        labels = ["vendors.account", *(f"{a}.{name}" for a in ACTIONS for name in KINDS)]
        layers = {
            name: self.pick([None, ACTIONS[:1], []])
            for name in self.some(["platform", "tenant", "consent"], 0.3)
        }
        rules = [rule(layer) for layer in layers for _ in range(self.pick([1, 2]))]
        for layer in self.some(layers, 0.85):
            rules.append(Data(layer=layer, forbids=False, scope=None, when="", obligation=""))
        return Data(
            tools=tools,
            servers={name: server() for name in "st"},
            people={name: person() for name in PEOPLE},
            classes={name: data_class() for name in CLASSES[:2]},
            verifiers={"callback": self.some(labels, 0.15), "audit": self.some(labels, 0.05)},
            tiers={r: self.pick(["process", "gvisor"]) for r in self.some(["R0", "R1", "R2"], 0.1)},
            layers=layers,
            rules=rules,
            not_before=100,
            not_after=200,
        )

    def budget(self, *odd):
        amounts = [*range(9), *range(9), *odd]
        return {"calls": self.pick(amounts), "spend": self.pick([*amounts, *[None] * 6])}

    def grant(self, world):
        def permit(action):
            names = world.tools[action].arguments
            targets = [name for name in names if KINDS[name] != "content"]
            targets += self.some(["extra"], 0.1)
            return self.limits(targets, 0.85), self.limits([*names], 0.2), self.chance(0.1)

        def rules():
            return [
                (action, self.limits(world.tools[action].arguments, 0.8, holding_back=True))
                for action in self.some(ACTIONS, 0.2)
            ]

        permits = {
            a: self.several(lambda a=a: permit(a), 1, 1, 2) for a in self.some(ACTIONS, 0.97)
        }
        depth = self.pick([0, 1, 2, 3, 3, 3])
        return {"permits": permits, "ask": rules(), "deny": rules(), "depth": depth} | self.budget()

    def asked(self, world):
        def rule(action):
            return self.limits([*world.tools[action].arguments, *self.some(["extra"], 0.1)], 0.5)

        allow = {
            a: self.several(lambda a=a: rule(a), 0, *[1, 2] * 9) for a in self.some(ACTIONS, 0.95)
        }
        return {"allow": allow, "depth": self.pick([0, 1, 1, 2] * 6 + [-1])} | self.budget(-1)

    def value(self, name):
        kind, amount, unit = KINDS[name], None, None
        if kind == "path":
            raw = text = "/".join(["/p", *self.several(lambda: self.pick(FOLDERS), 0, 1, 1, 2, 3)])
        elif kind == "money":
            amount, unit = self.pick(range(4)), self.pick(["JPY", "JPY", "KRW"])
            raw = text = f"{amount} {unit}"
        elif name == "count":
            raw = amount = self.pick(range(4))
            text, unit = str(raw), ""
        else:
            raw = text = self.pick(TEXTS.get(kind, TEXTS["id"]))
        return Data(kind=kind, raw=raw, text=text, amount=amount, unit=unit, sources=())

    def case(self, world, classes):
        """`call` is what the model sees of `arguments`."""
        action = self.pick(ACTIONS)
        call, arguments, padded = {}, {}, set()
        for name in self.some(world.tools[action].arguments, 0.85) + self.some(["extra"], 0.06):
            values = call[name] = self.several(lambda name=name: self.value(name), 1, 1, 1, 1, 2)
            sources = self.some([*SOURCES, "created"], 0.3) if KINDS[name] != "content" else ()
            for value in values:
                value.sources = frozenset(sources)
            raws = [value.raw for value in values]
            arguments[name] = raws[0] if len(raws) == 1 and self.chance(0.8) else raws
            if name == "extra" and self.chance(0.5):  # its name alone carries data
                arguments[name], text = self.pick([(None, "null"), ([], "[]")])
                call[name] = [Data(**vars(values[0]) | {"text": text})]
            elif name != "extra" and self.chance(0.04):  # so does the padding of a list
                arguments[name] = self.pick([[*raws, None], [[], *raws], [raws]])
                padded.add(name)
        held, now = self.some(classes, 0.3), self.pick([150] * 96 + [94, 95, 199, 200])
        worded = self.chance(0.5)
        return Data(
            action=action,
            call=call,
            arguments=arguments,
            padded=padded,
            now=now,
            principal=self.pick([*PEOPLE, "stranger"]),
            roles={*self.some(["treasury"], 0.1)},
            health=self.pick(UNWELL) if self.chance(0.1) else "healthy",
            classes=held,
            could_hold=held + self.some(classes, 0.2),
            repeat=self.chance(0.04),
            standing={},
            approvals=[
                Data(
                    id=n, person=n, of_this=self.chance(0.9), expires=now + self.pick([0, *[1] * 9])
                )
                for n in self.some([*PEOPLE, "stranger"], 0.7 * worded)
            ],
            attestations=[
                Data(
                    id=name,
                    verifier=name,
                    of_this=self.chance(0.9),
                    of_these_records=self.chance(0.9),
                    confirmed=self.chance(0.93),
                )
                for name in self.some(world.verifiers, 0.6 * worded)
            ],
        )
