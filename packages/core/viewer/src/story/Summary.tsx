// What was asked and how it ended. A pause and its resume are lines of one account.
import type { ComponentChildren } from "preact";
import type { Cause, Chapter } from "../data/types";
import { Marked } from "../inspector/Text";
import { Link } from "../parts/Link";
import { useShown } from "./context";

const LONGEST = 600;

function Line(props: { label: string; status?: string; children: ComponentChildren }) {
  return (
    <div data-status={props.status}>
      <dt>{props.label}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}

function Said({ text }: { text: string }) {
  return <Marked text={text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text} />;
}

function CauseLine({ cause, status }: { cause: Cause; status: string }) {
  return (
    <Line label={status === "paused" ? "Pause" : "Cause"} status={status}>
      <Link to={{ span: cause.span_id }}>{cause.place}</Link>{" "}
      <Said text={cause.asks === null ? cause.error : `asking ${cause.asks}`} />
    </Line>
  );
}

function ChapterLines({ chapter }: { chapter: Chapter }) {
  const { question, answer, cause, waited } = chapter;
  return (
    <>
      {waited ? (
        <Line label="Resume">
          <Link to={{ span: chapter.root_id }}>After {waited}</Link>{" "}
          {question && <Said text={`with ${question}`} />}
        </Line>
      ) : (
        question && (
          <Line label="Question">
            <Said text={question} />
          </Line>
        )
      )}
      {cause && <CauseLine cause={cause} status={chapter.status} />}
      {answer && (
        <Line label="Answer" status="ok">
          <Said text={answer} />
        </Line>
      )}
    </>
  );
}

export function Summary() {
  const { chapters } = useShown().story.view;
  // Of many pauses, the first and the last tell enough. The tree has them all.
  const skipped = Math.max(chapters.length - 2, 0);
  const shown = chapters.toSpliced(1, skipped);
  return (
    <dl class="summary">
      {shown.map((chapter, place) => (
        <>
          {place === 1 && skipped > 0 && <Line label="Then">Pauses in between: {skipped}</Line>}
          <ChapterLines key={chapter.run_id} chapter={chapter} />
        </>
      ))}
    </dl>
  );
}
