// A page's state is in the address, after the #, so that it can be shared and never reaches a log.

/** `href("sql", { q })`. A list repeats its name, and an empty value is left out. */
export function href(path, params = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return `#/${path}${query && "?"}${query}`;
}

export function currentAddress() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)$/s);
  return { path, params: new URLSearchParams(query) };
}

/** Changes the address without drawing the page again. Back returns to the one before, if `isStep`. */
export function remember(path, params, { isStep = false } = {}) {
  if (path !== currentAddress().path) return; // A link has been followed, and its page is about to be drawn.
  const address = href(path, params);
  if (address !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", address);
}
