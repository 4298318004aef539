// Makes a part of the page equal to a fresh copy, and touches only what differs.
// So focus, selection, scroll positions and what has been typed all stay.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // A form keeps its text, its faults and its idempotency key.
  if (old.matches("form[method=post]")) return;
  copyAttributes(old, fresh);
  morphChildren(old, fresh);
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// A child that stays is never moved, since moving one takes its focus.
function morphChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map(idOf));
  for (const child of [...old.children]) {
    if (idOf(child) && !ids.has(idOf(child))) child.remove();
  }
  let next = old.firstChild;
  for (const child of wanted) {
    const kept = counterpart(child, next);
    if (!kept) {
      old.insertBefore(child, next);
      continue;
    }
    removeBetween(next, kept);
    morph(kept, child);
    next = kept.nextSibling;
  }
  removeBetween(next, null);
}

// The next element with its tag and id. Only an id is searched for past other elements.
function counterpart(child, next) {
  const isSame = (node) => node.nodeName === child.nodeName && idOf(node) === idOf(child);
  const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
  for (let node = next; node; node = node.nextSibling) {
    if (isSame(node)) return node;
    if (isElement(node) && !idOf(child)) break;
  }
  return null;
}

function removeBetween(first, end) {
  while (first !== end) {
    const following = first.nextSibling;
    first.remove();
    first = following;
  }
}

function idOf(node) {
  return node.getAttribute?.("id") ?? null;
}
