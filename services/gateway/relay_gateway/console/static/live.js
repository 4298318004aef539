// Keeps a page up to date: waits until the log has grown, fetches the page again, and changes it in
// place with Idiomorph, which base.html loads. So focus, selection and scroll positions all stay.

import { localiseTimes } from "./times.js";

const MIN_PAUSE_MS = 200;
const RETRY_MS = 1500;

const main = document.querySelector("main");
let drawing = Promise.resolve();
let isQueued = false;
let polling = new AbortController();

export function isLive() {
  return "changes" in main.dataset;
}

// Shows another view of this page, without loading a new document.
export async function navigate(url, { remember = false } = {}) {
  history[remember ? "pushState" : "replaceState"](null, "", url);
  document.querySelector(".refusal")?.remove();
  await showAddress();
}

export async function keepLive() {
  // Reloading the answer to a form must not send that form again.
  history.replaceState(null, "", location.href);
  addEventListener("popstate", showAddress);
  // A browser has few connections for one host, so a hidden tab gives its own back.
  document.addEventListener("visibilitychange", () => polling.abort());
  showConnection("live", "Live");
  for (;;) {
    if (document.hidden) await nextEvent(document, "visibilitychange");
    try {
      const { lagging } = await waitForChange();
      const began = performance.now();
      await redraw();
      showConnection(lagging ? "waiting" : "live", lagging ? "Lists are behind" : "Live");
      // A page that is slow to draw is drawn less often.
      await sleep(Math.max(MIN_PAUSE_MS, 2 * (performance.now() - began)));
    } catch (error) {
      if (error.name === "AbortError") continue;
      if (error.cause === 401) return showConnection("failed", "Signed out");
      showConnection("waiting", "Reconnecting");
      await sleep(RETRY_MS);
    }
  }
}

async function showAddress() {
  try {
    await redraw();
    polling.abort(); // The new view may watch another stream, so the poll starts again.
  } catch (error) {
    if (error.cause) location.reload(); // The server has a page that says what is wrong.
    else showConnection("waiting", "Reconnecting");
  }
}

async function waitForChange() {
  polling = new AbortController();
  return (await get(main.dataset.changes, polling.signal)).json();
}

// Draws run one at a time. All that are asked for during one draw share the next.
function redraw() {
  if (!isQueued) {
    isQueued = true;
    drawing = drawing.catch(() => {}).then(draw);
  }
  return drawing;
}

async function draw() {
  isQueued = false;
  const address = location.href;
  const html = await (await get(address)).text();
  const fresh = new DOMParser().parseFromString(html, "text/html");
  localiseTimes(fresh);
  document.title = fresh.title;
  morphMain(fresh.querySelector("main"), { keepFilters: address !== location.href });
}

// Pass `keepFilters` if the reader has changed a filter since the fresh page was asked for.
function morphMain(fresh, { keepFilters }) {
  Idiomorph.morph(main, fresh, {
    callbacks: {
      // A form keeps what was typed, its faults and its idempotency key.
      beforeNodeMorphed: (node) => !node.matches?.("form[method=post]"),
      beforeAttributeUpdated(name, element, change) {
        if (name === "open" && change === "remove") return false; // The reader opened it.
        const isFilterValue = ["value", "selected"].includes(name) && element.closest("[data-instant]");
        return !(keepFilters && isFilterValue);
      },
    },
  });
}

async function get(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(response.statusText, { cause: response.status });
  return response;
}

function showConnection(state, text) {
  const connection = document.getElementById("connection");
  connection.className = `status ${state}`;
  if (connection.textContent !== text) connection.textContent = text;
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const nextEvent = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
