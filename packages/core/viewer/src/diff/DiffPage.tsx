import type { ComponentChildren } from "preact";
import type { DiffView } from "../data/types";
import { shortId } from "../format";
import { Link } from "../parts/Link";
import { TopBar } from "../parts/TopBar";
import { Side, Words } from "./Side";
import { Steps } from "./Steps";

interface Props {
  diff: DiffView;
  back?: ComponentChildren;
  /** Whether the runs have pages of their own, to link to. */
  hasRuns?: boolean;
}

export function DiffPage({ diff, back, hasRuns }: Props) {
  const [old, now] = diff.outcomes;
  const shared = old.question === now.question && old.question;
  const both = { showsQuestion: !shared, isLinked: hasRuns };
  const swapped = {
    run: diff.old.run_ids.at(-1),
    against: diff.new.run_ids.at(-1),
    pick: undefined,
  };
  return (
    <>
      <TopBar title={`Diff of ${shortId(diff.old)} and ${shortId(diff.new)}`}>
        {back}
        <h1>Diff</h1>
        {hasRuns && <Link to={swapped}>Swap old and new</Link>}
      </TopBar>
      <main class="diff scroller">
        {shared && (
          <dl class="spoken">
            <Words label="Question" text={shared} />
          </dl>
        )}
        <div class="sides">
          <Side label="Old" run={diff.old} outcome={old} {...both} />
          <Side label="New" run={diff.new} outcome={now} {...both} />
        </div>
        <dl class="summary">
          {diff.summary.map(([label, text], place) => (
            <div key={place}>
              <dt>{label}</dt>
              <dd>{text}</dd>
            </div>
          ))}
        </dl>
        <div class="sheet">
          <Steps {...{ diff, hasRuns }} />
        </div>
      </main>
    </>
  );
}
