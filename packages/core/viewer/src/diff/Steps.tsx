// The merged tree of both runs.
import { useState } from "preact/hooks";
import type { DiffView, Fold } from "../data/types";
import { usePage } from "../parts/paging";
import { go, useRoute } from "../route";
import { StepRows } from "./StepRows";

const PAGE = 500;

/** The places of the rows to draw, and the folds that stand for the others. */
function entriesOf(diff: DiffView, opened: number[], onlyChanges: boolean): (number | Fold)[] {
  const closed = diff.folds.filter((fold) => !opened.includes(fold.start));
  const foldAt = new Map(closed.map((fold) => [fold.start, fold]));
  const entries = [];
  let place = 0;
  while (place < diff.rows.length) {
    const fold = foldAt.get(place);
    const differs = fold ? fold.differs : diff.rows[place]?.change !== "same";
    if (differs || !onlyChanges) entries.push(fold ?? place);
    place = fold ? fold.end : place + 1;
  }
  return entries;
}

export function Steps({ diff, hasRuns }: { diff: DiffView; hasRuns?: boolean }) {
  const onlyChanges = !!useRoute().changes;
  const [opened, setOpened] = useState<number[]>([]);
  const [shown, more] = usePage(entriesOf(diff, opened, onlyChanges), PAGE);
  return (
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
          {shown.map((entry) =>
            typeof entry === "number" ? (
              <StepRows key={entry} place={entry} {...{ diff, hasRuns }} />
            ) : (
              <tr key={`fold ${entry.start}`}>
                <td colSpan={4}>
                  <button type="button" onClick={() => setOpened([...opened, entry.start])}>
                    Show {entry.text}
                  </button>
                </td>
              </tr>
            ),
          )}
        </tbody>
      </table>
      {!shown.length && <p class="empty">No step differs.</p>}
      {more}
    </div>
  );
}
