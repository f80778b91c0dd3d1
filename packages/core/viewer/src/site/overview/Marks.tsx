// A line on a chart where each release first ran.

import type { Overview } from "../../data/types";
import { Link } from "../../parts/Link";
import type { Route } from "../../route";
import { runsOf } from "./Releases";
import { timelineOf } from "./timeline";

/** Where a time lies on the chart, from 0 to 1. Undefined if it is before the first bar. */
function placeOf(time: string, { starts, step_seconds }: Overview): number | undefined {
  const at = Date.parse(time);
  const edges = starts.map(Date.parse);
  const bar = edges.filter((edge) => edge <= at).length - 1;
  const start = edges[bar];
  if (start === undefined) return undefined;
  const end = edges[bar + 1] ?? start + step_seconds * 1000;
  return (bar + Math.min((at - start) / (end - start), 1)) / edges.length;
}

export function Marks({ view, filters }: { view: Overview; filters: Route }) {
  // The newest comes first. Each name has the room up to the next line.
  let next = 1;
  return (
    <>
      {view.releases.rows.map((release) => {
        const place = placeOf(release.began_at, view);
        if (place === undefined) return null;
        const room = `${(next - place) * 100}%`;
        next = place;
        return (
          <div
            key={JSON.stringify([release.project, release.name])}
            class="deploy"
            title={`Release ${release.name}, first run ${timelineOf(view).began.get(release)}`}
            style={{ left: `${place * 100}%`, width: room }}
          >
            <Link to={runsOf(release, view, filters)} from={{}}>
              {release.name}
            </Link>
          </div>
        );
      })}
    </>
  );
}
