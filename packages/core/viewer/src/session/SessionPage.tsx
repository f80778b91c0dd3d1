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
  /** How to reach the turns that are left out. */
  moves?: { earlier(): void; later(): void; to(turn: number): void };
}

const FIRST_PART = 1500;

export function SessionPage({ session, back, actions, place, moves }: Props) {
  const { headline, earlier, later, turns, users, matches } = session;
  const start = matches.at(-1) ?? (earlier > 0 && earlier + turns.length);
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
            <dd>{count(earlier + turns.length + later)}</dd>
          </div>
          <Spent of={headline} />
        </dl>
        {actions}
      </TopBar>
      {matches.length > 0 && (
        <nav class="matches" aria-label="Turns that match">
          {counted(matches.length, "turn")} {matches.length > 1 ? "match" : "matches"}:
          {matches.map((turn) => (
            <button
              key={turn}
              type="button"
              aria-label={`Go to turn ${turn}`}
              onClick={() => moves?.to(turn)}
            >
              {turn}
            </button>
          ))}
        </nav>
      )}
      <main class="sheet" {...place}>
        <div class="turns">
          {earlier > 0 && (
            <button type="button" onClick={moves?.earlier}>
              Show more of the {counted(earlier, "earlier turn")}
            </button>
          )}
          {turns.map((turn, number) => (
            <TurnCard
              key={turn.headline.run_ids[0]}
              turn={turn}
              number={earlier + number + 1}
              {...{ start, matches }}
            />
          ))}
          {later > 0 && (
            <button type="button" onClick={moves?.later}>
              Show more of the {counted(later, "later turn")}
            </button>
          )}
        </div>
      </main>
    </>
  );
}

interface CardProps {
  turn: TurnView;
  number: number;
  /** The turn at which the page opens, if not its first. */
  start: number | false;
  matches: number[];
}

function TurnCard({ turn: { headline, lines }, number, start, matches }: CardProps) {
  return (
    <article
      class="turn"
      aria-label={`Turn ${number}`}
      data-turn={number}
      data-start={number === start || undefined}
    >
      <h2>
        Turn {number} · {localTime(headline.started_at)}{" "}
        {matches.includes(number) && <mark>matches the filters</mark>}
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
