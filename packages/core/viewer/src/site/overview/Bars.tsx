// Stacked bars over time. Each bar, and each part of one, is a link to its runs.

import { useState } from "preact/hooks";
import type { Overview } from "../../data/types";
import { largest, ticks } from "../../format";
import { follow } from "../../parts/Link";
import { address, type Route } from "../../route";
import { Marks } from "./Marks";
import { DAY_SECONDS, timelineOf } from "./timeline";

export interface Series {
  name: string;
  hue: number | string;
  /** For each bar. */
  values: (number | null)[];
  words(bar: number): string;
  /** The list of its runs, without a period. Undefined if no filter finds them. */
  runs: Route | undefined;
}

interface Props {
  view: Overview;
  filters: Route;
  series: Series[];
  /** The list that a whole bar leads to, and what it adds up to. */
  runs: Route;
  total?(bar: number): string;
  tick(value: number): string;
  isWhole?: boolean;
  isLarge?: boolean;
}

export function Bars({ view, filters, series, runs, total, tick, isWhole, isLarge }: Props) {
  const { starts, step_seconds } = view;
  const [pointed, setPointed] = useState<number>();
  const sums = (sign: number) =>
    starts.map((_, bar) =>
      series.reduce((n, s) => n + Math.max(sign * (s.values[bar] ?? 0), 0), 0),
    );
  const [high, low] = [largest(sums(1)), largest(sums(-1))];
  const range = (high + low) * 1.05 || 1;
  const share = (value: number) => `${(value / range) * 100}%`;
  const lines = [
    ...ticks(high, isLarge ? 5 : 3),
    ...ticks(low, 2)
      .slice(1)
      .map((v) => -v),
  ];
  const isDaily = step_seconds >= DAY_SECONDS;
  const every = Math.ceil(
    starts.length / (isLarge ? (step_seconds < 3600 ? 10 : 15) : isDaily ? 4 : 3),
  );
  return (
    <div class={isLarge ? "bars large" : "bars"} onPointerLeave={() => setPointed(undefined)}>
      {lines
        .filter((value) => !isWhole || Number.isInteger(value))
        .map((value) => (
          <div key={value} class="rule" style={{ bottom: share(value + low) }}>
            <span>{tick(value)}</span>
          </div>
        ))}
      {timelineOf(view).bars.map(({ period, when, label, largeLabel, weekday }, bar) => {
        const parts = series.filter((each) => each.values[bar] !== null);
        const said = total?.(bar) ?? parts.map((s) => `${s.name} ${s.words(bar)}`).join(", ");
        let top = low;
        return (
          <div key={bar} class="slot" onPointerEnter={() => setPointed(bar)}>
            <a
              href={address(period, runs)}
              onClick={(event) => follow(event, period, runs)}
              onFocus={() => setPointed(bar)}
              onBlur={() => setPointed(undefined)}
            >
              <span class="unseen">{`${when}: ${said || "none"}`}</span>
            </a>
            {parts.map((each) => {
              const value = each.values[bar] ?? 0;
              const bottom = value < 0 ? low + value : top;
              top += Math.max(value, 0);
              return (
                <a
                  key={each.hue}
                  href={each.runs && address(period, each.runs)}
                  onClick={(event) => each.runs && follow(event, period, each.runs)}
                  data-series={each.hue}
                  tabIndex={-1}
                  style={{ bottom: share(bottom), height: share(Math.abs(value)) }}
                >
                  <span class="unseen">{`${each.name}, ${when}: ${each.words(bar)}`}</span>
                </a>
              );
            })}
            {bar % every === 0 && (
              <time aria-hidden="true" data-minor={bar % (every * 3) > 0}>
                {isLarge && weekday && <b>{weekday}</b>}
                {isLarge ? largeLabel : label}
              </time>
            )}
            {pointed === bar && (
              <div class="tip" aria-hidden="true" data-left={bar >= starts.length / 2}>
                <p>
                  <b>{when}</b> <b>{total?.(bar)}</b>
                </p>
                {parts.map((each) => (
                  <p key={each.hue}>
                    <span class="swatch" data-series={each.hue}>
                      {each.name}
                    </span>
                    {each.words(bar)}
                  </p>
                ))}
              </div>
            )}
          </div>
        );
      })}
      <Marks {...{ view, filters }} />
    </div>
  );
}
