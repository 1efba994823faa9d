import sys

import pytest
from msgspec import structs

from narrows.app.kernel import Kernel
from narrows.app.operations.apply import apply_file
from narrows.app.premises import read_premises
from narrows.config.compile import bundle_from_text
from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.refusal import Refused
from narrows.wire.bundles import Bundles
from narrows.wire.host import Host, require_hosted

SETTINGS = {
    "NARROWS_HOST_COMMANDS": "notes --safe\n\nother 'a b'",
    "NARROWS_HOST_READ": "/srv/{tenant}",
    "NARROWS_HOST_WRITE": "/srv/{tenant}/work:/var/work/{tenant}",
    "NARROWS_HOST_PRIVATE": "10.1.0.0/16, 192.168.0.7",
}
HOST = read_premises(SETTINGS, fleet=True).host
NOTES = '[servers.s]\ncommand = ["notes", "--safe"]\n'
OFFERED = {"s": {"t": {"name": "t", "inputSchema": {"type": "object"}}}}


def bundle(config):
    text = f"{config}\n[grants.last]" + '\nallow."s.t" = {}' * ("servers.s" in config)
    return bundle_from_text(text, folder="/srv/acme", tenant="acme", definitions=OFFERED)


@pytest.mark.parametrize(
    "config",
    [
        NOTES + 'read = ["docs", "work"]\nwrite = ["/var/work/acme"]\nnetwork = ["10.1.2.3:5432"]',
        '[servers.s]\nurl = "https://erp.example.com"\n[network]\nprivate = ["10.1.2.0/24"]',
        '[servers.s]\nurl = "http://192.168.0.7:81"',
        '[servers.s]\nurl = "http://8.8.8.8"',
        '[records.r]\nfile = "vendors.csv"',
    ],
)
def test_a_config_may_use_what_the_host_names(config):
    require_hosted(bundle(config), HOST)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (NOTES + 'sandbox = "none"', "unconfined"),
        ('[servers.s]\ncommand = ["notes", "--safe", "/etc/x.py"]', "run notes"),
        (NOTES + 'env = { PYTHONPATH = "/srv/other" }', "where the code"),
        (NOTES + 'read = ["/srv/other"]', "read /srv/other"),
        (NOTES + 'read = ["/srv/acme-2"]', "read /srv/acme-2"),
        (NOTES + 'read = ["work/link"]', "read /srv/acme/work/link"),
        (NOTES + 'write = ["work/link"]', "write"),
        (NOTES + 'write = ["docs"]', "write"),
        (NOTES + 'network = ["10.2.0.1:5432"]', "reach 10.2.0.1"),
        ('[grants.g]\nsandbox = { read = ["/opt"] }', "read /opt"),
        ('[grants.g]\nsandbox = { network = ["GET 172.16.0.1"] }', "reach 172.16.0.1"),
        ('[records.r]\nfile = "../other/vendors.csv"', "read"),
        ('[records.r]\nfile = "~/vendors.csv"', "read"),
        ('[records.r]\ndatabase = { secret = "db" }\nquery = "SELECT 1"', "database"),
        ('[records.r]\nurl = "http://10.2.0.1/{key}"', "reach"),
        ('[verifiers.v]\nurl = "http://localhost:9"', "reach localhost"),
        ('[approvals]\nwebhook = "http://[::1]:9"', "reach ::1"),
        ('[model]\nurl = "http://127.0.0.1:9"', "reach"),
        ('[network]\nprivate = ["10.0.0.0/8"]', "reach 10.0.0.0/8"),
        ('[network]\nprivate = ["::/0"]', "reach ::/0"),
        *(
            (f'[servers.s]\nurl = "{url}"', "reach")
            for url in (
                "http://0x7f.1",
                "HTTP://LOCALHOST.",
                "http://[::ffff:10.2.0.1]",
                "http://0",
            )
        ),
    ],
)
def test_a_config_reaches_nothing_else(config, reason):
    with pytest.raises(Refused, match=f"host is shared.*{reason}"):
        require_hosted(bundle(config), HOST)


@pytest.mark.parametrize(
    "made",
    [
        Bundle(tenant="acme", folder="/srv/acme", inputs={"/etc/x.cedar": ""}),
        Bundle(tenant="acme/work", sandboxes={"g": Sandbox(read=("/srv/acme/work",))}),
        structs.replace(bundle(NOTES), folder="/srv/other"),
    ],
)
def test_nor_does_a_bundle_that_no_config_gives(made):
    with pytest.raises(Refused, match="host is shared"):
        require_hosted(made, HOST)


async def test_a_bundle_that_was_signed_elsewhere_is_checked_where_it_is_loaded(world):
    await world.kernel.control.publish(bundle(NOTES))
    assert await Bundles(world.kernel.control, host=HOST).current("acme")
    with pytest.raises(Refused, match="NARROWS_HOST_COMMANDS"):
        await Bundles(world.kernel.control, host=Host()).current("acme")


async def test_apply_refuses_before_it_starts_anything(tmp_path):
    mark, config = tmp_path / "ran", tmp_path / "narrows.toml"
    command = [sys.executable, "-c", f'open("{mark}", "w")']
    config.write_text(f'[servers.s]\ncommand = {command}\nsandbox = "none"\n[grants.default]')
    for shared, ran in (("true", False), ("false", True)):
        (home := tmp_path / shared).mkdir()
        premises = read_premises({"NARROWS_SHARED": shared}, fleet=False)
        async with Kernel(home, premises=premises) as kernel:
            with pytest.raises(Refused):
                await apply_file(kernel, config, "acme")
        assert mark.exists() == ran


def test_only_a_fleet_is_shared_by_default():
    assert [read_premises({}, fleet=fleet).host for fleet in (True, False)] == [Host(), None]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("SHARED", "nope"),
        ("HOST_PRIVATE", "10.0.0.1/8"),
        ("HOST_READ", "srv"),
        ("HOST_COMMANDS", "a 'b"),
        ("CUSTOMER_KEY_FILE", "/dev/null"),
        ("CUSTOMER_KEY_FILE", "/nonexistent"),
        ("EXPORT_FIELDS", "time,reason"),
        ("LOG_MEGABYTES", "0"),
    ],
)
def test_a_bad_setting_is_named(name, text):
    with pytest.raises(Refused, match=f"NARROWS_{name} cannot be used"):
        read_premises({f"NARROWS_{name}": text}, fleet=True)
