// Requests to the server.

import { Outage } from "../parts/loading";
import { parameters, type Route } from "../route";
import { secret } from "./secret";

/** Its `detail` is the server's reason, which names the token if the server has one. */
export const SIGNED_OUT = "spanloom-signed-out";
/** Its `detail` says why the server cannot answer, or is empty once it does. */
export const CONNECTION = "spanloom-connection";
const PATIENCE_MS = 120_000;
const SILENCE_MS = 5000;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(`${detail.charAt(0).toUpperCase()}${detail.slice(1)}.`);
  }
}

export const announce = (name: string, detail = "") =>
  dispatchEvent(new CustomEvent(name, { detail }));

function outage(cause: string): never {
  announce(CONNECTION, cause);
  throw new Outage(cause);
}

function detailOf(text: string): string {
  try {
    const { detail } = JSON.parse(text);
    return typeof detail === "string" ? detail : `${detail[0].loc.at(-1)}: ${detail[0].msg}`;
  } catch {
    return "the server could not answer this";
  }
}

let answeredAt = 0;

/** Reports a server that answers nothing at all, while the request goes on waiting. */
function watchSilence(): number {
  const began = performance.now();
  return setInterval(() => {
    const silence = performance.now() - Math.max(began, answeredAt);
    if (silence > SILENCE_MS) announce(CONNECTION, "The server has not answered for a while.");
  }, 500);
}

interface Options extends RequestInit {
  /** In place of the token or key that signed in. */
  key?: string;
}

async function request(path: string, query: Route, given: Options = {}): Promise<string> {
  const { key, signal: wanted, ...options } = given;
  const sent = key || secret();
  const headers = sent ? { Authorization: `Bearer ${encodeURIComponent(sent)}` } : undefined;
  const patience = AbortSignal.timeout(PATIENCE_MS);
  const signal = wanted ? AbortSignal.any([wanted, patience]) : patience;
  const watch = watchSilence();
  const [{ ok, status }, text] = await fetch(`api/${path}?${parameters(query)}`, {
    signal,
    headers,
    ...options,
  })
    .then(async (response) => [response, await response.text()] as const)
    .catch((error) => {
      if (wanted?.aborted) throw error;
      return outage("The server does not answer.");
    })
    .finally(() => clearInterval(watch));
  answeredAt = performance.now();
  if (status > 500) outage("The server cannot reach its store, or is restarting.");
  announce(CONNECTION);
  if (ok) return text;
  const detail = detailOf(text);
  // A request that brings a key of its own says nothing of the one that signed in.
  if (status === 401 && !key) announce(SIGNED_OUT, detail);
  throw new Refusal(status, detail);
}

export const ask = async <T>(path: string, query: Route = {}) =>
  JSON.parse(await request(path, query)) as T;

export const send = (path: string, body: unknown, key?: string): Promise<unknown> =>
  request(path, {}, { method: "POST", body: JSON.stringify(body), key });

/** Fails unless this token or key may read. */
export const check = (key: string): Promise<unknown> => request("ui/key", {}, { key });

export function saveFile(text: string, name: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), PATIENCE_MS);
}

/** Saves an answer as a file. A plain link could not carry the token. */
export const download = async (path: string, name: string) =>
  saveFile(await request(path, {}), name);

const texts = new WeakMap<object, string>();

/** Gives `known` itself if the answer is the same, so that nothing is drawn again. */
export async function askAgain<T extends object>(
  path: string,
  query: Route,
  known?: T,
  signal?: AbortSignal,
) {
  const text = await request(path, query, { signal });
  if (known && texts.get(known) === text) return known;
  const value = JSON.parse(text) as T;
  texts.set(value, text);
  return value;
}

export const storyPath = (runId: string) => `ui/stories/${encodeURIComponent(runId)}`;
