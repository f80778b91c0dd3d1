// One of the two runs: which it is, what it was asked, and how it ended.
import type { Headline, Outcome } from "../data/types";
import { localTime, shortId } from "../format";
import { Cost, Status } from "../parts/badges";
import { Clamped } from "../parts/Clamped";
import { Link } from "../parts/Link";
import type { Route } from "../route";

/** The address of a run's own page, or of a span on it. */
export const runRoute = (run: Headline, span?: string | null): Route => ({
  run: run.run_ids.at(-1),
  span: span ?? undefined,
  against: undefined,
  changes: undefined,
});

export function Words({ label, text, status }: { label: string; text: string; status?: string }) {
  return (
    <div data-status={status}>
      <dt>{label}</dt>
      <dd>
        <Clamped text={text}>{(part) => <bdi>{part}</bdi>}</Clamped>
      </dd>
    </div>
  );
}

interface Props {
  label: string;
  run: Headline;
  outcome: Outcome;
  /** False if both runs have the same, which then stands above them. */
  showsQuestion: boolean;
  isLinked?: boolean;
}

export function Side({ label, run, outcome, showsQuestion, isLinked }: Props) {
  const { question, ending, release, scores } = outcome;
  const facts = [
    shortId(run),
    localTime(run.started_at),
    release && `release ${release}`,
    run.time,
  ];
  return (
    <section class="side" aria-label={`${label} run`}>
      <div class="title">
        <div>
          <h2>{label}</h2>
          <b>{isLinked ? <Link to={runRoute(run)}>{run.name}</Link> : run.name}</b>
          <Status of={run.status} />
        </div>
        <p>
          {facts.filter(Boolean).join(" · ")} · <Cost of={run} />
        </p>
      </div>
      <dl class="spoken">
        {showsQuestion && question && <Words label="Question" text={question} />}
        <Words
          label={ending?.label ?? "Answer"}
          text={ending ? [ending.place, ending.text].filter(Boolean).join(": ") : "None recorded"}
          status={ending?.label === "Answer" ? undefined : ending?.status}
        />
      </dl>
      {scores.length > 0 && (
        <ul class="scores" aria-label="Scores">
          {scores.map(({ name, value, comment }, place) => (
            <li key={place} data-value={value}>
              <bdi>{name}</bdi> <b>{value}</b>
              {comment && <bdi> “{comment}”</bdi>}
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}
