// Calls to the server. Paths are relative, so the page also works under a proxy's prefix.

import { sentence } from "./words.js";

const TOKEN = "everlearn-token";
const PATIENCE = 5;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export async function send(method, path, body, tries = PATIENCE) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const isJson = body !== undefined && !(body instanceof FormData);
  if (isJson) headers["Content-Type"] = "application/json";
  const response = await fetch(path, { method, headers, body: isJson ? JSON.stringify(body) : body }).catch(() => {
    throw new Error("The server does not answer. Check that everlearn serve is still running.");
  });
  if (response.ok) return response;
  if (response.status === 429 && tries > 1) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return send(method, path, body, tries - 1);
  }
  const { detail } = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  throw Object.assign(new Error(sentence(detail)), { status: response.status });
}

export async function call(method, path, body) {
  const response = await send(method, path, body);
  return response.status === 204 ? null : response.json();
}

export const get = (path) => call("GET", path);

export function upload(files, fields = {}) {
  const body = new FormData();
  for (const file of files) body.append("files", file, file.name);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return body;
}
