// What the lists of runs and of sessions share.
import { useRef, useState } from "preact/hooks";
import type { Excerpt } from "../data/types";
import { localTime } from "../format";
import { Link } from "../parts/Link";
import { type Loaded, useLoaded } from "../parts/loading";
import { go, joined, listed, type Route } from "../route";
import { FIRST_PAGE } from "./filters/query";

const RENEW_MS = 1000;

/**
 * While the pointer is on the list, its rows keep their places and only their figures change.
 * `renew` asks for a row that has left the list, and whose figures may yet change.
 * `waiting` counts the rows that are held back meanwhile.
 */
export function useSteady<Row>(
  loaded: Loaded<{ rows: Row[] }>,
  question: unknown,
  idOf: (row: Row) => string,
  renew: (row: Row) => Promise<{ rows: Row[] }> | undefined,
) {
  const [isPointedAt, setPointedAt] = useState(false);
  const last = useRef({ asked: "", rows: [] as Row[] });
  const asked = loaded.isStale ? "" : JSON.stringify(question);
  const latest = new Map(loaded.value?.rows.map((row) => [idOf(row), row]));
  const isHeld = isPointedAt && asked === last.current.asked && asked && last.current.rows.length;
  const gone = isHeld ? last.current.rows.filter((row) => !latest.has(idOf(row))) : [];
  const answers = useLoaded(
    () => Promise.all(gone.map(renew)),
    gone.map(idOf),
    () => gone.length > 0 && RENEW_MS,
  );
  const renewed = answers.isStale ? [] : (answers.value ?? []).flatMap((list) => list?.rows ?? []);
  const known = new Map([...renewed.map((row) => [idOf(row), row] as const), ...latest]);
  const rows = isHeld
    ? last.current.rows.map((row) => known.get(idOf(row)) ?? row)
    : [...latest.values()];
  last.current = { asked, rows };
  for (const row of rows) latest.delete(idOf(row));
  const watch = {
    onPointerMove: (event: PointerEvent) => setPointedAt(event.pointerType !== "touch"),
    onPointerLeave: () => setPointedAt(false),
  };
  return { rows, waiting: latest.size, watch };
}

/** A click anywhere on a row follows its link, unless it was for something else. */
export function openRow(event: MouseEvent): void {
  if ((event.target as Element).closest("a, label") || getSelection()?.toString()) return;
  (event.currentTarget as Element).querySelector("a")?.click();
}

interface SortProps {
  /** The key in the address. Each column's `by` is its value there. */
  name: string;
  route: Route;
  columns: { title: string; by: string | undefined; class: string }[];
}

export function SortHeads({ name, route, columns }: SortProps) {
  return (
    <>
      {columns.map(({ title, by, ...rest }) => (
        <th key={title} aria-sort={route[name] === by ? "descending" : undefined} {...rest}>
          <button type="button" onClick={() => go({ [name]: by, ...FIRST_PAGE }, "push")}>
            {title}
          </button>
        </th>
      ))}
    </>
  );
}

/** `after` holds where each page so far has ended, so that a link can lead back too. */
export function Paging({ route, next }: { route: Route; next: string | number | null }) {
  const ends = listed(route.after);
  if (!ends.length && !next) return null;
  return (
    <nav class="paging" aria-label="Pages of the list">
      {ends.length > 1 && <Link to={FIRST_PAGE}>First</Link>}
      {ends.length > 0 && <Link to={{ after: joined(ends.slice(0, -1)) }}>Previous</Link>}
      <span class="hint">Page {ends.length + 1}</span>
      {next && <Link to={{ after: joined([...ends, String(next)]) }}>Next</Link>}
    </nav>
  );
}

const DAY = { month: "short", day: "numeric" } as const;
const THIS_YEAR = new Intl.DateTimeFormat(undefined, {
  ...DAY,
  hour: "numeric",
  minute: "2-digit",
});
const EARLIER = new Intl.DateTimeFormat(undefined, { ...DAY, year: "numeric" });

export function When({ at }: { at: string }) {
  const date = new Date(at);
  const format = date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : EARLIER;
  return (
    <time dateTime={at} onPointerEnter={(event) => (event.currentTarget.title = localTime(at))}>
      {format.format(date)}
    </time>
  );
}

/** Where the search's words stand. */
export function Found({ excerpt }: { excerpt: Excerpt }) {
  return (
    <p class="excerpt">
      <i>{excerpt.place}</i>{" "}
      <bdi>{excerpt.pieces.map((text, n) => (n % 2 ? <mark key={n}>{text}</mark> : text))}</bdi>
    </p>
  );
}

export function Waiting({ rows }: { rows: number }) {
  return (
    <span class="waiting" role="status">
      {rows > 0 && `${rows} new, shown when the pointer leaves the list`}
    </span>
  );
}

/** A value that narrows the list to itself. */
export function FilterCell({ name, value }: { name: string; value: string | null }) {
  return (
    <td class={name} title={value ?? undefined}>
      {value && <Link to={{ [name]: value, ...FIRST_PAGE }}>{value}</Link>}
    </td>
  );
}

export function Owners({ user, project }: { user: string | null; project: string }) {
  return (
    <>
      <FilterCell name="user" value={user} />
      <td class="project" title={project}>
        {project}
      </td>
    </>
  );
}
