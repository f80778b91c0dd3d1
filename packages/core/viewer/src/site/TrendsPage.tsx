import { offset, percent } from "../format";
import { Choice } from "../parts/controls";
import { Pending, useLoaded } from "../parts/loading";
import { go, type Route } from "../route";
import { ask, type Trends } from "./api";
import { PERIODS } from "./periods";
import { SumTable } from "./SumTable";
import { type Measure, TrendChart } from "./TrendChart";

const COUNTED = new Map([
  ["model", "Calls"],
  ["agent", "Visits"],
  ["node", "Executions"],
  ["project", "Runs"],
]);
const MEASURES: Measure[] = [
  {
    title: "Cost",
    value: (sum) => sum.cost_usd,
    words: (sum) => (sum.partial ? `at least ${sum.cost}` : sum.cost),
    tick: (usd) => `$${Number(usd.toPrecision(3))}`,
  },
  { title: "Mean time", value: (sum) => sum.mean_ms, words: (sum) => sum.mean, tick: offset },
  {
    title: "Error rate",
    value: (sum) => sum.error_rate,
    words: (sum) => percent(sum.error_rate),
    tick: (share) => `${Number((share * 100).toPrecision(3))}%`,
  },
];

export function TrendsPage({ route }: { route: Route }) {
  const { project, by = "model", hours = "168" } = route;
  const trends = useLoaded(
    () => ask<Trends>("ui/trends", { project, by, hours }),
    [project, by, hours],
  );
  const { periods = [], sums } = trends.value ?? {};
  return (
    <main class="listing">
      <div class="toolbar">
        <Choice
          label="By"
          options={[...COUNTED.keys()]}
          chosen={by}
          onChoose={(chosen) => go({ by: chosen })}
        />
        <Choice
          label="The last"
          options={[...PERIODS.keys()]}
          chosen={[...PERIODS].find(([, length]) => length === hours)?.[0] ?? ""}
          onChoose={(chosen) => go({ hours: PERIODS.get(chosen) })}
        />
        {sums?.series.map(({ name }, place) => (
          <span key={place} class="legend" data-series={place}>
            {name}
          </span>
        ))}
      </div>
      {!sums ? (
        <Pending of={trends} />
      ) : !sums.totals.length ? (
        <p class="empty">Nothing in this period.</p>
      ) : (
        <div class="sheet">
          <div class="trends">
            {MEASURES.map((measure) => (
              <TrendChart key={measure.title} {...{ measure, periods }} series={sums.series} />
            ))}
          </div>
          <SumTable
            by={by}
            counts={COUNTED.get(by) ?? "Count"}
            sums={sums.totals}
            name={(sum) => sum.key ?? `(no ${by})`}
          />
        </div>
      )}
    </main>
  );
}
