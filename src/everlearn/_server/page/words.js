export const whole = (number) => number.toLocaleString("en");

export function counted(count, noun) {
  const plural = count === 1 ? "" : noun.endsWith("s") ? "es" : "s";
  return `${whole(count)} ${noun}${plural}`;
}

export const percent = (share) => `${Math.round(100 * share)}%`;

/** Short of certainty, it never rounds up to 100%. */
export const exactPercent = (share) => `${Math.min(Math.round(1000 * share), share < 1 - 1e-9 ? 999 : 1000) / 10}%`;

export const range = (ends) => ends.map(exactPercent).join(" to ");

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

export function moment(seconds, { withSeconds = false } = {}) {
  const date = new Date(1000 * seconds);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: withSeconds ? "medium" : "short", dateStyle: isToday ? undefined : "medium" });
}

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
