// What holds now, whatever the period: the alerts that are firing, and the shared budgets.

import type { Budgets } from "../../data/types";
import { count, counted, localTime } from "../../format";
import { type Loaded, useLoaded } from "../../parts/loading";
import { askAgain } from "../api";
import { useOffered } from "../offered";

const EVERY_MS = 10_000;

/** As spanloom-alerts sends it. */
interface AlertList {
  rows: {
    title: string;
    statement: string;
    unchecked_since: string | null;
    runs: string | null;
  }[];
  count: number;
}

/** Nothing is asked unless the plug-in is installed. */
export function useAlerts(project: string | undefined): Loaded<AlertList | undefined> {
  const isOffered = useOffered()?.includes("alerts");
  return useLoaded<AlertList | undefined>(
    async (known) => (isOffered ? askAgain("ui/screens/alerts", { project }, known) : undefined),
    [isOffered, project],
    isOffered ? () => EVERY_MS : undefined,
  );
}

interface Props {
  alerts: Loaded<AlertList | undefined>;
  budgets: Budgets;
}

export function Warnings({ alerts, budgets }: Props) {
  const hasAlerts = !alerts.isStale && !!(alerts.value?.count || alerts.failure);
  const hasBudgets = budgets.count !== 0;
  if (!hasAlerts && !hasBudgets) return null;
  return (
    <div class="warnings">
      {hasAlerts && <Alerts {...alerts} />}
      {hasBudgets && <NearestLimits {...budgets} />}
    </div>
  );
}

function Alerts({ value, failure }: Loaded<AlertList | undefined>) {
  const { rows = [], count: all = 0 } = value ?? {};
  return (
    <section class="card alerts" aria-label="Alerts">
      <header>
        <h2>Alerts that are firing</h2>
        <p class="hint">
          {failure ?? (all > rows.length && `The newest ${rows.length} of ${count(all)}`)}
        </p>
      </header>
      <ul>
        {rows.map(({ title, statement, unchecked_since, runs }, place) => (
          <li key={place} data-series={unchecked_since ? "rest" : "bad"}>
            <b class="swatch" title={title}>
              {runs === null ? title : <a href={`#${runs}`}>{title}</a>}
            </b>
            <p class="hint">
              {statement}
              {unchecked_since &&
                ` It may be over: it was last checked on ${localTime(unchecked_since)}.`}
            </p>
          </li>
        ))}
      </ul>
    </section>
  );
}

function NearestLimits({ rows, count: all }: Budgets) {
  const hasProjects = rows.some(({ project }) => project !== rows[0]?.project);
  return (
    <section class="card" aria-label="Budgets">
      <header>
        <h2>Budgets nearest their limit</h2>
        <p class="hint">{all === null ? "They could not be read." : counted(all, "budget")}</p>
      </header>
      <ol class="top-list">
        {rows.map(({ key, project, per, resets_at, used, used_text, amounts }, place) => (
          <li
            key={place}
            title={resets_at ? `${key} resets on ${localTime(resets_at)}` : key}
            data-series={used >= 1 ? "bad" : 0}
            style={{ "--share": `${Math.min(used, 1) * 100}%` }}
          >
            <p>
              <span>
                {key} {hasProjects && <small>{project}</small>}
              </span>{" "}
              <small>
                {amounts.join(", ")} {per && `per ${per}`}
              </small>{" "}
              <b>{used_text}</b>
            </p>
          </li>
        ))}
      </ol>
    </section>
  );
}
