// Any recorded value: a conversation, text, or folding JSON.
import { useState } from "preact/hooks";
import { isFields, parse } from "../data/json";
import { counted } from "../format";
import { Conversation, isConversation } from "./Conversation";
import { Fold } from "./Fold";
import { Marked, Text } from "./Text";

const PAGE = 100;
const OPEN_LEVELS = 2;

/** Tools often return JSON as text. */
function structured(value: unknown): unknown {
  try {
    return typeof value === "string" && /^\s*[[{]/.test(value) ? parse(value) : value;
  } catch {
    return value;
  }
}

export function Value({ of }: { of: unknown }) {
  const value = structured(of);
  if (typeof value === "string") return <Text text={value} />;
  if (isConversation([value].flat())) return <Json of={[value].flat()} level={0} />;
  return (
    <div class="json">
      <Json of={value} level={0} />
    </div>
  );
}

const entriesOf = (value: unknown) =>
  Array.isArray(value) || isFields(value) ? Object.entries(value) : [];

function Json({ of, level }: { of: unknown; level: number }) {
  const [shown, setShown] = useState(PAGE);
  if (isConversation(of)) return <Conversation messages={of} />;
  if (typeof of === "string") {
    return (
      <q>
        <Text text={of} />
      </q>
    );
  }
  const entries = entriesOf(of);
  if (!entries.length) return <span class="literal">{JSON.stringify(of)}</span>;
  return (
    <>
      {entries.slice(0, shown).map(([name, item]) => (
        <Entry key={name} name={name} item={item} level={level + 1} />
      ))}
      {entries.length > shown && (
        <button type="button" class="more" onClick={() => setShown(shown * 10)}>
          Show more
        </button>
      )}
    </>
  );
}

function Entry({ name, item, level }: { name: string; item: unknown; level: number }) {
  const size = entriesOf(item).length;
  const key = (
    <span class="key">
      <Marked text={name} />:{" "}
    </span>
  );
  if (!size) {
    return (
      <div class="entry">
        {key}
        <Json of={item} level={level} />
      </div>
    );
  }
  const noun = isConversation(item) ? "message" : Array.isArray(item) ? "item" : "field";
  const summary = (
    <>
      {key}
      <span class="hint">{counted(size, noun)}</span>
    </>
  );
  return (
    <Fold summary={summary} startsOpen={level <= OPEN_LEVELS && size <= 12 && name !== "tools"}>
      {() => (
        <div class="nested">
          <Json of={item} level={level} />
        </div>
      )}
    </Fold>
  );
}
