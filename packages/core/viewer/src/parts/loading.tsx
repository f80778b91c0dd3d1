import { useEffect, useState } from "preact/hooks";

export const LIVE_MS = 400;
const RETRY_MS = 2000;

export interface Loaded<T> {
  value?: T;
  failure?: string;
}

/**
 * The last value stays while the next one loads, and an outdated answer is ignored.
 * `again` says how soon to load anew, if at all. Slow answers are asked for less often.
 */
export function useLoaded<T>(
  load: () => Promise<T>,
  inputs: unknown[],
  again?: (value: T) => number | false,
): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let isWanted = true;
    const later = (wait: number) =>
      setTimeout(() => isWanted && (document.hidden ? later(wait) : attempt()), wait);
    async function attempt() {
      const began = performance.now();
      const outcome: Loaded<T> = await load().then(
        (value) => ({ value }),
        (error: Error) => ({ failure: error.message }),
      );
      if (!isWanted) return;
      setLoaded(outcome);
      const wait = again && (outcome.value === undefined ? RETRY_MS : again(outcome.value));
      if (wait) later(Math.max(wait, (performance.now() - began) * 3));
    }
    attempt();
    return () => {
      isWanted = false;
    };
  }, inputs);
  return loaded;
}

export function Pending({ of }: { of: Loaded<unknown> }) {
  return (
    <p class="empty" role="status">
      {of.failure ?? "Loading…"}
    </p>
  );
}
