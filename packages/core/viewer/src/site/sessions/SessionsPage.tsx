import type { SessionList, SessionRow } from "../../data/types";
import { count } from "../../format";
import { Cost } from "../../parts/badges";
import { Link } from "../../parts/Link";
import { Pending } from "../../parts/loading";
import { listed, type Route } from "../../route";
import { ask } from "../api";
import { NoMatch } from "../Empty";
import { narrowed, queryOf } from "../filters/query";
import { Found, Owners, openRow, Paging, SortHeads, useSteady, Waiting, When } from "../lists";
import { usePlace, useScreen } from "../screen";

const EVERY_MS = 2000;
const ORDERS = [
  { title: "Last run", by: undefined, class: "number when" },
  { title: "Runs", by: "runs", class: "number time" },
  { title: "Failed", by: "errors", class: "number failed" },
  { title: "Cost", by: "usd", class: "number cost" },
];

const idOf = (row: SessionRow) => JSON.stringify([row.project, row.id]);

export function SessionsPage({ route, filters }: { route: Route; filters: Route }) {
  const options = { order: route.order, skip: listed(route.after).at(-1) };
  const list = useScreen<SessionList>("sessions", filters, options, EVERY_MS);
  const renew = ({ project, id }: SessionRow) =>
    ask<SessionList>("ui/screens/sessions", queryOf({ ...filters, project, session: id }));
  const { rows, waiting, watch } = useSteady(list, [filters, options], idOf, renew);
  const place = usePlace(["sessions", filters, options], list);
  const isFiltered = Object.keys(filters).length > 0;
  if (!list.value) return <Pending of={list} />;
  return (
    <>
      <div class="above">
        <p class="hint">
          {isFiltered
            ? "The sessions of the runs that match. The figures count only those runs."
            : "A session is the runs of one conversation."}
        </p>
        <Waiting rows={waiting} />
      </div>
      <div class="sheet" {...place}>
        {rows.length ? (
          <table class="list" aria-label="Sessions">
            <thead>
              <tr>
                <th class="what">Session, and its latest {isFiltered ? "match" : "question"}</th>
                <th class="user">User</th>
                <th class="project">Project</th>
                <SortHeads name="order" route={route} columns={ORDERS} />
              </tr>
            </thead>
            <tbody {...watch}>
              {rows.map((row) => (
                <SessionLine key={idOf(row)} row={row} />
              ))}
            </tbody>
          </table>
        ) : isFiltered ? (
          <NoMatch what="session" filters={filters} />
        ) : (
          <p class="empty">
            No run has a session. It comes from thread_id, group_id or session_id.
          </p>
        )}
        <Paging route={route} next={list.value.next} />
      </div>
    </>
  );
}

function SessionLine({ row }: { row: SessionRow }) {
  const { id, project, user_id, sums } = row;
  // An address cannot name an empty id, so that row leads to the list of its runs.
  const runs = narrowed({ project }, "session", id);
  return (
    <tr onClick={openRow}>
      <td class="what">
        <div>
          <Link to={id ? { open: id, within: project } : runs} from={id ? undefined : {}}>
            {id.trim() || "(blank)"}
          </Link>
        </div>
        {row.excerpt ? <Found excerpt={row.excerpt} /> : <p>{row.question}</p>}
      </td>
      <Owners user={user_id} project={project} />
      <td class="number when">
        <When at={row.last_at} />
      </td>
      <td class="number time">{count(sums.runs)}</td>
      <td class={`number failed ${sums.errors ? "wrong" : "hint"}`}>{count(sums.errors)}</td>
      <td class="number cost">
        <Cost of={sums} />
      </td>
    </tr>
  );
}
