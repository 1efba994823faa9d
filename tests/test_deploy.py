"""The files in deploy/ are read here, and not run."""

import subprocess

import kubernetes_validate
import pytest
import yaml

from narrows.cli.main import command_parser
from tests.project import BIN, REPOSITORY

DEPLOY = REPOSITORY / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
OBJECTS = [
    each
    for file in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for each in yaml.safe_load_all(file.read_text())
]
PODS = {
    o["metadata"]["name"]: o["spec"]["template"]["spec"] for o in OBJECTS if "template" in o["spec"]
}
POLICIES = [each["spec"] for each in OBJECTS if each["kind"] == "NetworkPolicy"]


def test_the_manifests_fit_the_schema_of_kubernetes():
    for each in OBJECTS:
        kubernetes_validate.validate(each, "1.33", strict=True)
    misspelt = OBJECTS[0] | {"spec": {"selectors": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, "1.33", strict=True)


def test_the_compose_file_fits_its_schema():
    check = [BIN / "check-jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)


@pytest.mark.parametrize("role", ["control", "broker", "gateway"])
def test_each_role_has_a_real_command_and_only_the_customers_have_its_key(role):
    for words in (SERVICES[role]["command"], PODS[role]["containers"][0]["args"]):
        assert words[0] == "serve" and command_parser("serve").parse_args(words[1:]).role == role
    for given in (SERVICES[role], PODS[role]):
        assert ("customer" in str(given).lower()) == (role != "control")


def test_the_image_is_built_from_files_that_exist():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines()]
    copied = [line[1:-1] for line in lines if line[:1] == ["COPY"] and "--from" not in line[1]]
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for name in (name for names in copied for name in names):
        assert (REPOSITORY / name).exists() and f"!{name}" in allowed
    assert copied


def selects(selector, pod):
    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= {"narrows": pod}.items() and all(
        (pod in each["values"]) == (each["operator"] == "In") for each in expressions
    )


def lets(pod, way, other, port):
    own = [
        p for p in POLICIES if selects(p["podSelector"], pod) and way.title() in p["policyTypes"]
    ]
    return not own or any(
        selects(peer["podSelector"], other)
        for policy in own
        for rule in policy.get(way, [])
        for peer in rule["to" if way == "egress" else "from"]
        if "podSelector" in peer and {"port": port} in rule.get("ports", [{"port": port}])
    )


def test_an_agent_reaches_only_the_kernel_and_a_database_only_its_role():
    pods = ["agent", "gateway", "broker", "control", "server", "broker-db", "control-db", "other"]
    ways = {
        (source, target, port)
        for source in pods
        for target in pods
        for port in (5432, 8420, 8421)
        if lets(source, "egress", target, port) and lets(target, "ingress", source, port)
    }
    assert {source for source, target, _ in ways if target == "server"} == {"gateway", "broker"}
    assert {way for way in ways if way[1] != "server"} == {
        ("agent", "gateway", 8420),
        ("agent", "broker", 8420),
        ("server", "broker", 8420),
        ("gateway", "broker", 8421),
        ("broker", "control", 8421),
        ("broker", "broker-db", 5432),
        ("control", "control-db", 5432),
    }
