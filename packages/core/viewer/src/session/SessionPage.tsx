// A session as a conversation.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Conversation, TurnView } from "../data/types";
import { count, counted, localTime } from "../format";
import { Cost, Status } from "../parts/badges";
import { Link } from "../parts/Link";
import { Spent } from "../parts/Spent";
import { TopBar } from "../parts/TopBar";

interface Props {
  session: Conversation;
  back?: ComponentChildren;
  actions?: ComponentChildren;
  /** Properties for the element that scrolls. */
  place?: object;
  onEarlier?(): void;
}

const FIRST_PART = 1500;

export function SessionPage({ session, back, actions, place, onEarlier }: Props) {
  const { headline, earlier, turns, users } = session;
  const facts = ["Session", localTime(headline.started_at), headline.project];
  if (users.length) facts.push(`user ${users.join(", ")}`);
  return (
    <>
      <TopBar title={`Session ${session.id}`}>
        {back}
        <div class="title">
          <h1>{session.id}</h1>
          <p>{facts.join(" · ")}</p>
        </div>
        <dl class="metrics">
          <div>
            <dt>Turns</dt>
            <dd>{count(earlier + turns.length)}</dd>
          </div>
          <Spent of={headline} />
        </dl>
        {actions}
      </TopBar>
      <main class="sheet" {...place}>
        <div class="turns">
          {earlier > 0 && (
            <button type="button" onClick={onEarlier}>
              Show more of the {counted(earlier, "earlier turn")}
            </button>
          )}
          {turns.map((turn, number) => (
            <TurnCard key={turn.headline.run_ids[0]} turn={turn} number={earlier + number + 1} />
          ))}
        </div>
      </main>
    </>
  );
}

function TurnCard({ turn: { headline, lines }, number }: { turn: TurnView; number: number }) {
  return (
    <article class="turn" aria-label={`Turn ${number}`}>
      <h2>
        Turn {number} · {localTime(headline.started_at)}
      </h2>
      {lines.map(({ label, text, place, status }, n) => (
        <div key={n} class="bubble" data-line={label} data-status={status}>
          <span class="unseen">{label}: </span>
          {place && <b>{place} </b>}
          <Said text={text} />
        </div>
      ))}
      {!lines.length && headline.status !== "running" && (
        <p class="hint">No question or answer is recorded here.</p>
      )}
      <p class="receipt">
        {headline.status !== "ok" && <Status of={headline.status} />}
        <b>
          <Cost of={headline} />
        </b>
        <span>{headline.time}</span>
        <Link to={{ run: headline.run_ids[0] }}>Open the run {headline.name}</Link>
      </p>
    </article>
  );
}

function Said({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  if (isWhole || text.length <= FIRST_PART) return <bdi>{text}</bdi>;
  return (
    <>
      <bdi>{text.slice(0, FIRST_PART)}…</bdi>
      <button type="button" class="more" onClick={() => setWhole(true)}>
        Show all {count(text.length)} characters
      </button>
    </>
  );
}
