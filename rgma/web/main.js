// Signs the caller in, and shows the page that the address names.

import { currentAddress, href } from "./lib/address.js";
import { fill, h } from "./lib/dom.js";
import { getJson, token } from "./lib/node.js";
import { PAGES } from "./pages.js";
import { signInPage } from "./pages/signin.js";
import { failure } from "./parts/notices.js";

const [main, nav, corner] = ["main", "nav", "#caller"].map((selector) => document.querySelector(selector));
let caller = null;
let visit = new AbortController();

/** Ends the requests and timers of the page before. */
function show(title, render) {
  visit.abort();
  visit = new AbortController();
  document.title = `${title} · rgma`;
  fill(main, render(visit.signal));
  scrollTo(0, 0);
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
}

function route() {
  if (!caller) return;
  const { path, params } = currentAddress();
  const page = PAGES.find((page) => page.path === path);
  const current = page?.under ?? path;
  const link = ({ path, title }) => h("a", { href: href(path), "aria-current": path === current && "page" }, title);
  fill(nav, PAGES.filter((page) => !page.under).map(link));
  if (page) show(page.title, (signal) => page.render({ params, signal, caller }));
  else show("No such page", () => h("h1", "There is no such page"));
}

function askForToken(reason) {
  caller = null;
  token.forget();
  fill(nav);
  fill(corner);
  show("Sign in", () => signInPage(reason, start));
}

async function start() {
  let node;
  try {
    [caller, node] = await Promise.all([getJson("caller"), getJson("health")]);
  } catch (error) {
    if (error.code === "unauthenticated") askForToken(token.get() && error);
    else show("No answer", () => [failure(error), h("button", { onclick: start }, "Try again")]);
    return;
  }
  fill(
    corner,
    h("span", { title: `${caller.name} at ${node.name}` }, h("b", caller.name), ` at ${node.name}`),
    token.get() && h("button.quiet", { onclick: () => askForToken() }, "Sign out"),
  );
  route();
}

addEventListener("hashchange", route);
addEventListener("unauthenticated", (event) => caller && askForToken(event.detail));
start();
