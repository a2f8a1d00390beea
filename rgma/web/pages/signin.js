// Asks for a token.

import { form, h } from "../lib/dom.js";
import { token } from "../lib/node.js";
import { failure } from "../parts/notices.js";

/** `reason` is the node's refusal of the last token, if there was one. */
export function signInPage(reason, onToken) {
  const printable = { pattern: "\\s*[!-~]+\\s*", title: "A token is ASCII, with no spaces." };
  const secret = h("input", {
    type: "password",
    required: true,
    "data-focus": true,
    autocomplete: "off",
    ...printable,
  });
  const lasting = h("input", { type: "checkbox" });
  function submit() {
    token.keep(secret.value.trim(), { lasting: lasting.checked });
    onToken();
  }
  return form(
    ".card.signin",
    submit,
    h("h1", "Sign in"),
    h("p.muted", "On the node's host, ", h("code", "rgma token"), " prints the owner's token."),
    reason && failure(reason),
    h("label.field", "Token", secret),
    h("label", lasting, "Stay signed in on this browser"),
    h("button.primary", "Sign in"),
  );
}
