// Words for what only the browser knows, such as a tick on an axis.
import type { Headline } from "./data/types";

export const count = (value: number): string => value.toLocaleString("en-US");

export const counted = (value: number, noun: string): string =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share: number | null): string =>
  share === null ? "" : `${Math.round(share * 100)}%`;

export function offset(ms: number): string {
  if (ms < 1000) return `${Number(ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0))} ms`;
  return ms < 600_000 ? `${Number((ms / 1000).toFixed(2))} s` : `${Math.round(ms / 6000) / 10} min`;
}

/** A story is known by the id of its last run, as the commands print it. */
export const shortId = ({ run_ids }: Headline) => run_ids.at(-1)?.slice(0, 8);

export const localTime = (time: string): string =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** Round values from 0 up to `most`, at most `limit` steps of them. */
export function ticks(most: number, limit: number): number[] {
  if (most <= 0) return [0];
  const power = 10 ** Math.floor(Math.log10(most / limit));
  const step = power * ([1, 2, 5].find((each) => each * power * limit >= most) ?? 10);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}

export const largest = (values: number[]): number => values.reduce((a, b) => Math.max(a, b), 0);
