// Requests to the server, and the token that they carry.

let asking = null;

export const token = () => sessionStorage.getItem("ckptd-token");
export const runSegment = (run) => encodeURIComponent(run.replace("/", "~"));
export const runPath = (run) => `v1/checkpoints/${runSegment(run)}`;
export const versionPath = (run, version) => `${runPath(run)}/${encodeURIComponent(version)}`;

/** Resolves to whether a token was entered. Requests that fail together share one dialog. */
export function askForToken(reason) {
  const dialog = document.getElementById("token-dialog");
  const input = document.getElementById("token");
  asking ??= new Promise((resolve) => {
    document.getElementById("token-reason").textContent = reason;
    input.value = dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue === "use") sessionStorage.setItem("ckptd-token", input.value.trim());
      asking = null;
      resolve(dialog.returnValue === "use");
    };
    dialog.showModal();
  });
  return asking;
}

/** `params` is a list of [name, value]; empty values are left out. */
export function withQuery(path, params) {
  const escape = (value) => encodeURIComponent(value).replaceAll("'", "%27");
  const given = params.filter(([, value]) => value != null && value !== "");
  const query = given.map(([name, value]) => `${name}=${escape(value)}`).join("&");
  return query ? `${path}?${query}` : path;
}

export async function request(path, params = [], method = "GET") {
  for (;;) {
    const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
    const reply = await fetch(withQuery(path, params), { method, headers }).catch(() => {
      throw new Error("The server does not answer.");
    });
    const body = await reply.json().catch(() => ({ detail: `The server said ${reply.status}.` }));
    if (reply.ok) return body;
    const reason = token() ? "The server does not know that token." : "This server needs a token.";
    if (reply.status !== 401 || !(await askForToken(reason))) throw new Error(body.detail);
  }
}

export async function* pages(path, limit = 1000, params = []) {
  let after = null;
  do {
    const page = await request(path, [...params, ["limit", limit], ["after", after]]);
    after = page.next;
    yield page;
  } while (after != null);
}

/** The last page, with the `key` lists of all pages joined. */
export async function listing(path, key) {
  let whole = { [key]: [] };
  for await (const page of pages(path)) whole = { ...page, [key]: whole[key].concat(page[key]) };
  return whole;
}
