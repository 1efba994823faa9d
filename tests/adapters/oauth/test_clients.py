"""A stock client connects by URL: registration, sign-in, consent, and the code flow."""

import pytest
from playwright.async_api import expect
from yarl import URL

from tests.adapters.oauth.rig import BACK, answer, code_of, given, s256, sign_in
from tests.console.browser import heading, launched, press
from tests.world import TENANT

VERIFIER = "v" * 43


async def register(rig, name="Editor", uri=BACK):
    return await rig.http.post(
        "/oauth/register", json={"client_name": name, "redirect_uris": [uri]}
    )


def authorization(rig, client, **changed):
    query = {"response_type": "code", "client_id": client, "redirect_uri": BACK, "state": "s 1&"}
    query |= {"code_challenge": s256(VERIFIER), "code_challenge_method": "S256"}
    return str(URL(f"{rig.url}/oauth/authorize").with_query(query | changed))


async def consented(rig, person="dana"):
    client = given(await register(rig))["client_id"]
    page = await sign_in(rig.http, authorization(rig, client), person)
    back = URL((await answer(rig.http, page, "default")).headers["location"])
    assert (back.query["state"], back.query["iss"]) == ("s 1&", rig.url)
    return {"client_id": client, "code": back.query["code"]}


async def redeem(rig, **form):
    usual = {"grant_type": "authorization_code", "code_verifier": VERIFIER, "redirect_uri": BACK}
    return await rig.post("/oauth/token", **usual | form)


async def refresh(rig, client, tokens):
    form = {"client_id": client["client_id"], "refresh_token": tokens["refresh_token"]}
    return await rig.post("/oauth/token", grant_type="refresh_token", **form)


async def admitted(rig, tokens):
    headers = {"Authorization": f"Bearer {tokens['access_token']}"}
    return (await rig.http.post("/mcp", json={}, headers=headers)).status_code != 401


async def test_a_person_consents_with_a_passkey_where_there_is_no_provider(rig):
    back = f"{rig.url.replace('localhost', '127.0.0.1')}/back"
    client = given(await register(rig, "<b>Editor</b>\u202e", back))["client_id"]
    async with launched(rig.world.kernel) as browser:
        stranger, page = await browser.page(), await browser.enrolled("dana")
        for each in (stranger, page):
            await each.goto(authorization(rig, client, redirect_uri=back))
            await press(each, "Sign in with a passkey")
        await expect(stranger.locator("#trouble")).to_be_visible()
        await heading(page, "Let this client act for you?")
        await expect(page.locator("form")).to_contain_text("<b>Editor</b>⟨U+202E⟩")
        await expect(page.locator("form")).to_contain_text("notes.edit")
        await press(page, "Allow default")
        await page.wait_for_url(f"{back}?*")
        code = URL(page.url).query["code"]
    tokens = given(await redeem(rig, client_id=client, code=code, redirect_uri=back))
    task = (await rig.world.broker.tasks.get(TENANT, tokens["task"])).task
    assert (task.agent, task.principal) == ("client", "dana") and await admitted(rig, tokens)


async def test_with_no_provider_and_no_passkey_nobody_gets_in(rig):
    client = given(await register(rig))["client_id"]
    door = await rig.http.get(authorization(rig, client))
    asked = door.text.partition('name="asked" value="')[2].partition('"')[0]
    for path, form in (
        ("/oauth/passkey", {"asked": asked, "ceremony": "x", "passkey": "{}"}),
        ("/oauth/consent", {"ticket": asked, "grant": "default"}),
    ):
        assert code_of(await rig.http.post(path, data=form, headers={"Origin": rig.url}))
    assert code_of(await rig.http.get("/oauth/sign-in")) == "person.provider"
    assert code_of(await redeem(rig, client_id=client, code=asked)) == "ticket.code"
    assert await rig.world.broker.tasks.entries(TENANT) == []


async def test_people_reach_the_console_through_their_provider_as_themselves(office):
    async with launched(office.world.kernel) as browser:
        page = await browser.page()
        await page.route(lambda url: not url.startswith("http://localhost:"), lambda r: r.abort())
        await page.goto(f"{office.url}/console/{TENANT}/")
        await expect(page.locator("a.button")).to_have_attribute("href", "/oauth/sign-in")
        entered = await sign_in(office.http, "/oauth/sign-in", "tom")
        await page.goto(office.url + entered.headers["location"])
        await heading(page, "Approvals")
        await expect(page.locator(".who")).to_contain_text("tom")
        assert (await page.goto(page.url + "log")).status == 403
    assert "not one of the people" in (await sign_in(office.http, "/oauth/sign-in", "fay")).text


