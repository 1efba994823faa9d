import asyncio

from tests.adapters.model.provider import KEY, Provider

CONFIG = """
[model]
url = "{model}"
secret = "key"

[model.prices]
"small-1" = {{ input = "0.15 USD", output = "0.60 USD", cache_read = "0.015 USD" }}

[[network.credentials]]
url = "{site}/v1/**"
headers = {{ Authorization = {{ secret = "key", prefix = "Bearer " }} }}
grants = ["default"]

[grants.default]
budget = {{ tokens = 2000000, spend = "5 USD", requests = 20 }}
sandbox = {{ write = ["."], network = ["GET {site}"] }}

[grants.default.allow."model.call"]
model = ["small-*"]
features = ["web_search"]
urls = ["https://images.example.com/**"]
"""
SCRIPT = """
curl -sS https://{site}/v1/a; echo
curl -sS -d x https://{site}/v1/a
curl -sS -d '{{"model": "small-1"}}' $OPENAI_BASE_URL/responses; echo
env
"""


async def test_an_agent_uses_keys_that_it_does_not_hold(rig, project, tmp_path):
    site, model = await rig.site(tls="localhost"), await rig.site(Provider().answer)
    project.env |= {"NARROWS_HOME": str(tmp_path / "own-home")}
    project.env["SSL_CERT_FILE"] = str(tmp_path / "world.pem")

    def as_a_user():
        project.apply(CONFIG.format(model=model.base, site=site.at))
        project.narrows("secret", "set", "key", input=KEY)
        return project.narrows("run", "--", "sh", "-c", SCRIPT.format(site=site.at)).stdout

    said = await asyncio.to_thread(as_a_user)
    fetched, posted, answered = said.splitlines()[:3]
    assert fetched == "hello" and "No network rule" in posted and "Hello" in answered
    assert [each[2]["Authorization"] for each in site.seen + model.seen] == [f"Bearer {KEY}"] * 2
    assert KEY not in said
