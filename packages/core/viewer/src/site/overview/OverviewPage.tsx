import type { Overview } from "../../data/types";
import { Pending } from "../../parts/loading";
import type { Route } from "../../route";
import { NoMatch } from "../Empty";
import { usePlace, useScreen } from "../screen";
import { Problems } from "./Problems";
import { Releases } from "./Releases";
import { Spend } from "./Spend";
import { Tiles } from "./Tiles";
import { Trends } from "./Trends";
import { useAlerts, Warnings } from "./Warnings";

const EVERY_MS = 3000;

/** Whose days count: by name, and as an offset for a server that does not know the name. */
function ownZone(): Route {
  const ahead = -new Date().getTimezoneOffset();
  const clock = new Date(Math.abs(ahead) * 60_000).toISOString().slice(11, 16);
  return {
    zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    offset: `${ahead < 0 ? "-" : "+"}${clock}`,
  };
}

export function OverviewPage({ route, filters }: { route: Route; filters: Route }) {
  const loaded = useScreen<Overview>("overview", filters, { by: route.by, ...ownZone() }, EVERY_MS);
  const place = usePlace(["overview", filters], loaded);
  const alerts = useAlerts(filters.project);
  const view = loaded.value;
  if (!view) return <Pending of={loaded} />;
  return (
    <div class="sheet overview" {...place}>
      <Tiles {...{ view, filters }} />
      <Warnings alerts={alerts} budgets={view.budgets} />
      {view.now.sums.runs ? (
        <>
          <Releases {...{ view, filters }} />
          <Spend {...{ view, filters }} />
          <Problems {...{ view, filters }} />
          <Trends {...{ view, filters }} />
        </>
      ) : (
        <NoMatch what="run" filters={filters} />
      )}
    </div>
  );
}
