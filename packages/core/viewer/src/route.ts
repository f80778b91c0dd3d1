// The state that a link can name. It lives in the address, after the "#".
import { useLayoutEffect, useState } from "preact/hooks";

export type Route = Record<string, string | undefined>;

// A key that the address repeats has its values joined by this, which is no character.
const JOINT = "\uffff";

export const listed = (value: string | undefined): string[] => (value ? value.split(JOINT) : []);

export const joined = (values: string[]): string => [...new Set(values)].join(JOINT);

export function parameters(route: Route): URLSearchParams {
  return new URLSearchParams(
    Object.entries(route).flatMap(([key, value]) => listed(value).map((each) => [key, each])),
  );
}

function current(): Route {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...given.keys()].map((key) => [key, joined(given.getAll(key))]));
}

/** The whole address, since in a notebook's frame a bare "#" would lead to the notebook. */
export function address(change: Route, from: Route = current()): string {
  return `${location.href.split("#")[0]}#${parameters({ ...from, ...change })}`;
}

/** An entry in the browser's history. It is the same after Back and after a reload. */
interface Entry {
  id: number;
  /** A link led here from the run or session that had been opened from here. */
  isReturn?: boolean;
}

export function entry(): Entry {
  if (!history.state) history.replaceState({ id: Math.random() }, "");
  return history.state;
}

/** Small steps replace the last entry in the history, so that Back stays useful. */
export function go(change: Route, step: "push" | "replace" = "replace", from?: Route): void {
  const left = current();
  const next = { ...(from ?? left), ...change };
  const isReturn =
    ["run", "open"].some((key) => left[key] && !next[key]) &&
    Object.entries(next).every(([key, value]) => !value || left[key] === value);
  const state = step === "push" ? { id: Math.random(), isReturn } : history.state;
  history[`${step}State`](state, "", address(next, {}));
  dispatchEvent(new Event("hashchange"));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useLayoutEffect(() => {
    const update = () => setRoute(current());
    const watching = new AbortController();
    // After Back, the first comes with the new entry, and the second only a moment later.
    for (const type of ["popstate", "hashchange"]) addEventListener(type, update, watching);
    return () => watching.abort();
  }, []);
  return route;
}
