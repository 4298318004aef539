// Keeps a page true: waits until the log has grown, fetches the page again, and changes it in place.

import { morph } from "./morph.js";
import { localiseTimes } from "./times.js";

const LEAST_PAUSE_MS = 200;
const RETRY_MS = 1500;

const main = document.querySelector("main");
let drawing = Promise.resolve();
let isQueued = false;
let polling = new AbortController();

export function isLive() {
  return "changes" in main.dataset;
}

export async function visit(url, { remember = false } = {}) {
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
  say("live", "Live");
  for (;;) {
    if (document.hidden) await nextEvent(document, "visibilitychange");
    try {
      const { lagging } = await waitForChange();
      const began = performance.now();
      await redraw();
      say(lagging ? "waiting" : "live", lagging ? "Lists are behind" : "Live");
      // A page that is slow to draw is drawn less often.
      await sleep(Math.max(LEAST_PAUSE_MS, 2 * (performance.now() - began)));
    } catch (error) {
      if (error.name === "AbortError") continue;
      if (error.cause === 401) return say("failed", "Signed out");
      say("waiting", "Reconnecting");
      await sleep(RETRY_MS);
    }
  }
}

async function showAddress() {
  try {
    await redraw();
    polling.abort(); // This view may wait for something else.
  } catch (error) {
    if (error.cause) location.reload(); // The server has a page that says what is wrong.
    else say("waiting", "Reconnecting");
  }
}

async function waitForChange() {
  polling = new AbortController();
  return (await get(main.dataset.changes, polling.signal)).json();
}

// One at a time, and of all that are asked for meanwhile, only the last.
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
  morph(main, fresh.querySelector("main"));
  if (address === location.href) resetFilters(); // Else the reader has changed one since.
}

function resetFilters() {
  for (const input of main.querySelectorAll("[data-instant] input")) {
    if (input.value !== input.defaultValue) input.value = input.defaultValue;
  }
  for (const option of main.querySelectorAll("[data-instant] option")) {
    if (option.selected !== option.defaultSelected) option.selected = option.defaultSelected;
  }
}

async function get(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(response.statusText, { cause: response.status });
  return response;
}

function say(state, words) {
  const connection = document.getElementById("connection");
  connection.className = `status ${state}`;
  if (connection.textContent !== words) connection.textContent = words;
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const nextEvent = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
