// Runs the passkey ceremonies, and reloads a page that is out of date. It writes no markup.

const page = document.body.dataset;
const element = (id) => document.getElementById(id);
let busy = false;

async function post(url, fields = {}) {
  const body = new URLSearchParams({ csrf: page.csrf ?? "", ...fields });
  const response = await fetch(url, { method: "POST", body });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message.replaceAll("`", ""));
  return answer;
}

async function prove(url, fields = {}) {
  const { ceremony, options } = await post(`${url}/begin`, fields);
  const passkey = options.user
    ? await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
    : await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) });
  return { ceremony, passkey: JSON.stringify(passkey) };
}

const ceremony = async (url, fields = {}) => post(url, { ...fields, ...(await prove(url, fields)) });

async function attempt(work) {
  if (busy) return;
  busy = true;
  element("trouble").hidden = true;
  try {
    await work();
  } catch (error) {
    const declined = error.name === "NotAllowedError";
    element("trouble").textContent = declined ? "Your passkey was not used, so nothing has changed." : error.message;
    element("trouble").hidden = false;
  }
  busy = false;
}

// The session's path is kept where only this origin can read it.
async function door() {
  const root = `/console/${page.tenant}`;
  const secret = location.hash.slice(1);
  const wanted = location.pathname.match(/\/requests\/\w+$/)?.[0] ?? "/";
  const arrive = ({ base }) => {
    localStorage.setItem(root, base);
    location.replace(base + wanted);
  };
  addEventListener("hashchange", () => location.reload());
  if (page.way === "enter") return attempt(async () => arrive(await post(`${root}/enter`, { secret })));

  element("go").onclick = () => attempt(async () => arrive(await ceremony(`${root}/${page.way}`, { secret })));
  if (page.way === "enrol") {
    element("go").disabled = true;
    return attempt(async () => {
      element("person").textContent = (await post(`${root}/enrol/who`, { secret })).person;
      element("as").hidden = element("go").disabled = false;
    });
  }
  const base = localStorage.getItem(root);
  if (base && (await fetch(`${base}/pulse`)).ok) arrive({ base });
}

// Connecting a client takes the passkey each time, and opens no session.
async function connect() {
  const form = element("onward");
  const proof = await prove(`/console/${page.tenant}/sign-in`);
  for (const name in proof) form.elements[name].value = proof[name];
  form.submit();
}

function keepFresh({ pulse, id }) {
  const url = `${page.base}/pulse${id ? `?id=${id}` : ""}`;
  setInterval(async () => {
    if (document.hidden || busy) return;
    const response = await fetch(url).catch(() => null);
    if (response?.ok && (await response.json()) !== pulse && !busy) location.reload();
  }, 2000);
}

if (page.way === "connect") element("go").onclick = () => attempt(connect);
else if (page.way) door();

const watched = document.querySelector("[data-pulse]");
if (watched) keepFresh(watched.dataset);

element("approve")?.addEventListener("click", ({ target: { dataset } }) =>
  attempt(async () => {
    await ceremony(`${dataset.url}/approve`, { "for-task": dataset.forTask });
    location.replace(dataset.url);
  }),
);
