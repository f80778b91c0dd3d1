import { useState } from "preact/hooks";

/** The first items, and a button that shows `size` more while any are left. */
export function usePage<Item>(items: Item[], size: number) {
  const [shown, setShown] = useState(size);
  const more = items.length > shown && (
    <button type="button" class="more" onClick={() => setShown(shown + size)}>
      Show more
    </button>
  );
  return [items.slice(0, shown), more] as const;
}
