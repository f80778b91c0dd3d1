import type { Overview, Series, Sums } from "../../data/types";
import { count, percent } from "../../format";
import { Cost } from "../../parts/badges";
import { Choice } from "../../parts/controls";
import { Link } from "../../parts/Link";
import { go, type Route } from "../../route";
import { besides, narrowed } from "../filters/query";
import { openRow } from "../lists";
import { Bars } from "./Bars";

/** What failed, under each grouping. A model answers only for its own calls. */
const FAILURES = new Map([
  ["model", "Failed calls"],
  ["project", "Failed runs"],
  ["user", "Failed runs"],
  ["agent", "Failed visits"],
  ["node", "Failed steps"],
]);

const dollars = (usd: number) =>
  `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 3 }).replace(/\.\d$/, "$&0")}`;

const costText = (sum?: Sums) => `${sum?.partial ? "at least " : ""}${sum?.cost}`;

export function Spend({ view, filters }: { view: Overview; filters: Route }) {
  const { by, spend, others } = view;
  const runs = { ...filters, sort: "cost" };
  const seriesOf = (line: Series, name: string, hue: number | string, to: Route) => ({
    ...{ line, name, hue, runs: to },
    values: line.points.map((point) => point.cost_usd || (point.calls ? 0 : null)),
    words: (bar: number) => costText(line.points[bar]),
  });
  const series = spend.map((line, hue) =>
    line.key === null
      ? seriesOf(line, `(no ${by})`, hue, narrowed(runs, "without", by))
      : seriesOf(line, line.key.trim() || "(blank)", hue, narrowed(runs, by, line.key)),
  );
  const keys = spend.map((line) => line.key);
  if (others) series.push(seriesOf(others, "(all others)", "rest", besides(runs, by, keys)));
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
        {...{ view, series, runs }}
        isLarge
        total={(bar) => costText(view.points[bar])}
        tick={dollars}
      />
      <table class="ranking" aria-label={`Spend by ${by}`}>
        <thead>
          <tr>
            <th>{by}</th>
            <th class="number minor">Calls</th>
            <th class="number minor">{FAILURES.get(by)}</th>
            <th class="number">Cost</th>
            <th class="number portion">Share</th>
          </tr>
        </thead>
        <tbody>
          {series.map(({ line, line: { total }, name, hue, runs }) => (
            <tr key={hue} onClick={openRow}>
              <td title={name}>
                <span class="swatch" data-series={hue}>
                  <Link to={runs} from={{}}>
                    {name}
                  </Link>
                </span>
              </td>
              <td class="number minor">{count(total.calls)}</td>
              <td class="number minor">{line !== others && count(total.errors)}</td>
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
