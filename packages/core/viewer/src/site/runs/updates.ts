// Keeps a run's page or a diff current. spanloom_server/_updates.py is the other side.
import type { Source } from "../../data/source";
import type { StoryView } from "../../data/types";
import type { Route } from "../../route";
import { ask, storyPath } from "../api";

interface Update {
  stamp: string;
  pieces: [name: string, text: string | null][] | null;
}

interface Held {
  stamp: string;
  pieces: Map<string, string>;
  /** The names of all the pieces, in order. */
  names: string;
  /** An edit of the content, such as a scrub, need not change the stamp. So trust in it ends. */
  trustedUntil: number;
}

export const SETTLED_MS = 2000;
const RUNNING_MS = 400;
/** A stamp is trusted for a minute for each 2 MB that it saves working out. */
const TRUSTED_MS_PER_CHARACTER = 0.03;

const holdings = new WeakMap<object, Held>();

/** Gives `known` itself if nothing has changed. What is `running` changes under the same stamp. */
export async function updated<T extends object>(
  path: string,
  query: Route,
  known: T | undefined,
  running: boolean,
): Promise<T> {
  const held = known && holdings.get(known);
  const isTrusted = held && !running && Date.now() < held.trustedUntil;
  const given = { stamp: isTrusted ? held.stamp : undefined, pieces: held?.names };
  const { stamp, pieces: sent } = await ask<Update>(path, { ...query, ...given });
  if (!sent) return known as T;
  const pieces = new Map(sent.map(([name, text]) => [name, text ?? held?.pieces.get(name) ?? ""]));
  const names = sent.map(([name]) => name).join(" ");
  const text = sent.map(([name]) => pieces.get(name)).join("");
  const value = known && names === held?.names ? known : (JSON.parse(text) as T);
  const trustedUntil = Date.now() + text.length * TRUSTED_MS_PER_CHARACTER;
  holdings.set(value, { stamp, pieces, names, trustedUntil });
  return value;
}

const isRunning = (view?: StoryView) => !!view?.spans.some((span) => span.status === "running");

export const liveSource: Source = {
  story: (runId, known) => updated(`${storyPath(runId)}/update`, {}, known, isRunning(known)),
  again: (view) => (isRunning(view) ? RUNNING_MS : SETTLED_MS),
};