@pytest.mark.both_stores
async def test_a_code_needs_its_client_and_verifier_and_a_second_use_voids_the_first(office):
    consent, other = await consented(office), given(await register(office))["client_id"]
    for wrong in ({"code_verifier": "w" * 43}, {"client_id": other}, {"redirect_uri": BACK + "2"}):
        assert (await redeem(office, **consent | wrong)).json()["error"] == "invalid_grant"
    tokens = given(await redeem(office, **consent))
    assert await admitted(office, tokens)
    assert await office.call(tokens["access_token"]) == "credential.audience"
    assert code_of(await redeem(office, **consent)) == "ticket.code"
    assert not await admitted(office, tokens)


async def test_a_refresh_token_turns_over_and_ends_with_the_sign_in(office):
    first = given(await redeem(office, **(client := await consented(office))))
    office.world.advance(3601)
    assert not await admitted(office, first)
    second = given(await refresh(office, client, first))
    assert second["task"] == first["task"] and await admitted(office, second)
    office.world.advance(11 * 3600)
    assert code_of(await refresh(office, client, second)) == "ticket.refresh"


async def test_an_old_refresh_token_signs_its_client_out(office):
    first = given(await redeem(office, **(client := await consented(office))))
    second = given(await refresh(office, client, first))
    assert code_of(await refresh(office, client, first)) == "ticket.refresh"
    assert code_of(await refresh(office, client, second)) == "ticket.refresh"
    assert not await admitted(office, second)


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
async def test_signing_out_leaves_the_task_for_the_persons_next_client(office, which):
    tokens = given(await redeem(office, **await consented(office)))
    given(await office.post("/oauth/revoke", token=tokens[which]))
    assert not await admitted(office, tokens)
    assert given(await redeem(office, **await consented(office)))["task"] == tokens["task"]
    assert given(await redeem(office, **await consented(office, "tom")))["task"] != tokens["task"]


async def test_signing_in_again_gets_round_no_revocation(office):
    tokens = given(await redeem(office, **await consented(office)))
    await office.world.broker.revoke(TENANT, "task", tokens["task"])
    assert code_of(await redeem(office, **await consented(office))) == "revoked.task"


async def test_consent_is_to_an_offered_grant_once_and_from_the_page_itself(office):
    url = authorization(office, client := given(await register(office))["client_id"])
    page = await sign_in(office.http, url, "dana")
    assert code_of(await answer(office.http, page, "default", Origin="https://other.example"))
    assert "error=access_denied" in (await answer(office.http, page, "books")).headers["location"]
    assert code_of(await answer(office.http, page, "default")) == "ticket.consent"
    for person, asked in (("mallory", url), ("fay", authorization(office, client, scope="books"))):
        assert "may give this client no grant" in (await sign_in(office.http, asked, person)).text


async def test_the_providers_answer_counts_only_for_the_sign_in_that_asked(office):
    async def trip():
        page = await office.http.get("/oauth/sign-in", follow_redirects=True)
        return URL((await office.http.post(page.url, data={"sub": "dana"})).headers["location"])

    one, another = await trip(), await trip()
    swapped = one.update_query(code=another.query["code"])
    assert code_of(await office.http.get(str(swapped))) == "person.token"
    office.http.cookies.clear()
    assert code_of(await office.http.get(str(one))) == "sign-in.stale"


async def test_a_wrong_request_is_never_redirected(office):
    client = given(await register(office))["client_id"]
    for wrong in (
        {"redirect_uri": "https://other.example/back"},
        {"redirect_uri": BACK + "/../other"},
        {"redirect_uri": "http://me@127.0.0.1:1/back"},
        {"client_id": client[:-6] + "AAAAAA"},
        {"code_challenge_method": "plain"},
        {"code_challenge": ""},
        {"response_type": "token"},
        {"resource": "https://other.example/mcp"},
    ):
        assert code_of(await office.http.get(authorization(office, client, **wrong)))
    other_port = authorization(office, client, redirect_uri="http://127.0.0.1:2/back")
    assert (await office.http.get(other_port)).status_code == 303


async def test_a_redirect_uri_is_https_loopback_or_an_applications(rig):
    for uri in ("https://app.example/cb", "http://localhost:3/cb", "cursor://mcp/callback"):
        assert given(await register(rig, uri=uri))["redirect_uris"] == [uri]
    for uri in ("http://app.example/cb", "JavaScript:alert(1)", "https://a@b.example/", "/cb"):
        assert (await register(rig, uri=uri)).json()["error"] == "invalid_redirect_uri"
