import type { RunRow } from "../../data/types";
import { useLoaded } from "../../parts/loading";
import { joined } from "../../route";
import { ask } from "../api";

type Kinds = Record<string, string[] | null>;

const RUNNING_MS = 3000;

const known: Kinds = {};
/** The status that each run had when it was asked about. */
const askedAt = new Map<string, string>();

/** The kinds of each run's findings. They take longer than the list, so they follow it. */
export function useFindings(rows: RunRow[]): Kinds {
  const states = rows.map(({ id, headline }) => [id, headline.status] as const);
  useLoaded(
    async () => {
      const due = states.filter(([id, now]) => now === "running" || askedAt.get(id) !== now);
      const run = joined(due.map(([id]) => id));
      const found = run ? await ask<Kinds>("findings", { run }) : {};
      for (const [id, status] of due) askedAt.set(id, status);
      Object.assign(known, found);
      return found;
    },
    states,
    () => states.some(([, status]) => status === "running") && RUNNING_MS,
  );
  return known;
}
