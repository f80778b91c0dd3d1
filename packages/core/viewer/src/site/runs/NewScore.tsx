import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { reloadAll } from "../../parts/loading";
import { useShown } from "../../story/context";
import { send } from "../api";
import { writeKey } from "../secret";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** A reviewer scores many runs in a row. */
const last = { name: "" };

/** As `spanloom score` reads a value. */
function typed(text: string): boolean | number | string {
  if (/^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  return NUMBER.test(text) && Math.abs(Number(text)) <= 1e15 ? Number(text) : text;
}

interface Props {
  runId: string;
  /** The key that signed in may only read. */
  needsKey: boolean;
  onDone(): void;
}

export function NewScore({ runId, needsKey, onDone }: Props) {
  const { story, selected } = useShown();
  const [state, setState] = useState<{ isSending?: boolean; failure?: string }>({});
  const ref = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => ref.current?.querySelectorAll("input")[last.name ? 1 : 0]?.focus(), []);
  function onSubmit(event: Event) {
    event.preventDefault();
    const form = new FormData(ref.current ?? undefined);
    const [name = "", value = "", comment, span_id, key = ""] = [
      "name",
      "value",
      "comment",
      "span",
      "key",
    ].map((field) => String(form.get(field) ?? "").trim() || undefined);
    const root = span_id && story.ancestors(selected).at(-1);
    const owner = story.view.chapters.find((chapter) => root && chapter.root_id === root.id);
    // A paused run and its resume are one story, so the score goes where it replaces the last.
    const earlier = story.view.scores.filter((each) => each.name === name && !each.span_id).at(-1);
    const run_id = (span_id ? owner : earlier)?.run_id ?? runId;
    const score = { run_id, name, value: typed(value), comment, span_id };
    setState({ isSending: true });
    send("scores", score, key).then(
      () => {
        last.name = name;
        writeKey.value = key;
        reloadAll();
        onDone();
      },
      (error: Error) => setState({ failure: error.message }),
    );
  }
  return (
    <form ref={ref} class="new-score" aria-label="New score" onSubmit={onSubmit}>
      <input name="name" aria-label="Name" placeholder="Name" defaultValue={last.name} required />
      <input name="value" aria-label="Value" placeholder="true, 0.8 or a label" required />
      <input name="comment" aria-label="Comment" placeholder="Comment" />
      {needsKey && (
        <input
          name="key"
          type="password"
          aria-label="Write key"
          placeholder="A write key"
          defaultValue={writeKey.value}
          required
        />
      )}
      {selected.depth > 0 && (
        <label>
          <input name="span" type="checkbox" value={selected.id} /> Only for {selected.name}
        </label>
      )}
      <button type="submit" class="primary" disabled={state.isSending}>
        Save
      </button>
      {state.failure && (
        <p class="wrong" role="alert">
          {state.failure}
        </p>
      )}
    </form>
  );
}
