// A run's session, user, release, experiment and scores.
import { useState } from "preact/hooks";
import type { Trial } from "../../data/types";
import { Link } from "../../parts/Link";
import type { Route } from "../../route";
import { useShown } from "../../story/context";
import { Scores } from "../../story/Scores";
import { useOffered } from "../offered";
import { NewScore } from "./NewScore";

export function Labels({
  runId,
  list,
  needsKey,
}: {
  runId: string;
  list: Route;
  needsKey: boolean;
}) {
  const { headline, chapters } = useShown().story.view;
  const { session_id, user_id, trial } = chapters[0] ?? {};
  const releases = new Set(chapters.flatMap((chapter) => chapter.release ?? []));
  const [isScoring, setScoring] = useState(false);
  return (
    <div class="labels">
      {user_id && (
        <Link to={{ user: user_id }} from={{}}>
          User {user_id}
        </Link>
      )}
      {session_id && (
        <Link to={{ open: session_id, within: headline.project }} from={list}>
          Session {session_id}
        </Link>
      )}
      {[...releases].map((release) => (
        <Link key={release} to={{ release }} from={{}}>
          Release {release}
        </Link>
      ))}
      {trial && <Experiment of={trial} />}
      <Scores />
      <button type="button" aria-expanded={isScoring} onClick={() => setScoring(!isScoring)}>
        Add a score
      </button>
      {isScoring && <NewScore {...{ runId, needsKey }} onDone={() => setScoring(false)} />}
    </div>
  );
}

function Experiment({ of: { experiment, case: name } }: { of: Trial }) {
  const words = `Experiment ${experiment}, case ${name}`;
  if (!useOffered()?.includes("experiments")) return <span class="hint">{words}</span>;
  return (
    <Link to={{ page: "experiments", experiment }} from={{}}>
      {words}
    </Link>
  );
}
