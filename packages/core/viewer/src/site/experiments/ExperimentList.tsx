import type { ExperimentRow, ExperimentList as List } from "../../data/types";
import { count } from "../../format";
import { Link } from "../../parts/Link";
import { Pending } from "../../parts/loading";
import { go, listed, type Route } from "../../route";
import { FIRST_PAGE, picked } from "../filters/query";
import { Paging, When } from "../lists";
import { usePlace, useScreen } from "../screen";

export const EVERY_MS = 3000;

const EXAMPLE = "spanloom eval agent:answer cases.jsonl --scorer scorers:correct --name first";

/** The address of a comparison. Only experiments of one project are compared. */
export const comparing = (old: ExperimentRow, row: ExperimentRow): Route => ({
  old: old.name,
  new: row.name,
  within: row.project,
  ...FIRST_PAGE,
});

const previous = (rows: ExperimentRow[], row: ExperimentRow) =>
  rows.slice(rows.indexOf(row) + 1).find((each) => each.project === row.project);

export function ExperimentList({ route }: { route: Route }) {
  const filters = picked(route, ["project"]);
  const options = {
    ...picked(route, ["experiment", "from_run"]),
    skip: listed(route.after).at(-1),
  };
  const loaded = useScreen<List>("experiments", filters, options, EVERY_MS);
  const place = usePlace(["experiments", filters, options], loaded);
  if (!loaded.value) return <Pending of={loaded} />;
  const { rows, next } = loaded.value;
  const chosen = rows.find(
    (row) => row.name === route.experiment && row.project === (route.within ?? row.project),
  );
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.scores)))].sort();
  return (
    <>
      <Scope
        route={route}
        isMissing={!chosen && !loaded.isStale}
        canCompare={rows.length > 1 || !!next || !!route.after}
      />
      <div class="sheet" {...place}>
        {rows.length ? (
          <div class="fitted experiments">
            <table aria-label="Experiments">
              <thead>
                <tr>
                  <th>Experiment</th>
                  {route.from_run && <th class="number">This case</th>}
                  {[...names, "Cases", "Failed", "Cost", "Mean time"].map((title, at) => (
                    <th key={at} class="number">
                      {title}
                    </th>
                  ))}
                  <th>Compare</th>
                </tr>
              </thead>
              <tbody>
                {rows.map((row) => (
                  <Line
                    key={JSON.stringify([row.project, row.name])}
                    {...{ row, names, chosen, route }}
                    before={previous(rows, row)}
                  />
                ))}
              </tbody>
            </table>
          </div>
        ) : (
          <div class="welcome">
            <h2>No experiments{route.project || route.from_run ? " here" : " yet"}</h2>
            <p>An experiment runs your code on a list of cases, and scores each answer.</p>
            <pre>{EXAMPLE}</pre>
          </div>
        )}
        <Paging route={route} next={next} />
      </div>
    </>
  );
}

interface ScopeProps {
  route: Route;
  /** The ticked experiment is not in the list. */
  isMissing: boolean;
  canCompare: boolean;
}

/** Says what narrows the list, and how two are compared. */
function Scope({ route, isMissing, canCompare }: ScopeProps) {
  const { project, from_run, experiment } = route;
  const limits = [
    project && `of the project ${project}`,
    from_run && `with a case made from run ${from_run.slice(0, 8)}`,
  ].filter(Boolean);
  let advice = "Tick one to compare it with any other.";
  if (experiment && isMissing) advice = `There is no experiment ${experiment} here.`;
  else if (!canCompare) advice = "A comparison takes two experiments on the same cases.";
  else if (experiment) advice = `${experiment} is ticked. Choose which to compare it with.`;
  return (
    <p class="toolbar">
      {limits.length > 0 && (
        <>
          <b>Only those {limits.join(", ")}.</b>
          <Link to={{ project: undefined, from_run: undefined, ...FIRST_PAGE }}>Show all</Link>
        </>
      )}
      <span class="hint">{advice}</span>
    </p>
  );
}

interface LineProps {
  row: ExperimentRow;
  route: Route;
  /** Of the scores that have a column. */
  names: string[];
  chosen: ExperimentRow | undefined;
  before: ExperimentRow | undefined;
}

function Line({ row, route, names, chosen, before }: LineProps) {
  const isChosen = row === chosen;
  const tick = { experiment: row.name, within: row.project };
  const scores = new Map(Object.entries(row.scores));
  const figures = [
    ...(route.from_run ? [["This case", row.case_scores]] : []),
    ...names.map((name) => [name, scores.get(name)]),
    ["Cases", count(row.cases)],
    ["Failed", `${count(row.failed_trials)} of ${count(row.trials)}`],
    ["Cost", row.cost],
    ["Mean time", row.mean_time],
  ];
  return (
    <tr data-picked={isChosen}>
      <td>
        <label>
          <input
            type="checkbox"
            checked={isChosen}
            onChange={() => go(isChosen ? { experiment: undefined, within: undefined } : tick)}
          />
          <bdi>{row.name}</bdi>
        </label>
        <p class="hint">
          {row.project} · <When at={row.started_at} /> ·{" "}
          <Link to={{ project: row.project, meta: `experiment=${row.name}` }} from={{}}>
            its runs
          </Link>
          {row.trials < row.planned_trials && (
            <b class="wrong">
              {" "}
              · unfinished: {count(row.trials)} of {count(row.planned_trials)} trials
            </b>
          )}
        </p>
      </td>
      {figures.map(([title, text], at) => (
        <td key={at} class="number" data-title={title}>
          {text}
        </td>
      ))}
      <td>
        <Offer {...{ row, chosen, before }} />
      </td>
    </tr>
  );
}

/** With the ticked experiment, or else with the one before. The older is the old side. */
function Offer({ row, chosen, before }: Pick<LineProps, "row" | "chosen" | "before">) {
  const other = chosen && chosen !== row && chosen.project === row.project ? chosen : before;
  if (!other) return null;
  const isOlder = Date.parse(row.started_at) < Date.parse(other.started_at);
  const to = isOlder ? comparing(row, other) : comparing(other, row);
  return <Link to={to}>Compare with {other.name}</Link>;
}
