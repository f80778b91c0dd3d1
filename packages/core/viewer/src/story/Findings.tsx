import type { FindingView } from "../data/types";
import { Fold, Within } from "../inspector/Fold";
import { Paged } from "../inspector/Paged";
import { Link } from "../parts/Link";
import { useShown } from "./context";

export function Findings() {
  const { story } = useShown();
  const { findings } = story.view;
  if (!findings.length) return null;
  return (
    <section class="findings" aria-label="Findings">
      <Within name={story.id}>
        {findings.map((finding, place) => (
          <Fold key={place} name={`${finding.kind} ${place}`} summary={<Gist of={finding} />}>
            {() => <Calls of={finding} />}
          </Fold>
        ))}
      </Within>
    </section>
  );
}

function Gist({ of: { kind, message, total } }: { of: FindingView }) {
  return (
    <>
      <b>{kind.replaceAll("_", " ")}</b> {message} {total}
    </>
  );
}

function Calls({ of: { advice, calls } }: { of: FindingView }) {
  const { selected } = useShown();
  return (
    <>
      <p>{advice}</p>
      <div class="calls">
        <Paged items={calls}>
          {({ span_id, name, time, cost }, place) => (
            <Link key={span_id} to={{ span: span_id }} isCurrent={span_id === selected.id}>
              {place + 1}. {name}{" "}
              <span class="hint">{[time, cost].filter(Boolean).join(" · ")}</span>
            </Link>
          )}
        </Paged>
      </div>
    </>
  );
}
