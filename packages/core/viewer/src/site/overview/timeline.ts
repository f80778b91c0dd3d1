// The axis of time, in words. All charts share it, since dates are slow to format.

import type { Overview, Release } from "../../data/types";
import { periodText } from "../filters/periods";

const HOUR_SECONDS = 3600;
export const DAY_SECONDS = 86_400;

interface Bar {
  period: { since: string; until: string | undefined };
  when: string;
  /** Under a small chart, and under the large one, where the weekday has a line of its own. */
  label: string;
  largeLabel: string;
  weekday: string | undefined;
}

interface Timeline {
  bars: Bar[];
  /** When each release first ran. With its weekday, by which people remember a deploy. */
  began: Map<Release, string>;
}

const known = new WeakMap<Overview, Timeline>();

export function timelineOf(view: Overview): Timeline {
  const timeline = known.get(view) ?? { bars: barsOf(view), began: beginnings(view) };
  known.set(view, timeline);
  return timeline;
}

function barsOf({ starts, step_seconds: step, now }: Overview): Bar[] {
  const isHourly = step >= HOUR_SECONDS && step < DAY_SECONDS;
  const large = new Intl.DateTimeFormat(undefined, {
    ...(step >= DAY_SECONDS ? { month: "short", day: "numeric" } : { hour: "numeric" }),
    ...(step < HOUR_SECONDS && { minute: "2-digit" }),
    ...(step > 7 * DAY_SECONDS && { year: "2-digit" }),
  });
  const small = isHourly
    ? new Intl.DateTimeFormat(undefined, { hour: "numeric", weekday: "short" })
    : large;
  const weekday = new Intl.DateTimeFormat(undefined, { weekday: "short" });
  return starts.map((since, bar) => {
    const date = new Date(since);
    const until = starts[bar + 1] ?? now.until ?? undefined;
    return {
      period: { since, until },
      when: periodText(since, until),
      label: small.format(date),
      largeLabel: large.format(date),
      weekday: isHourly || step === DAY_SECONDS ? weekday.format(date) : undefined,
    };
  });
}

function beginnings({ releases: { rows } }: Overview): Map<Release, string> {
  const thisYear = new Date().getFullYear();
  const hasOlder = rows.some((release) => new Date(release.began_at).getFullYear() !== thisYear);
  const format = new Intl.DateTimeFormat(undefined, {
    weekday: "short",
    month: "short",
    day: "numeric",
    hour: "numeric",
    minute: "2-digit",
    ...(hasOlder && { year: "numeric" }),
  });
  return new Map(rows.map((release) => [release, format.format(new Date(release.began_at))]));
}
