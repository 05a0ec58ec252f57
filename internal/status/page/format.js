// Numbers and times in the forms that an operator reads.

export const count = (n) => n.toLocaleString("en");

export const round = (n) => count(Number(n >= 100 ? n.toFixed(0) : n.toPrecision(n >= 10 ? 3 : 2)));

function scaled(n, units) {
  let i = 0;
  for (; n >= 999.5 && i < units.length - 1; i++) n /= 1000;
  return `${round(n)} ${units[i]}`;
}

export const bytes = (n) => scaled(n, ["B", "kB", "MB", "GB", "TB"]);

export const bits = (n) => scaled(n, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);

// span words a number of seconds to two units: "45s", "3m 20s", "2d 4h".
export function span(secs) {
  secs = Math.max(0, Math.round(secs));
  for (const [big, bigName, small, smallName] of [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    if (secs < big) continue;
    const rest = Math.floor((secs % big) / small);
    return `${Math.floor(secs / big)}${bigName}${rest ? ` ${rest}${smallName}` : ""}`;
  }
  return `${secs}s`;
}

export function delay(secs) {
  if (secs >= 60) return span(secs);
  return secs >= 1 ? `${round(secs)} s` : `${round(Math.round(secs * 1e5) / 100)} ms`;
}

export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

export const dateTime = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

export const clock = (time) => dateTime(time).slice(11);
