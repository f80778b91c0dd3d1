// What the reader judges: a run's question and answer.
import { Fragment } from "preact";
import type { Card } from "../../data/types";
import { Cost, Status } from "../../parts/badges";
import { Link } from "../../parts/Link";
import { Pending } from "../../parts/loading";
import { When } from "../lists";
import { useScreen } from "../screen";
import { unreadable } from "./queue";
import { type Given, useUnsaved } from "./saves";

const EVERY_MS = 3000;

/** `useScreen` keeps what it has loaded, so a card that was asked for ahead is drawn at once. */
function useCard(runId: string) {
  const loaded = useScreen<Card>("review", {}, { id_prefix: runId }, EVERY_MS);
  if (loaded.value) unreadable.delete(runId);
  else if (loaded.failure) unreadable.add(runId);
  return loaded;
}

export function Ahead({ runId }: { runId: string }) {
  useCard(runId);
  return null;
}

export function RunCard({ runId, given }: { runId: string; given: Given | undefined }) {
  const loaded = useCard(runId);
  const save = useUnsaved().find(
    ({ score }) => score.run_id === runId && score.name === given?.name,
  );
  if (!loaded.value) return <Pending of={loaded} />;
  const { headline, user_id, release, turns, error, scores } = loaded.value;
  const facts = [runId.slice(0, 8), user_id, release && `release ${release}`, headline.time];
  const isRunning = headline.status === "running";
  let outcome = "saved";
  if (save) outcome = save.failure ? "not saved" : "saving";
  return (
    <article class="turns" data-run={runId}>
      <div class="turn">
        <p class="receipt">
          <Link to={{ run: runId }}>{headline.name || "(no name)"}</Link>
          <Status of={headline.status} />
          <When at={headline.started_at} />
          <span>
            {facts.filter(Boolean).join(" · ")} · <Cost of={headline} />
          </span>
        </p>
        {turns.map(([question, answer], place) => (
          <Fragment key={place}>
            <Bubble label="Question" text={question} />
            {(answer !== null || !error) && (
              <Bubble label="Answer" text={answer} isDue={isRunning} />
            )}
          </Fragment>
        ))}
        {error && <p class="bubble wrong">{error}</p>}
        <ul class="scores" aria-label="Scores">
          {scores.map(([name, value, comment]) =>
            name === given?.name ? null : <Score key={name} {...{ name, value, comment }} />,
          )}
          {given && <Score {...given} value={String(given.value)} outcome={outcome} />}
        </ul>
      </div>
    </article>
  );
}

function Bubble({ label, text, isDue }: { label: string; text: string | null; isDue?: boolean }) {
  return (
    <p class="bubble" data-line={label}>
      <span class="unseen">{label}: </span>
      {text === null ? (
        <i class="hint">
          No {label.toLowerCase()} {isDue ? "yet" : "was recorded"}.
        </i>
      ) : (
        <bdi>{text}</bdi>
      )}
    </p>
  );
}

function Score(props: { name: string; value: string; comment?: string | null; outcome?: string }) {
  const { name, value, comment, outcome } = props;
  return (
    <li data-value={value}>
      <bdi>{name}</bdi> <b>{value}</b>
      {comment && <bdi> “{comment}”</bdi>}
      {outcome && ` (${outcome})`}
    </li>
  );
}
