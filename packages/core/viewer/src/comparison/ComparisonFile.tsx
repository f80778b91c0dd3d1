// The page that `spanloom compare -o` writes.
import { block } from "../data/source";
import type { ComparisonView, DiffView } from "../data/types";
import { DiffPage } from "../diff/DiffPage";
import { Link } from "../parts/Link";
import { TopBar } from "../parts/TopBar";
import { useRoute } from "../route";
import { usePlace } from "../site/screen";
import { Comparison } from "./Comparison";

export const embeddedComparison = block("comparison") as ComparisonView | undefined;

export function ComparisonFile({ view }: { view: ComparisonView }) {
  const { run } = useRoute();
  const diff = block(`diff-${view.cases.findIndex((row) => row.new.run_id === run)}`);
  if (!diff) return <Cases view={view} />;
  const back = (
    <Link to={{}} from={{}} class="back">
      Comparison
    </Link>
  );
  return <DiffPage key={run} diff={diff as DiffView} back={back} />;
}

function Cases({ view }: { view: ComparisonView }) {
  const place = usePlace("comparison", { value: view });
  return (
    <>
      <TopBar title={`${view.old} → ${view.new}`}>
        <h1>Comparison</h1>
      </TopBar>
      <main class="listing">
        <div class="sheet" {...place}>
          <Comparison view={view} />
        </div>
      </main>
    </>
  );
}
