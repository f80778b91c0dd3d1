// Go through the matching runs by keyboard, and score each.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { CaseFile, Key } from "../../data/types";
import { count, counted } from "../../format";
import { Pending, useLoaded } from "../../parts/loading";
import { useRemembered } from "../../parts/memory";
import { go, type Route } from "../../route";
import { ask } from "../api";
import { NoMatch } from "../Empty";
import { Download } from "../experiments/Download";
import { useOffered } from "../offered";
import { writeKey } from "../secret";
import { type Press, Queue } from "./queue";
import { Ahead, RunCard } from "./RunCard";
import { useUnsaved } from "./saves";

const LATE_MS = 2000;
const MOVES = new Map<string, Press>([
  ["j", "next"],
  ["arrowright", "next"],
  ["k", "previous"],
  ["arrowleft", "previous"],
  ["x", "choose"],
]);

interface Props {
  route: Route;
  filters: Route;
  /** Undefined until it is known. */
  signedIn: Key | undefined;
}

export function ReviewPage({ route, filters, signedIn }: Props) {
  // The address names the round, so that Back and a reload go on with it, and a link begins anew.
  const round = useMemo(() => route.round ?? Date.now().toString(36), [route.round]);
  useLayoutEffect(() => {
    if (!route.round) go({ round });
  }, [route]);
  const asked = { ...filters, sort: route.sort };
  const name = JSON.stringify([round, asked]);
  const [, redraw] = useState({});
  const queue = useMemo(() => new Queue(name, asked, () => redraw({})), [name]);
  useLayoutEffect(() => queue.advance(), [queue]);

  const { current, progress } = queue;
  const following = progress.ids[progress.place + 1];
  return (
    <>
      <Controls queue={queue} needsKey={signedIn?.role === "read"} />
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a long answer scrolls by keyboard */}
      <section key={current} class="sheet reviewed" aria-label="The run" tabIndex={0}>
        {current ? (
          <RunCard runId={current} given={progress.given[current]} />
        ) : (
          <End key={name} {...{ queue, filters }} />
        )}
      </section>
      {following && <Ahead key={`ahead ${following}`} runId={following} />}
      <Tally queue={queue} />
    </>
  );
}

function scoreOf(key: string): boolean | number | undefined {
  if (key === "y" || key === "n") return key === "y";
  return /^\d$/.test(key) ? Number(key) : undefined;
}

