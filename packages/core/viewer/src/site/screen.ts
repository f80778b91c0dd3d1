// A screen's data, kept current, and the reader's place in it.
import { useLayoutEffect, useRef } from "preact/hooks";
import { type Loaded, useLoaded } from "../parts/loading";
import { recall, remember } from "../parts/memory";
import { entry, type Route } from "../route";
import { askAgain } from "./api";
import { queryOf } from "./filters/query";

const MOST_KEPT = 20;
const kept = new Map<string, object>();

/** After Back, the last answer to the same question stands in until the new one comes. */
export function useScreen<T extends object>(
  name: string,
  filters: Route,
  options: Route,
  everyMs: number,
): Loaded<T> {
  const question = JSON.stringify([name, filters, options]);
  const loaded = useLoaded<T>(
    async (known, signal) => {
      const value = await askAgain(
        `ui/screens/${name}`,
        { ...queryOf(filters), ...options },
        known,
        signal,
      );
      kept.delete(question);
      kept.set(question, value);
      for (const oldest of [...kept.keys()].slice(0, -MOST_KEPT)) kept.delete(oldest);
      return value;
    },
    [question],
    () => everyMs,
  );
  const last = loaded.isStale && (kept.get(question) as T | undefined);
  return last ? { value: last } : loaded;
}

/**
 * For the element that scrolls. A `place` opens where the reader left it only if they come back.
 * Otherwise it opens at the top, or at the element inside it that has `data-start`.
 */
export function usePlace(place: unknown, loaded: Loaded<unknown>) {
  const ref = useRef<HTMLDivElement>(null);
  const drawnKey = useRef("");
  const key = `place ${JSON.stringify(place)}`;
  const { id, isReturn } = entry();
  const isDrawn = !!loaded.value && !loaded.isStale;
  function keep() {
    if (!ref.current || drawnKey.current !== key) return;
    const top = ref.current.scrollTop;
    remember(key, top);
    remember(`entry ${id}`, { key, top });
  }
  useLayoutEffect(() => {
    if (!isDrawn) return;
    const own = recall<{ key: string; top: number }>(`entry ${id}`);
    let top = own?.key === key ? own.top : undefined;
    if (!own && (isReturn || drawnKey.current === key)) top = recall<number>(key);
    ref.current?.scrollTo(0, top ?? 0);
    if (top === undefined) ref.current?.querySelector("[data-start]")?.scrollIntoView();
    drawnKey.current = key;
    keep();
    // A scroll is announced a frame later, by when a link may have been followed.
    addEventListener("hashchange", keep);
    return () => removeEventListener("hashchange", keep);
  }, [key, id, isDrawn]);
  return {
    ref,
    onScroll: keep,
    "aria-busy": !isDrawn && !loaded.failure,
  };
}
