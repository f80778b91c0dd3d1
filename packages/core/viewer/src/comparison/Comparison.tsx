// Two experiments side by side, in the live viewer or in a file.
import type { ComponentChildren } from "preact";
import type { Answer, CaseRow, ComparisonView, FigureRow, ScoreChange } from "../data/types";
import { count } from "../format";
import { Link } from "../parts/Link";

const HEADINGS = ["old", "new", "change", "95% interval"];
const CHANGES = ["worse", "better", "same"];

interface Props {
  view: ComparisonView;

  /** Whether other runs have pages, to link to. */
  hasRuns?: boolean;
  actions?: ComponentChildren;
}

export function Comparison({ view, hasRuns, actions }: Props) {
  return (
    <div class="comparison">
      <header>
        <h2>
          <bdi>{view.old}</bdi> → <bdi>{view.new}</bdi>
        </h2>
        <span class="status" data-status={view.passed ? "ok" : "error"}>
          {view.passed ? "passed" : "failed"}
        </span>
        {actions}
      </header>
      {view.problems.map((problem) => (
        <p key={problem} class="wrong">
          {problem}.
        </p>
      ))}
      <div class="fitted">
        <table aria-label="Figures of both experiments">
          <thead>
            <tr>
              <th>figure</th>
              {HEADINGS.map((heading) => (
                <th key={heading} class="number">
                  {heading}
                </th>
              ))}
              <th>verdict</th>
            </tr>
          </thead>
          <tbody>
            {view.figures.map((row, place) => (
              <Figure key={place} row={row} />
            ))}
          </tbody>
        </table>
      </div>
      <h2>Cases: {CHANGES.map((each) => `${count(view.counts[each] ?? 0)} ${each}`).join(", ")}</h2>
      {view.cases.map((row) => (
        <Case key={row.case} {...{ row, view, hasRuns }} />
      ))}
    </div>
  );
}

function Figure({ row: { cells, score } }: { row: FigureRow }) {
  return (
    <tr>
      <td>
        <bdi>{cells[0]}</bdi>
      </td>
      {HEADINGS.map((heading, place) => (
        <td key={heading} class="number" data-title={heading}>
          {cells[place + 1] || undefined}
        </td>
      ))}
      <td>{score && <Verdict of={score} />}</td>
    </tr>
  );
}

/** The interval is drawn about a line for no change. Each score has a scale of its own. */
function Verdict({ of: { low, high, verdict } }: { of: ScoreChange }) {
  const scale = 45 / (Math.max(-low, high) || 1);
  return (
    <span class="verdict" data-verdict={verdict}>
      <svg viewBox="-50 0 100 16" aria-hidden="true">
        <path d="M0 0v16" />
        <path d={`M${low * scale} 8H${high * scale}`} />
      </svg>
      <span class="status">{verdict}</span>
    </span>
  );
}

function Case({ row, view, hasRuns }: { row: CaseRow; view: ComparisonView; hasRuns?: boolean }) {
  return (
    <article class="case" data-verdict={row.change}>
      <header>
        <h3>
          <bdi>{row.case}</bdi>
        </h3>
        <span class="status">{row.change}</span>
        <bdi class="hint">{row.moves}</bdi>
        {hasRuns && row.from_run && (
          <Link to={{ run: row.from_run }}>Made from run {row.from_run.slice(0, 8)}</Link>
        )}
        <Link to={{ run: row.new.run_id, against: row.old.run_id }}>Answers and diff</Link>
      </header>
      <p>
        <bdi>{row.input}</bdi>
      </p>
      <Said by={view.old} answer={row.old} />
      <Said by={view.new} answer={row.new} />
    </article>
  );
}

function Said({ by, answer }: { by: string; answer: Answer }) {
  return (
    <blockquote>
      <bdi class="hint">{by}</bdi>
      <bdi class={answer.has_failed ? "wrong" : undefined}>{answer.text}</bdi>
    </blockquote>
  );
}
