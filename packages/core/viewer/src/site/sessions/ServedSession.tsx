import type { ComponentChildren } from "preact";
import type { Conversation } from "../../data/types";
import { Link } from "../../parts/Link";
import { PendingPage } from "../../parts/loading";
import { go, type Route } from "../../route";
import { SessionPage } from "../../session/SessionPage";
import { usePlace, useScreen } from "../screen";

const EVERY_MS = 2000;
const MORE_TURNS = 50;

export function ServedSession({ route, back }: { route: Route; back: ComponentChildren }) {
  const filters = { session: route.open, project: route.within };
  const loaded = useScreen<Conversation>("session", filters, { turns: route.turns }, EVERY_MS);
  const place = usePlace(filters, loaded);
  const session = loaded.value;
  if (!session) return <PendingPage of={loaded} back={back} />;
  return (
    <SessionPage
      {...{ session, back, place }}
      onEarlier={() => go({ turns: String(session.turns.length + MORE_TURNS) })}
      actions={
        <span class="actions">
          <Link to={filters} from={{}}>
            List its runs
          </Link>
        </span>
      }
    />
  );
}
