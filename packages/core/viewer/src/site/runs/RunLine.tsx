import type { RunRow } from "../../data/types";
import { count, counted } from "../../format";
import { Cost, Status } from "../../parts/badges";
import { Link } from "../../parts/Link";
import { go, joined, listed, type Route } from "../../route";
import { FilterCell, Found, Owners, openRow, When } from "../lists";

interface Props {
  row: RunRow;
  route: Route;
  findings: string[];
  /** Whether the list has that column. */
  hasReleases: boolean;
}

export function RunLine({ row, route, findings, hasReleases }: Props) {
  const { id, headline, excerpt, user_id } = row;
  const { name, status, usage, project } = headline;
  const picks = listed(route.pick);
  const isPicked = picks.includes(id);
  const pick = joined(isPicked ? picks.filter((each) => each !== id) : [...picks.slice(-1), id]);
  const found = excerpt && { span: excerpt.span_id ?? undefined, find: excerpt.pieces[1] };
  const notes = [
    ...(status !== "error" && row.error_count ? [counted(row.error_count, "error")] : []),
    ...findings.map((kind) => kind.replaceAll("_", " ")),
  ];
  return (
    <tr data-run={id} data-picked={isPicked} onClick={openRow}>
      <td class="pick">
        <label>
          <input
            type="checkbox"
            aria-label={`Compare ${name}`}
            checked={isPicked}
            onChange={() => go({ pick })}
          />
        </label>
      </td>
      <td class="what">
        <div>
          <Link to={{ run: id, ...found }}>{name || "(no name)"}</Link>
          {row.resumes && <small>resumes a paused run</small>}
          {notes.map((note) => (
            <b key={note}>{note}</b>
          ))}
        </div>
        {excerpt ? (
          <Found excerpt={excerpt} />
        ) : (
          <p class={row.error && "wrong"}>{row.error || headline.question}</p>
        )}
      </td>
      <td class="state">
        <Status of={status} />
        {row.is_resumed && <small>then resumed</small>}
      </td>
      <Owners user={user_id} project={project} />
      {hasReleases && <FilterCell name="release" value={row.release} />}
      <td class="number when">
        <When at={headline.started_at} />
      </td>
      <td class="number time">{headline.time}</td>
      <td class="number tokens">
        {usage ? count(usage.input_tokens + usage.output_tokens) : "unknown"}
      </td>
      <td class="number cost">
        <Cost of={headline} />
      </td>
    </tr>
  );
}
