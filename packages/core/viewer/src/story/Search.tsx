import { count } from "../format";
import { go } from "../route";
import { useShown } from "./context";

export function Search() {
  const { route, selected, matches } = useShown();
  const found = [...(matches ?? [])];
  const place = found.indexOf(selected.id);
  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Enter" && found.length) {
      const next = event.shiftKey ? Math.max(place, 0) - 1 : (place + 1) % found.length;
      go({ span: found.at(next) });
    } else if (event.key === "Escape") {
      (event.target as HTMLElement).blur();
      go({ find: undefined });
    }
  }
  const total = count(found.length);
  return (
    <search>
      <output>
        {matches && (place < 0 ? `${total} found` : `${count(place + 1)} of ${total}`)}
      </output>
      <input
        id="search"
        type="search"
        aria-label="Search this run. Enter goes to the next span."
        placeholder="Search this run"
        value={route.find ?? ""}
        onInput={(event) => go({ find: event.currentTarget.value })}
        onKeyDown={onKeyDown}
      />
    </search>
  );
}
