// One step of the merged tree, and below it the words that changed there.
import type { DiffRow, DiffView } from "../data/types";
import { KindIcon } from "../parts/badges";
import { Link } from "../parts/Link";
import { runRoute } from "./Side";

const SIGNS = { same: "", changed: "~", added: "+", removed: "−" };
const TAGS = { same: "span", added: "ins", removed: "del" } as const;

interface Props {
  diff: DiffView;
  place: number;
  hasRuns?: boolean;
}

export function StepRows({ diff, place, hasRuns }: Props) {
  const row = diff.rows[place] as DiffRow;
  const indent = { marginLeft: `${Math.min(row.depth, 20) * 18}px` };
  const isOneSided = row.change === "added" || row.change === "removed";
  return (
    <>
      <tr data-change={row.change}>
        <td>
          <div class="step" style={indent}>
            <b aria-hidden="true">{SIGNS[row.change]}</b>
            <KindIcon of={row.kind} />
            <bdi>{row.name}</bdi>
            <span class="hint">
              {[isOneSided && row.change, row.note].filter(Boolean).join(", ")}
            </span>
            {place === diff.first && (
              <span class="status" data-status="paused">
                first difference
              </span>
            )}
            {hasRuns && (
              <span class="open">
                {row.old_span_id && <Link to={runRoute(diff.old, row.old_span_id)}>open old</Link>}{" "}
                {row.new_span_id && <Link to={runRoute(diff.new, row.new_span_id)}>open new</Link>}
              </span>
            )}
          </div>
        </td>
        <td class="number" data-title="Time">
          {row.time}
        </td>
        <td class="number" data-title="Tokens">
          {row.tokens}
        </td>
        <td class="number" data-title="Cost">
          {row.cost}
        </td>
      </tr>
      {row.edits.map(({ field, pieces }, number) => (
        <tr key={number}>
          <td colSpan={4}>
            <p class="edit" style={indent}>
              <b class="hint">{field} </b>
              {pieces.map(({ change, text }, at) => {
                const Tag = TAGS[change];
                return <Tag key={at}>{text}</Tag>;
              })}
            </p>
          </td>
        </tr>
      ))}
    </>
  );
}
