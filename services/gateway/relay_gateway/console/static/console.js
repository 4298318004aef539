// The console's entry point: handles links, filters, forms and menus, and starts the live updates.

import { isLive, keepLive, navigate } from "./live.js";
import { localiseTimes } from "./times.js";

function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

function addressOf(form) {
  const query = new URLSearchParams();
  for (const field of form.querySelectorAll("[name]")) {
    const isAtEnd = "blankAtMax" in field.dataset && field.value === field.max;
    if (field.value && !isAtEnd) query.append(field.name, field.value);
  }
  return query.size ? `?${query}` : location.pathname;
}

function reveal(element) {
  const top = element?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight) element.scrollIntoView();
}

// A link to another view of this page changes it in place, which keeps scroll and focus.
on("click", "main a[href]", async (link, event) => {
  const url = new URL(link.getAttribute("href"), location.href);
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (!isLive() || !isPlain || url.pathname !== location.pathname || url.hash) return;
  event.preventDefault();
  await navigate(url, { remember: true });
  if (link.dataset.reveal) reveal(document.getElementById(link.dataset.reveal));
});

on("input", "form[data-instant]", (form) => navigate(addressOf(form)));

on("submit", "form[data-instant]", (_, event) => event.preventDefault());

on("submit", "form[data-confirm]", (form, event) => {
  if (!confirm(form.dataset.confirm)) event.preventDefault();
});

on("keydown", "form textarea", (area, event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) area.form.requestSubmit();
});

on("keydown", "input[data-enter]", (input, event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  input.form.querySelector(`button[value="${input.dataset.enter}"]`).click();
});

on("change", "select", (select) => {
  const fields = JSON.parse(select.selectedOptions[0].dataset.fill ?? "{}");
  for (const [name, value] of Object.entries(fields)) {
    select.form.elements.namedItem(name).value = value;
  }
});

on("click", "[data-copy]", async (button) => {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Plain HTTP to another host has no clipboard. The text is selected all the same.
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

on("keydown", ".menu", (menu, event) => {
  if (event.key !== "Escape") return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

on("click", "html", (_, event) => {
  if (!event.target.closest(".menu")) document.querySelector(".menu")?.removeAttribute("open");
});

localiseTimes(document);
document.querySelector(".node[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
document.querySelector('[aria-invalid="true"]')?.focus();
if (isLive()) keepLive();
