import type { ComponentChildren } from "preact";
import type { DiffView, Headline } from "../data/types";
import { localTime } from "../format";
import { Status } from "../parts/badges";
import { usePage } from "../parts/paging";
import { TopBar } from "../parts/TopBar";
import { go, useRoute } from "../route";
import { StepRows } from "./StepRows";

const PAGE = 500;

function Side({ label, run }: { label: string; run: Headline }) {
  return (
    <div class="title">
      <div>
        <b>{run.name}</b>
        <Status of={run.status} />
      </div>
      <p>{[label, run.run_ids.at(-1)?.slice(0, 8), localTime(run.started_at)].join(" · ")}</p>
    </div>
  );
}

export function DiffPage({ diff, back }: { diff: DiffView; back?: ComponentChildren }) {
  const onlyChanges = !!useRoute().changes;
  const places = [...diff.rows.keys()].filter(
    (place) => !onlyChanges || diff.rows[place]?.change !== "same",
  );
  const [shown, more] = usePage(places, PAGE);
  return (
    <>
      <TopBar title={`Diff of ${diff.new.name}`}>
        {back}
        <h1>Diff</h1>
        <Side label="old" run={diff.old} />
        <Side label="new" run={diff.new} />
      </TopBar>
      <main class="diff scroller">
        <dl class="summary">
          {diff.summary.map(([label, text], place) => (
            <div key={place}>
              <dt>{label}</dt>
              <dd>{text}</dd>
            </div>
          ))}
        </dl>
        <div class="sheet">
          <div class="fitted">
            <label>
              <input
                type="checkbox"
                checked={onlyChanges}
                onChange={() => go({ changes: onlyChanges ? undefined : "only" })}
              />{" "}
              Only steps that differ
            </label>
            <table aria-label="Steps of both runs">
              <thead>
                <tr>
                  <th>Step</th>
                  <th class="number">Time</th>
                  <th class="number">Tokens</th>
                  <th class="number">Cost</th>
                </tr>
              </thead>
              <tbody>
                {shown.map((place) => (
                  <StepRows key={place} diff={diff} place={place} />
                ))}
              </tbody>
            </table>
            {more}
          </div>
        </div>
      </main>
    </>
  );
}
