// Requests to the node. The token goes in a header and never in a cookie, so no other site can use it.

const KEY = "rgma.token";

export const token = {
  get: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  keep: (text, { lasting }) => (lasting ? localStorage : sessionStorage).setItem(KEY, text),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(KEY)),
};

export class NodeError extends Error {
  constructor({ code, message, retry = false }) {
    super(message);
    Object.assign(this, { code, retry });
  }
}

export const lostConnection = (message) => new NodeError({ code: "connection_lost", message, retry: true });

/** The error that the node sent. If it has refused the caller, the page asks for a token. */
export function refusal(body) {
  const error = new NodeError(body);
  if (error.code === "unauthenticated") dispatchEvent(new CustomEvent("unauthenticated", { detail: error }));
  return error;
}

async function request(path, query, { headers, ...options }) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const signed = token.get() ? { Authorization: `Bearer ${token.get()}`, ...headers } : headers;
  let response;
  try {
    response = await fetch(`${path}${search && "?"}${search}`, { ...options, headers: signed, cache: "no-store" });
  } catch {
    options.signal?.throwIfAborted();
    const doubt = options.method === "POST" ? " If this was a write, it may have been stored." : "";
    throw lostConnection(`The node does not answer.${doubt}`);
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // A proxy's errors are not JSON.
  throw body?.error ? refusal(body.error) : lostConnection(`The node's address gave HTTP ${response.status}.`);
}

/** The node refuses to write for a GET, so whatever comes from an address goes this way. */
export const get = (path, query = {}, signal = undefined) => request(path, query, { signal });

export const getJson = async (path) => (await get(path)).json();

const writer = `web-${crypto.getRandomValues(new BigUint64Array(1))[0]}`;
let writes = 0;

/** Only for a click or a key press. A browser may resend a request by itself, hence the sequence. */
export function post(path, query, body, signal = undefined) {
  const headers = { "Rgma-Sequence": `${writer}:${++writes}` };
  return request(path, query, { method: "POST", body, headers, signal });
}
