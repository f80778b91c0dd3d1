// Any recorded value: a conversation, text, or folding JSON.
import { useMemo } from "preact/hooks";
import { asJson, entriesOf, fields, structured } from "../data/json";
import { isConversation, isMessage } from "../data/messages";
import { counted } from "../format";
import { useShown } from "../story/context";
import { Conversation } from "./Conversation";
import { Fold } from "./Fold";
import { isMedia, Media } from "./Media";
import { Paged } from "./Paged";
import { Found, Marked, Text } from "./Text";

const OPEN_LEVELS = 2;

export function Value({ of }: { of: unknown }) {
  const { search } = useShown();
  const parsed = useMemo(() => structured(of), [of]);
  // A search for `"id": 7` matches JSON only as it was written.
  const value = search?.holds(of) && !search.holds(parsed) ? of : parsed;
  if (value === undefined) return null;
  if (typeof value === "string") return <Text text={value} />;
  if (isMessage(value) || isConversation(value)) return <Json of={value} level={0} />;
  return (
    <div class="json">
      <Json of={value} level={0} />
    </div>
  );
}

function Json({ of, level }: { of: unknown; level: number }) {
  const { search } = useShown();
  if (isMedia(of)) return <Media of={of} />;
  if (isMessage(of)) return <Conversation messages={[of]} />;
  if (isConversation(of)) return <Conversation messages={of} />;
  if (typeof of === "string") {
    return (
      <q>
        <Text text={of} />
      </q>
    );
  }
  const entries = entriesOf(of);
  if (!entries.length) {
    return (
      <span class="literal">
        <Found text={asJson(of)} />
      </span>
    );
  }
  const isList = Array.isArray(of);
  return (
    <Paged items={entries} isFound={(entry) => search?.holds(isList ? entry[1] : fields([entry]))}>
      {([name, item], place) => <Entry key={place} {...{ name, item, isList }} level={level + 1} />}
    </Paged>
  );
}

function Entry(props: { name: string; item: unknown; isList: boolean; level: number }) {
  const { name, item, isList, level } = props;
  const { search } = useShown();
  const size = isMedia(item) ? 0 : isMessage(item) ? 1 : entriesOf(item).length;
  const key = <span class="key">{isList ? name : <Marked text={name} />}: </span>;
  if (!size) {
    const both = (
      <>
        {key}
        <Json of={item} level={level} />
      </>
    );
    const isFound = !isList && search?.straddles([name, item]);
    return <div class="entry">{isFound ? <mark class="found">{both}</mark> : both}</div>;
  }
  const isSpoken = isMessage(item) || isConversation(item);
  const summary = (
    <>
      {key}
      <span class="hint">
        {counted(size, isSpoken ? "message" : Array.isArray(item) ? "item" : "field")}
      </span>
    </>
  );
  const startsOpen = level <= OPEN_LEVELS && size <= 12 && name !== "tools";
  return (
    <Fold {...{ name, summary, startsOpen }} hides={item}>
      {() => (
        <div class="nested">
          <Json of={item} level={level} />
        </div>
      )}
    </Fold>
  );
}
