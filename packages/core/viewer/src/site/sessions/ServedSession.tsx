import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Conversation } from "../../data/types";
import { Link } from "../../parts/Link";
import { PendingPage } from "../../parts/loading";
import { go, type Route } from "../../route";
import { SessionPage } from "../../session/SessionPage";
import { filtersOf } from "../filters/query";
import { usePlace, useScreen } from "../screen";

const EVERY_MS = 2000;
const MORE_TURNS = 50;

/** The address's `turns` names those shown, as 11-60, or as 11- if they reach the end. */
export function ServedSession({ route, back }: { route: Route; back: ComponentChildren }) {
  const own = { session: route.open, project: route.within };
  const filters = { ...filtersOf(route), ...own };
  const [first_turn, last_turn] = route.turns?.split("-") ?? [];
  const loaded = useScreen<Conversation>("session", filters, { first_turn, last_turn }, EVERY_MS);
  const place = usePlace(filters, loaded);
  const session = loaded.value;
  const cardOf = (turn: number) => place.ref.current?.querySelector(`[data-turn="${turn}"]`);
  /** A turn, and the height at which it is to stand once other turns have come. */
  const anchor = useRef<{ turn: number; top?: number }>(undefined);
  useLayoutEffect(() => {
    if (!anchor.current || loaded.isStale) return;
    const { turn, top } = anchor.current;
    const card = cardOf(turn);
    if (top === undefined) card?.scrollIntoView();
    else if (card) place.ref.current?.scrollBy(0, card.getBoundingClientRect().top - top);
    anchor.current = undefined;
  }, [session, loaded.isStale]);
  // The turns that the server chose are kept, or a new turn would move them under the reader.
  useEffect(() => {
    if (!session || route.turns || loaded.isStale || !(session.earlier || session.later)) return;
    const last = session.later ? session.earlier + session.turns.length : "";
    go({ turns: `${session.earlier + 1}-${last}` });
  }, [session, route.turns, loaded.isStale]);
  if (!session) return <PendingPage of={loaded} back={back} />;
  const first = session.earlier + 1;
  const last = session.earlier + session.turns.length;
  const end = last + session.later;
  function show(from: number, to: number, turn: number) {
    anchor.current = { turn, top: cardOf(turn)?.getBoundingClientRect().top };
    go({ turns: `${Math.max(from, 1)}-${to < end ? to : ""}` });
  }
  const moves = {
    earlier: () => show(first - MORE_TURNS, last, first),
    later: () => show(first, last + MORE_TURNS, last),
    to(turn: number) {
      const card = cardOf(turn);
      if (card) card.scrollIntoView();
      else show(turn - MORE_TURNS / 2, turn + MORE_TURNS / 2, turn);
    },
  };
  return (
    <SessionPage
      {...{ session, back, place, moves }}
      actions={
        <span class="actions">
          <Link to={own} from={{}}>
            List its runs
          </Link>
        </span>
      }
    />
  );
}
