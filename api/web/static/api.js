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
  const given = params.filter(([, value]) => value != null && value !== "");
  const query = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  return query ? `${path}?${query}` : path;
}

export const escapePath = (path) => path.split("/").map(encodeURIComponent).join("/");

export function fileUrl({ run, version, id, attempt }, path) {
  const file = `${versionPath(run, id ?? version)}/files/${escapePath(path)}`;
  return withQuery(file, [["attempt", id ? null : attempt]]);
}

export function curlLine(path) {
  const access = token() ? ` -H "Authorization: Bearer $CKPTD_TOKEN"` : "";
  return `curl -f -OJ${access} '${new URL(path, location.href).href.replaceAll("'", "%27")}'`;
}

const bodyOf = (reply) => reply.json().catch(() => ({ detail: `The server said ${reply.status}.` }));

/** Resolves to a successful reply. An error that the server gave has its `status`. */
export async function send(url, options = {}) {
  for (;;) {
    const headers = { ...options.headers, ...(token() && { Authorization: `Bearer ${token()}` }) };
    const reply = await fetch(url, { ...options, headers }).catch(() => {
      throw new Error("The server does not answer.");
    });
    if (reply.ok) return reply;
    const { detail } = await bodyOf(reply);
    const reason = token() ? "The server does not know that token." : "This server needs a token.";
    if (reply.status !== 401 || !(await askForToken(reason))) {
      throw Object.assign(new Error(detail), { status: reply.status });
    }
  }
}

export const request = (path, params = [], method = "GET", options = {}) =>
  send(withQuery(path, params), { method, ...options }).then(bodyOf);

/** Values and metadata may have whole numbers past 2^53, such as seeds. Those keep their digits. */
export async function loadManifest(run, version, attempt) {
  const keepDigits = (_, value, context) =>
    /^-?\d+$/.test(context?.source) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;
  const reply = await send(withQuery(versionPath(run, version), [["attempt", attempt]]));
  return JSON.parse(await reply.text(), keepDigits);
}

/** Resolves to whether the server would serve that view of a version. It reads no weights. */
export const plans = (path, params) =>
  request(`${path}/plan`, [...params, ["limit", 1]]).then(({ refusal }) => !refusal, () => false);

export async function* pages(path, limit = 1000, params = []) {
  let after = null;
  do {
    const page = await request(path, [...params, ["limit", limit], ["after", after]]);
    after = page.next;
    yield page;
  } while (after != null);
}

/** The last page, with the `key` lists of all pages joined. */
export async function listing(path, key, params = []) {
  let whole = { [key]: [] };
  for await (const page of pages(path, 10000, params)) {
    whole = { ...page, [key]: whole[key].concat(page[key]) };
  }
  return whole;
}
