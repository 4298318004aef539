// The server writes times in UTC. This puts them in the reader's zone, and leaves out today's date.

const formats = new Map();

export function localiseTimes(root) {
  const today = new Date();
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    if (time.toDateString() !== today.toDateString()) {
      Object.assign(parts, { month: "short", day: "numeric" });
      if (time.getFullYear() !== today.getFullYear()) parts.year = "numeric";
    } else if (element.dataset.precision === "second") {
      parts.second = "2-digit";
    }
    element.title = element.textContent;
    element.textContent = format(parts).format(time);
  }
}

function format(parts) {
  const key = JSON.stringify(parts);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, parts));
  return formats.get(key);
}
