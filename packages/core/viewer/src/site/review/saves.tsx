// Scores on their way to the server. They outlast the screen and a reload, until they are stored.
import { useLayoutEffect, useState } from "preact/hooks";
import { counted } from "../../format";
import { Link } from "../../parts/Link";
import { recall, remember } from "../../parts/memory";
import { announce, send } from "../api";
import { writeKey } from "../secret";

export interface Given {
  name: string;
  value: boolean | number;
  comment?: string;
}

interface Save {
  score: Given & { run_id: string };
  failure?: string;
  /** The reader has given it up. It is kept, so that the review does not count it as saved. */
  isDiscarded?: boolean;
}

const CHANGED = "spanloom-saves";
const INTERRUPTED = "The page was left before the server confirmed it.";
const MOST_NAMED = 5;

let unsaved = (recall<Save[]>("unsaved") ?? []).map(
  (each): Save => ({ failure: INTERRUPTED, ...each }),
);
let lastSent: Promise<unknown> = Promise.resolve();

const hasFailed = (each: Save) => each.failure && !each.isDiscarded;

function keep(saves: Save[]): void {
  unsaved = saves;
  remember("unsaved", saves);
  announce(CHANGED);
}

/** Scores are sent one at a time, since the latest of a name counts. */
export function save(score: Save["score"]): void {
  const own: Save = { score };
  const isReplaced = (each: Save) =>
    each.score.run_id === score.run_id && each.score.name === score.name;
  keep([...unsaved.filter((each) => !isReplaced(each)), own]);
  lastSent = lastSent
    .then(() => send("scores", score, writeKey.value))
    .then(
      () => keep(unsaved.filter((each) => each !== own)),
      (error: Error) => {
        own.failure = error.message;
        keep(unsaved);
      },
    );
}

/** The scores that the server has not confirmed. */
export function useUnsaved(): Save[] {
  const [, redraw] = useState({});
  useLayoutEffect(() => {
    const update = () => redraw({});
    addEventListener(CHANGED, update);
    return () => removeEventListener(CHANGED, update);
  }, []);
  return unsaved;
}

/** Stands on every screen while a score has failed. */
export function FailedSaves() {
  const all = useUnsaved();
  useLayoutEffect(() => {
    const warn = (event: Event) =>
      unsaved.some((each) => !each.isDiscarded) && event.preventDefault();
    addEventListener("beforeunload", warn);
    return () => removeEventListener("beforeunload", warn);
  }, []);
  const failed = all.filter(hasFailed);
  if (!failed.length) return null;
  function retry() {
    for (const { score } of unsaved.filter(hasFailed)) save(score);
  }
  function discard() {
    for (const each of unsaved.filter(hasFailed)) each.isDiscarded = true;
    keep(unsaved);
  }
  return (
    <div class="toolbar failed-saves" role="alert">
      <b>Not saved: {counted(failed.length, "score")}.</b>
      {failed.at(-1)?.failure}
      {failed.slice(0, MOST_NAMED).map(({ score }, place) => (
        <Link key={place} to={{ run: score.run_id, against: undefined }}>
          {score.run_id.slice(0, 8)} {score.name} {String(score.value)}
        </Link>
      ))}
      <button type="button" onClick={retry}>
        Try again
      </button>
      <button type="button" onClick={discard}>
        Discard
      </button>
    </div>
  );
}
