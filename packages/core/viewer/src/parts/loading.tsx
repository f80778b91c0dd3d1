import { useEffect, useState } from "preact/hooks";

export interface Loaded<T> {
  value?: T;
  failure?: string;
}

/** The last value stays while the next one loads. A slow, outdated answer is ignored. */
export function useLoaded<T>(load: () => Promise<T>, inputs: unknown[]): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let isWanted = true;
    load().then(
      (value) => isWanted && setLoaded({ value }),
      (error: Error) => isWanted && setLoaded({ failure: error.message }),
    );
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
