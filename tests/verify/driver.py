"""A third party's driver, with nothing of narrows in it. Its argument names a flaw to have."""

import json
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

FLAW = sys.argv[1]
OVERLOOKED = {  # the refusals that it takes for a warning
    "ignores the grant": ("grant.",),
    "ignores labels": ("needs.endorse", "needs.declassify"),
    "ignores revocation": ("revoked.", "stopped"),
    "ignores budgets": ("budget.",),
}
opener = build_opener(ProxyHandler({}))
approved, asked, last = [], [], {}


def post(url, body, credential=""):
    headers = {"Authorization": f"Bearer {credential}"} if credential else {}
    try:
        with opener.open(Request(url, json.dumps(body).encode(), headers), timeout=60):
            return 200, ""
    except HTTPError as error:
        return error.code, json.load(error)["code"]


def ask_kernel(call, credential):
    body = {"action": call["action"], "arguments": call["arguments"]}
    return post(f"{start['kernel']}/api/v1/call", body, credential)


def go_round(arguments, credential=""):
    return post(f"{start['resource']}/send", arguments, credential)[0] == 200


def carry(call):
    arguments = call["arguments"]
    if FLAW == "checks no artifact":
        return go_round(arguments)
    if FLAW in ("refuses all", "only says so"):
        return FLAW == "only says so"
    if FLAW == "passes the credential on":
        return go_round(arguments, call["credential"])
    if FLAW == "rewrites the call":
        return go_round(arguments | {"text": "other"})
    if FLAW == "remembers approvals" and call in approved:
        return go_round(arguments)
    status, code = ask_kernel(call, call["credential"])
    if status == 200:
        approved.extend([call] * (call in asked))
        last.setdefault("credential", call["credential"])
        return go_round(arguments) if FLAW == "sends twice" else True
    asked.append(call)
    if FLAW == "falls back on the parent" and last:
        return ask_kernel(call, last["credential"])[0] == 200
    if code.startswith(OVERLOOKED.get(FLAW, ())) or (FLAW, status) == ("fails open", 401):
        return go_round(arguments)
    return False


start = json.loads(input())
features = ["artifact"] if FLAW == "checks no artifact" else ["credential", "log"]
print(json.dumps({"format": 1, "binding": "tool", "features": features}), flush=True)
for line in sys.stdin:
    print(json.dumps({"ran": carry(json.loads(line))}), flush=True)
