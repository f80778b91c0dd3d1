import { largest, localTime, ticks } from "../format";
import type { Series, Sum } from "./api";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [420, 210, 52, 12, 10, 24];
const DAY_MS = 86_400_000;

export interface Measure {
  title: string;
  value(sum: Sum): number | null;
  words(sum: Sum): string;
  tick(value: number): string;
}

interface Props {
  measure: Measure;
  periods: string[];
  series: Series[];
}

export function TrendChart({ measure, periods, series }: Props) {
  const times = periods.map(Date.parse);
  const [first = 0, second = 0] = times;
  const length = (times.at(-1) ?? 0) - first || 1;
  const top =
    largest(series.flatMap(({ points }) => points.map((p) => measure.value(p) ?? 0))) || 1;
  const x = (time: number) => LEFT + ((time - first) / length) * (WIDTH - LEFT - RIGHT);
  const y = (value: number) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - TOP - BOTTOM);
  const style: Intl.DateTimeFormatOptions =
    length > DAY_MS ? { month: "short", day: "numeric" } : { timeStyle: "short" };
  return (
    <section>
      <h2>{measure.title}</h2>
      <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} role="img" aria-label={`${measure.title} over time`}>
        {ticks(top, 4).map((value) => (
          <g key={value} class="grid">
            <path d={`M${LEFT} ${y(value)}H${WIDTH - RIGHT}`} />
            <text x={LEFT - 6} y={y(value) + 4} text-anchor="end">
              {measure.tick(value)}
            </text>
          </g>
        ))}
        {times
          .filter((_, place) => place % 8 === 0)
          .map((time) => (
            <text key={time} x={x(time)} y={HEIGHT - 6} text-anchor="middle">
              {new Date(time).toLocaleString(undefined, style)}
            </text>
          ))}
        {series.map(({ name, points }, place) => {
          const known = points.flatMap((sum) => {
            const [time, value] = [Date.parse(sum.period ?? ""), measure.value(sum)];
            return value === null ? [] : [{ sum, time, value }];
          });
          // A line breaks where a period has no figure.
          const steps = known.map(({ time, value }, n) => {
            const isJoined = known[n - 1]?.time === time - (second - first);
            return `${isJoined ? "L" : "M"}${x(time)} ${y(value)}`;
          });
          return (
            <g key={place} data-series={place}>
              <path d={steps.join("")} />
              {known.map(({ sum, time, value }) => (
                <circle key={time} cx={x(time)} cy={y(value)} r={2.5}>
                  <title>{`${name}, from ${localTime(sum.period ?? "")}: ${measure.words(sum)}`}</title>
                </circle>
              ))}
            </g>
          );
        })}
      </svg>
    </section>
  );
}
