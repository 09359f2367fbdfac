export const whole = (number) => number.toLocaleString("en");

export function counted(count, noun) {
  const plural = count === 1 ? "" : noun.endsWith("s") ? "es" : "s";
  return `${whole(count)} ${noun}${plural}`;
}

export const percent = (share) => `${Math.round(100 * share)}%`;

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

export function moment(seconds) {
  const date = new Date(1000 * seconds);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
