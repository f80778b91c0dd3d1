// Each release beside the one before it, with a way to its failed and its badly scored runs.

import { useState } from "preact/hooks";
import type { Overview, Release, ScoreFigure } from "../../data/types";
import { count, counted } from "../../format";
import { Cost } from "../../parts/badges";
import { Link } from "../../parts/Link";
import type { Route } from "../../route";
import { narrowed } from "../filters/query";
import { Change } from "./Change";
import { failed } from "./Tiles";
import { timelineOf } from "./timeline";

const FIRST_FEW = 5;

const hasProjects = ({ releases: { rows } }: Overview) =>
  rows.some(({ project }) => project !== rows[0]?.project);

/** Two projects may give their releases the same name. */
export function runsOf(release: Release, view: Overview, filters: Route): Route {
  const runs = narrowed(filters, "release", release.name);
  return hasProjects(view) ? { ...runs, project: release.project } : runs;
}

const knownCost = (release?: Release) => (release?.partial ? null : release?.usd_per_run);

const scoreOf = (release: Release | undefined, name: string) =>
  release && Object.hasOwn(release.scores, name) ? release.scores[name] : undefined;

export function Releases({ view, filters }: { view: Overview; filters: Route }) {
  const { rows, score_names } = view.releases;
  const [isWhole, setWhole] = useState(false);
  if (!rows.length) return null;
  const shown = isWhole ? rows : rows.slice(0, FIRST_FEW);
  return (
    <section class="card releases" aria-label="Releases">
      <header>
        <h2>Releases</h2>
        <p class="hint">
          Each change is from the release before.{" "}
          {shown.length < rows.length && (
            <button type="button" onClick={() => setWhole(true)}>
              Show {count(rows.length - shown.length)} older
            </button>
          )}
        </p>
      </header>
      <table>
        <thead>
          <tr>
            <th>Release</th>
            <th>First run</th>
            <th>Runs</th>
            <th>Failed</th>
            <th>Cost per run</th>
            {score_names.map((name) => (
              <th key={name} title={name}>
                Score: {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((release) => {
            const runs = runsOf(release, view, filters);
            const before = rows[release.previous ?? -1];
            return (
              <tr key={JSON.stringify([release.project, release.name])}>
                <th scope="row" title={release.name}>
                  <Link to={runs} from={{}}>
                    {release.name.trim() || "(blank)"}
                  </Link>{" "}
                  {hasProjects(view) && <small class="hint">{release.project}</small>}
                </th>
                <td>
                  <time dateTime={release.began_at}>{timelineOf(view).began.get(release)}</time>
                </td>
                <td data-title="Runs">{count(release.runs)}</td>
                <td data-title="Failed">
                  <Failures of={release.failed_runs} runs={failed(runs)} />
                </td>
                <td data-title="Cost per run">
                  <Cost of={{ cost: release.cost_per_run, partial: release.partial }} />
                  <Change is={knownCost(release)} was={knownCost(before)} better="less" />
                </td>
                {score_names.map((name) => (
                  <td key={name} data-title={name}>
                    <Score of={scoreOf(release, name)} before={scoreOf(before, name)} runs={runs} />
                  </td>
                ))}
              </tr>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}

/** A number of failures, which leads to their runs if a filter finds those. */
export function Failures({ of, runs }: { of: number; runs: Route | undefined }) {
  if (!of || !runs) return <>{count(of)}</>;
  return (
    <Link to={runs} from={{}} class="failures">
      {count(of)}
    </Link>
  );
}

function Score({ of, before, runs }: { of?: ScoreFigure; before?: ScoreFigure; runs: Route }) {
  if (!of) return null;
  return (
    <>
      <span title={`The mean of ${counted(of.count, "score")}`}>{of.text}</span>
      <Change is={of.mean} was={before?.mean} better="more" />
      {of.links.map(({ text, filter }) => (
        <Link key={filter} to={narrowed(runs, "score", filter)} from={{}} class="scored">
          {text}
        </Link>
      ))}
    </>
  );
}
