// The period's totals, each beside that of the period before.

import type { ComponentChildren } from "preact";
import type { Overview, Totals } from "../../data/types";
import { count } from "../../format";
import { Cost } from "../../parts/badges";
import { Link } from "../../parts/Link";
import type { Route } from "../../route";
import { narrowed } from "../filters/query";
import { Change } from "./Change";

interface Tile {
  title: string;
  /** Null where a change cannot be told. */
  value(totals: Totals): number | null | undefined;
  words(totals: Totals): ComponentChildren;
  runs(filters: Route): Route;
  isNeutral?: boolean;
}

const runTime = (title: string, place: number): Tile => ({
  title,
  value: ({ run_ms }) => run_ms[place],
  words: ({ run_times }) => run_times[place] || "none",
  runs: (filters) => ({ ...filters, sort: "duration" }),
});

export const failed = (filters: Route): Route =>
  filters.status ? narrowed(filters, "outcome", "failed") : { ...filters, status: "failed" };

const TILES: Tile[] = [
  {
    title: "Spend",
    value: ({ sums }) => (sums.partial ? null : sums.cost_usd),
    words: ({ sums }) => <Cost of={sums} />,
    runs: (filters) => ({ ...filters, sort: "cost" }),
  },
  {
    title: "Runs",
    value: ({ sums }) => sums.runs,
    words: ({ sums }) => count(sums.runs),
    runs: (filters) => filters,
    isNeutral: true,
  },
  {
    title: "Failed runs",
    value: ({ sums }) => sums.errors,
    words: ({ sums }) => count(sums.errors),
    runs: failed,
  },
  runTime("Run time, p50", 0),
  runTime("Run time, p95", 1),
];

export function Tiles({ view: { now, before }, filters }: { view: Overview; filters: Route }) {
  const earlier = { ...filters, since: before?.since ?? "", until: before?.until ?? "" };
  return (
    <div class="tiles">
      {TILES.map(({ title, value, words, runs, isNeutral }) => {
        const better = isNeutral ? undefined : "less";
        return (
          <section key={title} class="card" aria-label={title}>
            <h2>{title}</h2>
            <Link to={runs(filters)} from={{}} class="figure">
              {words(now)}
            </Link>
            <Change is={value(now)} was={before && value(before)} better={better} />
            {before && (
              <p>
                <Link to={runs(earlier)} from={{}}>
                  Period before: {words(before)}
                </Link>
              </p>
            )}
          </section>
        );
      })}
    </div>
  );
}
