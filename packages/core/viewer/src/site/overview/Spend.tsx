import type { Overview, Series, Sums } from "../../data/types";
import { count, percent } from "../../format";
import { Cost } from "../../parts/badges";
import { Choice } from "../../parts/controls";
import { Link } from "../../parts/Link";
import { go, type Route } from "../../route";
import { besides, narrowed } from "../filters/query";
import { Bars } from "./Bars";
import { Failures } from "./Releases";
import { failed } from "./Tiles";

/** What failed, under each grouping. A model answers only for its own calls. */
const FAILURES = new Map([
  ["model", "Failed calls"],
  ["provider", "Failed calls"],
  ["release", "Failed runs"],
  ["project", "Failed runs"],
  ["user", "Failed runs"],
  ["agent", "Failed visits"],
  ["node", "Failed steps"],
]);

const dollars = (usd: number) =>
  `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 3 }).replace(/\.\d$/, "$&0")}`;

const costText = (sum?: Sums) => `${sum?.partial ? "at least " : ""}${sum?.cost}`;

const countsRuns = (by: string) => FAILURES.get(by) === "Failed runs";

/** No filter knows a run's provider, or a step under which nothing was spent. */
const hasRuns = ({ total }: Series, by: string) =>
  by !== "provider" && (countsRuns(by) || !!(total.calls || total.cost_usd));

function runsOf(line: Series, by: string, runs: Route): Route | undefined {
  if (!hasRuns(line, by)) return undefined;
  if (line.key !== null) return narrowed(runs, by, line.key);
  return by === "release" ? undefined : narrowed(runs, "without", by);
}

export function Spend({ view, filters }: { view: Overview; filters: Route }) {
  const { by, spend, others } = view;
  const runs = { ...filters, sort: "cost" };
  const seriesOf = (line: Series, name: string, hue: number | string, to: Route | undefined) => ({
    ...{ line, name, hue, runs: to },
    values: line.points.map((point) => point.cost_usd || (point.calls ? 0 : null)),
    words: (bar: number) => costText(line.points[bar]),
  });
  const series = spend.map((line, hue) => {
    const name = line.key === null ? `(no ${by})` : line.key.trim() || "(blank)";
    return seriesOf(line, name, hue, runsOf(line, by, runs));
  });
  if (others) {
    const keys = spend.map((line) => line.key);
    const rest = hasRuns(others, by) ? besides(runs, by, keys) : undefined;
    series.push(seriesOf(others, "(all others)", "rest", rest));
  }
  const whole = view.now.sums.cost_usd;
  return (
    <section class="card spend" aria-label="Spend over time">
      <header>
        <h2>Spend over time</h2>
        <Choice
          label="By"
          options={[...FAILURES.keys()]}
          chosen={by}
          onChoose={(chosen) => go({ by: chosen })}
        />
      </header>
      <Bars
        {...{ view, filters, series, runs }}
        isLarge
        total={(bar) => costText(view.points[bar])}
        tick={dollars}
      />
      <table class="ranking" aria-label={`Spend by ${by}`}>
        <thead>
          <tr>
            <th>{by}</th>
            <th class="number minor">Calls</th>
            <th class="number">{FAILURES.get(by)}</th>
            <th class="number dollars">Cost</th>
            <th class="number portion">Share</th>
          </tr>
        </thead>
        <tbody>
          {series.map(({ line: { total }, name, hue, runs }) => (
            <tr key={hue}>
              <td title={name}>
                <span class="swatch" data-series={hue}>
                  {runs ? (
                    <Link to={runs} from={{}}>
                      {name}
                    </Link>
                  ) : (
                    name
                  )}
                </span>
              </td>
              <td class="number minor">{count(total.calls)}</td>
              <td class="number">
                <Failures
                  of={total.errors}
                  runs={runs && countsRuns(by) ? failed(runs) : undefined}
                />
              </td>
              <td class="number">
                <Cost of={total} />
              </td>
              <td class="number portion">
                {percent(whole && total.cost_usd !== null ? total.cost_usd / whole : null)}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
