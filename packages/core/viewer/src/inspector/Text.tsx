import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format";
import { useShown } from "../story/context";

const FIRST_PART = 3000;
const MOST_MARKS = 500;

/** Text in which masks, cuts and the words searched for stand out. */
export function Marked({ text }: { text: string }) {
  const { story, route } = useShown();
  const wanted = route.find?.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = wanted ? new RegExp(`${story.markers.source}|${wanted}`, "gi") : story.markers;
  const pieces: ComponentChildren[] = [];
  let done = 0;
  for (const { 0: found, 1: masked, 2: cut, index } of text.matchAll(pattern)) {
    if (pieces.length > MOST_MARKS) break;
    const meaning = masked ? "masked" : cut && "cut";
    pieces.push(
      text.slice(done, index),
      <mark class={meaning} title={meaning && `This was ${meaning}, and is not stored`}>
        {found}
      </mark>,
    );
    done = index + found.length;
  }
  return (
    <bdi>
      {pieces}
      {text.slice(done)}
    </bdi>
  );
}

export function Text({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  const isCut = !isWhole && text.length > FIRST_PART;
  return (
    <span class="text">
      <Marked text={isCut ? text.slice(0, FIRST_PART) : text} />
      {isCut && (
        <button type="button" class="more" onClick={() => setWhole(true)}>
          Show all {count(text.length)} characters
        </button>
      )}
    </span>
  );
}
