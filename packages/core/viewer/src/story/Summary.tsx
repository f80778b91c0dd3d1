// What was asked and how it ended. Each reply stands under the question that it answers.
import type { Line } from "../data/types";
import { counted } from "../format";
import { Marked } from "../inspector/Text";
import { Clamped } from "../parts/Clamped";
import { Link } from "../parts/Link";
import { useRemembered } from "../parts/memory";
import { useShown } from "./context";

const MOST_PAUSES = 3;

function Said({ line: { label, text, place, span_id, status } }: { line: Line }) {
  return (
    <div data-status={status}>
      <dt>{label}</dt>
      <dd>
        <Clamped text={text}>
          {(part) => (
            <>
              {span_id && <Link to={{ span: span_id }}>{place}</Link>}
              {span_id && " "}
              <Marked text={part} />
            </>
          )}
        </Clamped>
      </dd>
    </div>
  );
}

export function Summary() {
  const { story } = useShown();
  const { account } = story.view;
  const [isWhole, setWhole] = useRemembered(`pauses ${story.id}`, false);
  const lines = account.map((line, place) => <Said key={place} line={line} />);
  const pauses = [...account.keys()].filter((place) => account[place]?.label === "Pause");
  if (pauses.length > MOST_PAUSES && !isWhole) {
    // Only whole pauses are left out, so that no reply comes to stand under another question.
    const [from, to] = [pauses[1], pauses.at(-1)] as [number, number];
    lines.splice(
      from,
      to - from,
      <div key="more">
        <dt>Then</dt>
        <dd>
          <button type="button" class="quiet" onClick={() => setWhole(true)}>
            Show {counted(pauses.length - 2, "more pause")}
          </button>
        </dd>
      </div>,
    );
  }
  return <dl class="summary">{lines}</dl>;
}
