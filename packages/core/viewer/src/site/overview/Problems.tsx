// What goes wrong most often.
import type { ComponentChildren } from "preact";
import type { Overview, Series, Sums } from "../../data/types";
import { count, counted, largest } from "../../format";
import { Link } from "../../parts/Link";
import type { Route } from "../../route";
import { narrowed } from "../filters/query";

interface RankingProps {
  title: string;
  trait: string;
  lines: Series[];
  filters: Route;
  none: string;
  note?: string;
  children?: ComponentChildren;
  size?(total: Sums): number;
  words?(total: Sums): string;
}

export function Problems({ view, filters }: { view: Overview; filters: Route }) {
  const { uninspected, lost_runs } = view;
  return (
    <div class="cards">
      <Ranking
        title="Tools that fail most"
        trait="failed_tool"
        lines={view.tools}
        filters={filters}
        none="No tool call failed."
        size={(total) => total.errors}
        words={(total) => `${count(total.errors)} of ${counted(total.count, "call")}`}
      />
      <Ranking
        title="Most frequent errors"
        trait="error"
        lines={view.errors}
        filters={filters}
        none={lost_runs ? "" : "No errors."}
      >
        {lost_runs > 0 && (
          <Link to={{ ...filters, status: "lost" }} from={{}}>
            {counted(lost_runs, "run")} lost, as when a process is killed
          </Link>
        )}
      </Ranking>
      <Ranking
        title="Most frequent findings"
        trait="finding"
        lines={view.findings}
        filters={{ ...filters, sort: "cost" }}
        none="No loops, retries or waste were found."
        note={uninspected ? `Still inspecting up to ${counted(uninspected, "run")}.` : undefined}
      />
    </div>
  );
}

function Ranking({ title, trait, lines, filters, none, note, children, ...figure }: RankingProps) {
  const { size = (total) => total.runs, words = (total) => counted(total.runs, "run") } = figure;
  const most = largest(lines.map(({ total }) => size(total)));
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      <ol class="top-list" data-series={trait}>
        {lines.map(({ key, total }) => (
          <li key={key} title={key ?? ""} style={{ "--share": `${(size(total) / most) * 100}%` }}>
            <Link to={narrowed(filters, trait, key ?? "")} from={{}}>
              <span>{trait === "finding" ? key?.replaceAll("_", " ") : key || "(blank)"}</span>{" "}
              <small>{words(total)}</small>
            </Link>
          </li>
        ))}
      </ol>
      <p class="hint">
        {note ?? (!lines.length && none)}
        {children}
      </p>
    </section>
  );
}
