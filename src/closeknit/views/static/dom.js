"use strict";
// Builds elements. Strings become text nodes, so a user's names are never read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function hashOf(name) {
  let hash = 0;
  for (const letter of name) hash = (hash * 31 + letter.codePointAt(0)) % 360007;
  return hash;
}

/** A colour that a name always has. Red, orange and yellow are left for other uses. */
function calmColour(name) {
  const hash = hashOf(name);
  return `oklch(${0.6 + (hash % 3) * 0.05} 0.12 ${125 + ((hash * 137.5) % 220)})`;
}

/** The colour of the nth queue. The theme has seven. */
function queueColour(name, index) {
  return index < 7 ? `var(--queue-${index})` : calmColour(name);
}

function keyEntry(label, attributes) {
  return html("li", {}, html("i", attributes), label);
}

/** A note that floats over `host`. Call the result with text and a place, or with nothing. */
function tooltip(host) {
  const tip = html("div", { class: "tip", role: "status", hidden: "" });
  host.append(tip);
  return (text, x, y) => {
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    tip.style.left = "0";
    const fitsOnTheRight = x + 14 + tip.offsetWidth <= host.clientWidth;
    tip.style.left = `${fitsOnTheRight ? x + 14 : Math.max(0, x - 14 - tip.offsetWidth)}px`;
    tip.style.top = `${y + 14}px`;
  };
}
