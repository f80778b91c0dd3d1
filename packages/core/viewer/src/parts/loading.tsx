import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { TopBar } from "./TopBar";

export const LIVE_MS = 400;
const RETRY_MS = 1000;

const CHANGED = "spanloom-changed";

/** Has everything on the page loaded anew, at once. */
export const reloadAll = () => dispatchEvent(new Event(CHANGED));

export interface Loaded<T> {
  value?: T;
  failure?: string;
  /** The value answers an earlier question. */
  isStale?: boolean;
}

/** A failure that waiting may end. */
export class Outage extends Error {}

/**
 * The last value stays while the next one loads, or through an outage. An outdated answer is ignored,
 * and `signal` says when it is no longer wanted.
 * `again` says how soon to load anew, if at all. Slow answers are asked for less often.
 */
export function useLoaded<T>(
  load: (known: T | undefined, signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  again?: (value: T) => number | false,
): Loaded<T> {
  const question = JSON.stringify(inputs);
  const [loaded, setLoaded] = useState<Loaded<T> & { question?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const reload = () => setRound(round + 1);
    addEventListener(CHANGED, reload);
    const wanted = new AbortController();
    const { signal } = wanted;
    let known: T | undefined;
    const later = (wait: number) =>
      setTimeout(() => signal.aborted || (document.hidden ? later(LIVE_MS) : attempt()), wait);
    async function attempt() {
      const began = performance.now();
      let failure: Error | undefined;
      try {
        known = await load(known, signal);
      } catch (error) {
        failure = error as Error;
        if (!(error instanceof Outage)) known = undefined;
      }
      if (signal.aborted) return;
      const next = { value: known, failure: failure?.message, question };
      setLoaded((last) =>
        last.value === next.value && last.failure === next.failure && last.question === question
          ? last
          : next,
      );
      const wait = again && (failure || known === undefined ? RETRY_MS : again(known));
      if (wait) later(Math.max(wait, failure ? 0 : (performance.now() - began) * 3));
    }
    attempt();
    return () => {
      wanted.abort();
      removeEventListener(CHANGED, reload);
    };
  }, [question, round]);
  return { ...loaded, isStale: loaded.question !== question };
}

export function Pending({ of }: { of: Loaded<unknown> }) {
  return (
    <p class="empty" role="status">
      {of.failure ?? "Loading…"}
    </p>
  );
}

export function PendingPage({ of, back }: { of: Loaded<unknown>; back: ComponentChildren }) {
  return (
    <>
      <TopBar>{back}</TopBar>
      <Pending of={of} />
    </>
  );
}
