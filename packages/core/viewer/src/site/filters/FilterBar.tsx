import { useLayoutEffect, useRef } from "preact/hooks";
import { go, joined, listed, type Route } from "../../route";
import { Menu, Remove } from "./Menu";
import { Offers } from "./Offers";
import { PeriodPanel } from "./PeriodPanel";
import { ANY_TIME, periodText } from "./periods";
import { FIRST_PAGE, filtersOf, narrowed, REPEATABLE } from "./query";

const TYPING_MS = 200;
const STATUSES = ["ok", "failed", "error", "lost", "blocked", "paused", "cancelled", "running"];
const LABELS = ["release", "user", "tag", "meta", "model", "tool", "score"];

function titleOf(name: string): string {
  const words = name === "meta" ? "metadata" : name.replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

function chipText(name: string, value: string): string {
  if (name !== "trait") return `${titleOf(name)}: ${value}`;
  const [trait = "", ...rest] = value.split("=");
  const [, other] = /^besides=\["(.*?)"/.exec(value) ?? [];
  if (other === "status") return "Not failed";
  if (other) return `${titleOf(other.replace(".", " "))}: all others`;
  return trait === "without" ? `No ${rest}` : `${titleOf(trait)}: ${rest.join("=")}`;
}

const set = (change: Route) => go({ ...change, ...FIRST_PAGE }, "push");

export const cleared = (filters: Route): Route => ({
  ...Object.fromEntries(Object.keys(filters).map((name) => [name, undefined])),
  ...FIRST_PAGE,
});

interface Props {
  route: Route;
  /** Those of the address, and the screen's own period if it names none. */
  filters: Route;
  /** A key sees only one. */
  hasProjects: boolean;
}

export function FilterBar({ route, filters, hasProjects }: Props) {
  const { since = ANY_TIME, until, status } = filters;
  const chips = ["session", ...REPEATABLE].flatMap((name) =>
    listed(filters[name]).map((value) => ({ name, value, text: chipText(name, value) })),
  );
  return (
    <search class="filter-bar" aria-label="Filters">
      <Words words={filters.q ?? ""} />
      <Menu name="Period" text={periodText(since, until)} isSet={since !== ANY_TIME || !!until}>
        {(close) => (
          <PeriodPanel
            filters={filters}
            onChoose={(ends) => {
              close();
              set(ends);
            }}
          />
        )}
      </Menu>
      {(hasProjects || filters.project) && <Label name="project" filters={filters} />}
      <Menu
        name="Status"
        text={status && chipText("status", status)}
        isSet={!!status}
        onClear={() => set({ status: undefined })}
      >
        {(close) => (
          <div class="offers">
            {STATUSES.map((each) => (
              <button
                key={each}
                type="button"
                onClick={() => {
                  close();
                  set({ status: each });
                }}
              >
                {each} {each === "failed" && <small>error or lost</small>}
              </button>
            ))}
          </div>
        )}
      </Menu>
      {LABELS.map((name) => (
        <Label key={name} name={name} filters={filters} />
      ))}
      {chips.map(({ name, value, text }) => (
        <span key={name + value} class="pill" data-set>
          <span title={value}>{text}</span>
          <Remove
            what={text}
            onClick={() =>
              set({ [name]: joined(listed(filters[name]).filter((v) => v !== value)) })
            }
          />
        </span>
      ))}
      {Object.keys(filtersOf(route)).length > 0 && (
        <button type="button" class="quiet" onClick={() => set(cleared(filters))}>
          Clear filters
        </button>
      )}
    </search>
  );
}

function Label({ name, filters }: { name: string; filters: Route }) {
  const value = REPEATABLE.includes(name) ? undefined : filters[name];
  const others = value ? { ...filters, [name]: undefined } : filters;
  return (
    <Menu
      name={titleOf(name)}
      text={value && chipText(name, value)}
      isSet={!!value}
      onClear={() => set({ [name]: undefined })}
    >
      {(close) => (
        <Offers
          of={name}
          title={titleOf(name)}
          filters={others}
          onChoose={(chosen) => {
            close();
            set({ [name]: narrowed(others, name, chosen)[name] });
          }}
        />
      )}
    </Menu>
  );
}

/** The address follows once the typing stops. The box alone holds its text, so no key is lost. */
function Words({ words }: { words: string }) {
  const box = useRef<HTMLInputElement>(null);
  const timer = useRef(0);
  const applied = useRef("");
  function apply() {
    clearTimeout(timer.current);
    const q = box.current?.value ?? applied.current;
    if (q === applied.current) return;
    const step = applied.current ? "replace" : "push";
    applied.current = q;
    go({ q, ...FIRST_PAGE }, step);
  }
  function onInput() {
    clearTimeout(timer.current);
    timer.current = setTimeout(apply, TYPING_MS);
  }
  // Back, or a link, has changed the words.
  useLayoutEffect(() => {
    if (box.current && words !== applied.current) box.current.value = words;
    applied.current = words;
  }, [words]);
  return (
    <input
      ref={box}
      type="search"
      aria-label="Search runs"
      placeholder="Search prompts, results and names"
      onInput={onInput}
      onBlur={apply}
    />
  );
}
