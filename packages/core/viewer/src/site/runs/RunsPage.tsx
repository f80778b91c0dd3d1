import type { RunList, RunRow, Sums } from "../../data/types";
import { count, counted } from "../../format";
import { Cost } from "../../parts/badges";
import { Link } from "../../parts/Link";
import { LIVE_MS, Pending } from "../../parts/loading";
import { go, listed, type Route } from "../../route";
import { ask } from "../api";
import { FirstRun, NoMatch } from "../Empty";
import { Paging, SortHeads, useSteady, Waiting } from "../lists";
import { usePlace, useScreen } from "../screen";
import { useFindings } from "./findings";
import { RunLine } from "./RunLine";

const SLOW_MS = 3000;
const SORTS = [
  { title: "Started", by: undefined, class: "number when" },
  { title: "Time", by: "duration", class: "number time" },
  { title: "Tokens", by: "tokens", class: "number tokens" },
  { title: "Cost", by: "cost", class: "number cost" },
];

const UNSETTLED = ["running", "paused", "lost"];

function renew({ id, headline }: RunRow) {
  if (!UNSETTLED.includes(headline.status)) return undefined;
  return ask<RunList>("ui/screens/runs", { id_prefix: id });
}

export function RunsPage({ route, filters }: { route: Route; filters: Route }) {
  const options = { sort: route.sort, before: listed(route.after).at(-1) };
  const list = useScreen<RunList>("runs", filters, options, filters.q ? SLOW_MS : LIVE_MS);
  const { rows, waiting, watch } = useSteady(list, [filters, options], (row) => row.id, renew);
  const place = usePlace(["runs", filters, options], list);
  const findings = useFindings(rows);
  const isWholeStore = !route.after && Object.keys(filters).length === 0;
  const hasReleases = rows.some((row) => row.release);
  if (!list.value) return <Pending of={list} />;
  if (!rows.length && isWholeStore && !list.isStale) return <FirstRun />;
  return (
    <>
      <div class="above">
        <Total filters={filters} />
        {rows.length > 0 && (
          <Link to={{ page: "review", sort: route.sort }} from={filters} class="review">
            Review these runs
          </Link>
        )}
        <Waiting rows={waiting} />
        <Compare picks={listed(route.pick)} />
      </div>
      <div class="sheet" {...place}>
        {rows.length ? (
          <table class="list" aria-label="Runs">
            <thead>
              <tr>
                <th class="pick">
                  <span class="unseen">Compare</span>
                </th>
                <th class="what">Run</th>
                <th class="state">Status</th>
                <th class="user">User</th>
                <th class="project">Project</th>
                {hasReleases && <th class="release">Release</th>}
                <SortHeads name="sort" route={route} columns={SORTS} />
              </tr>
            </thead>
            <tbody {...watch}>
              {rows.map((row) => (
                <RunLine
                  key={row.id}
                  {...{ row, route, hasReleases }}
                  findings={findings[row.id] ?? []}
                />
              ))}
            </tbody>
          </table>
        ) : (
          <NoMatch what="run" filters={filters} />
        )}
        <Paging route={route} next={list.value.next} />
      </div>
    </>
  );
}

function Total({ filters }: { filters: Route }) {
  const { value: total, isStale } = useScreen<Sums>("total", filters, {}, SLOW_MS);
  return (
    <p class="total">
      {total && !isStale && (
        <>
          <b>{counted(total.runs, "run")}</b> · <Cost of={total} />
          {total.errors > 0 && ` · ${count(total.errors)} failed`}
        </>
      )}
    </p>
  );
}

function Compare({ picks: [against, run] }: { picks: string[] }) {
  return (
    <p class="compare">
      {!run && <span class="hint">{against ? "Tick one more run" : "Tick two runs"}</span>}
      {against && (
        <button type="button" class="quiet" onClick={() => go({ pick: undefined })}>
          Untick
        </button>
      )}
      <button
        type="button"
        class={run && "primary"}
        disabled={!run}
        onClick={() => go({ run, against }, "push")}
      >
        Compare
      </button>
    </p>
  );
}