function Controls({ queue, needsKey }: { queue: Queue; needsKey: boolean }) {
  const [hasKey, setHasKey] = useState(!!writeKey.value);
  const [name, setName] = useRemembered("review score", "reviewed");
  const nameField = useRef<HTMLInputElement>(null);
  const commentField = useRef<HTMLInputElement>(null);

  function press(what: Press) {
    // A comment is about the run at which it was written.
    if (what !== "choose" && commentField.current) commentField.current.value = "";
    queue.press(what);
  }
  function score(value: boolean | number) {
    if (!nameField.current?.reportValidity()) return;
    const comment = commentField.current?.value.trim() || undefined;
    press({ score: { name: nameField.current.value.trim(), value, comment } });
  }
  function onKey(event: KeyboardEvent) {
    const target = event.target as HTMLElement;
    const key = event.key.toLowerCase();
    if (event.metaKey || event.ctrlKey || event.altKey || event.isComposing) return;
    // A key pressed in a filter's open menu is not meant for the run behind it.
    if (target.closest(".panel")) return;
    if (target.matches("input:not([type=checkbox]), select, textarea")) {
      if (target.closest(".scoring") && (key === "enter" || key === "escape")) target.blur();
      return;
    }
    const move = MOVES.get(key);
    const value = scoreOf(key);
    if (move) press(move);
    else if (key === "c") commentField.current?.focus();
    else if (key === "o" && queue.current) go({ run: queue.current }, "push");
    // A key that is held down would score runs that nobody has read.
    else if (value !== undefined && !event.repeat) score(value);
    else return;
    event.preventDefault();
  }
  useLayoutEffect(() => {
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  });

  function onKeyTyped(typed: string) {
    writeKey.value = typed.trim();
    setHasKey(!!writeKey.value);
  }

  const button = (key: string, text: string, onClick: () => void, isPressed?: boolean) => (
    <button type="button" aria-pressed={isPressed} onClick={onClick}>
      {text} <kbd>{key}</kbd>
    </button>
  );
  return (
    <div class="toolbar scoring">
      {needsKey && (
        <label>
          Your key may only read. To score, add a write key{" "}
          <input
            type="password"
            autocomplete="off"
            value={writeKey.value}
            onInput={(event) => onKeyTyped(event.currentTarget.value)}
          />
        </label>
      )}
      {(hasKey || !needsKey) && (
        <>
          <label>
            Score{" "}
            <input
              ref={nameField}
              value={name}
              onInput={(event) => setName(event.currentTarget.value)}
              required
              maxLength={100}
              pattern="\s*[^<=>\s][^<=>]*"
              title="A name, without <, = or >"
            />
          </label>
          {button("y", "True", () => score(true))}
          {button("n", "False", () => score(false))}
          <span class="hint keys">
            or <kbd>0</kbd>–<kbd>9</kbd>
          </span>
          <input ref={commentField} aria-label="Comment" placeholder="Comment (c, then Enter)" />
        </>
      )}
      {button("k", "Previous", () => press("previous"))}
      {button("j", "Next", () => press("next"))}
      {button(
        "x",
        "Choose",
        () => press("choose"),
        queue.progress.chosen.includes(queue.current ?? ""),
      )}
    </div>
  );
}

/** In place of a run: before a page has come, or after the last. */
function End({ queue, filters }: { queue: Queue; filters: Route }) {
  const look = async () => {
    if (queue.isWhole) await queue.findLate();
    else queue.advance();
    return true;
  };
  useLoaded(look, [], () => LATE_MS);
  const { length } = queue.progress.ids;
  if (!queue.isWhole) return <Pending of={queue} />;
  if (!length && !queue.late.length) return <NoMatch what="run" filters={filters} />;
  return (
    <div class="empty" role="status">
      <p>That was the last of {counted(length, "run")}.</p>
      {queue.late.length > 0 && (
        <b>Since then, {counted(queue.late.length, "more run")} matched. Go on with Next.</b>
      )}
    </div>
  );
}

function Tally({ queue }: { queue: Queue }) {
  const { ids, place, chosen, given, query } = queue.progress;
  const [keepsAnswer, setKeepsAnswer] = useState(false);
  const unsaved = useUnsaved().filter(
    ({ score }) => given[score.run_id]?.name === score.name,
  ).length;
  const facts = [
    queue.current && `Run ${count(place + 1)} of ${count(ids.length)}${queue.isWhole ? "" : "+"}`,
    `${count(Object.keys(given).length - unsaved)} scored`,
    unsaved && `${count(unsaved)} not saved`,
    `${count(chosen.length)} chosen`,
  ];
  const load = () =>
    ask<CaseFile>("ui/screens/cases", {
      ...query,
      runs: chosen.join(),
      keep_answer: String(keepsAnswer),
    });
  return (
    <div class="toolbar tally">
      <p role="status">
        {facts.filter(Boolean).join(" · ")}
        {queue.unused > 0 && (
          <b class="wrong"> · No run was there for {counted(queue.unused, "key")}</b>
        )}
      </p>
      {useOffered()?.includes("cases") && (
        <>
          <label>
            <input
              type="checkbox"
              checked={keepsAnswer}
              onChange={() => setKeepsAnswer(!keepsAnswer)}
            />{" "}
            Expect their answers
          </label>
          <Download name="cases.jsonl" load={load}>
            Download {chosen.length ? "the chosen" : "all that match"} as cases
          </Download>
        </>
      )}
    </div>
  );
}
