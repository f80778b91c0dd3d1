// The smaller charts: runs, calls, tokens and scores over time.
import type { Overview, Sums } from "../../data/types";
import { count } from "../../format";
import type { Route } from "../../route";
import { besides, narrowed } from "../filters/query";
import { Bars, type Series } from "./Bars";
import { failed } from "./Tiles";

const COMPACT = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: 3,
});
const VERDICT_HUES = new Map([
  ["true", "good"],
  ["false", "bad"],
]);

const figure = (value: number) => (Math.abs(value) < 1 ? COMPACT.format(value) : count(value));

const known = (value: number | null) => (value === null ? "unknown" : count(value));

interface ChartProps {
  view: Overview;
  filters: Route;
  title: string;
  summary: string;
  series: Series[];
  runs: Route;
  isWhole?: boolean;
}

function Chart({ title, summary, isWhole = true, ...rest }: ChartProps) {
  return (
    <section class="card" aria-label={`${title} over time`}>
      <header>
        <h2 title={title}>{title}</h2>
        <p class="hint">{summary}</p>
      </header>
      <Bars {...rest} isWhole={isWhole} tick={COMPACT.format} />
      <p class="swatches">
        {rest.series.map(({ name, hue }) => (
          <span key={hue} class="swatch" data-series={hue}>
            {name}
          </span>
        ))}
      </p>
    </section>
  );
}

export function Trends({ view, filters }: { view: Overview; filters: Route }) {
  const { sums } = view.now;
  const byTokens = { ...filters, sort: "tokens" };
  const of = (name: string, hue: Series["hue"], runs: Route, value: (sum: Sums) => number) => {
    const values = view.points.map((point) => value(point) || null);
    return { name, hue, runs, values, words: (bar: number) => count(values[bar] ?? 0) };
  };
  return (
    <div class="cards">
      <Chart
        {...{ view, filters, runs: filters }}
        title="Runs"
        summary={`${count(sums.errors)} of ${count(sums.runs)} failed`}
        series={[
          of("failed", "bad", failed(filters), (sum) => sum.errors),
          of(
            "others",
            0,
            besides(filters, "status", ["error", "lost"]),
            (sum) => sum.runs - sum.errors,
          ),
        ]}
      />
      <Chart
        {...{ view, filters, runs: filters }}
        title="Model calls"
        summary={count(sums.calls)}
        series={[of("calls", 0, filters, (sum) => sum.calls)]}
      />
      <Chart
        {...{ view, filters, runs: byTokens }}
        title="Tokens"
        summary={`${known(sums.input_tokens)} in, ${known(sums.output_tokens)} out`}
        series={[
          of("in", 0, byTokens, (sum) => sum.input_tokens ?? 0),
          of("out", 1, byTokens, (sum) => sum.output_tokens ?? 0),
        ]}
      />
      {view.scores.map(({ name, summary, filter: every, series }) => {
        const labels = series.filter((each) => each.filter).map((each) => each.label);
        const parts = series.map(({ label, filter, points }, place) => ({
          name: label,
          hue: VERDICT_HUES.get(label) ?? (filter ? place : "rest"),
          runs: filter
            ? narrowed(filters, "score", filter)
            : besides(filters, `score.${name}`, labels),
          values: points,
          words: (bar: number) => figure(points[bar] ?? 0),
        }));
        return (
          <Chart
            key={name + summary}
            {...{ view, filters, summary }}
            title={`Score: ${name}`}
            series={parts}
            runs={every ? narrowed(filters, "score", every) : besides(filters, `score.${name}`, [])}
            isWhole={series.every(({ points }) => points.every((p) => Number.isInteger(p ?? 0)))}
          />
        );
      })}
    </div>
  );
}
