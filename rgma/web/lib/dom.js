// Builds elements. A string is only ever a text node or an attribute's value, never markup.

/** `h("a.quiet", { href, onclick }, "text", [children])`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(element.style, value); // The policy forbids the attribute.
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => isShown(child) && child !== ""));
  return element;
}

/** `choices` are pairs of value and label. */
export function select(choices, chosen, attributes = {}) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, choices.map(option));
}

/** A form that never leaves the page. */
export function form(selector, submit, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    submit();
  }
  return h(`form${selector}`, { onsubmit }, children);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
