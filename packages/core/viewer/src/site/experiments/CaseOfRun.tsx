// Leads from a run to the experiments that have a case made from it.
import type { ExperimentList } from "../../data/types";
import { counted } from "../../format";
import { Link } from "../../parts/Link";
import { useScreen } from "../screen";
import { comparing, EVERY_MS } from "./ExperimentList";

export function CaseOfRun({ runId }: { runId: string }) {
  const loaded = useScreen<ExperimentList>("experiments", {}, { from_run: runId }, EVERY_MS * 5);
  const { rows = [], next } = (!loaded.isStale && loaded.value) || {};
  const [latest] = rows;
  if (!latest) return null;
  const first = rows.findLast((row) => row !== latest && row.project === latest.project);
  const list = { page: "experiments", from_run: runId };
  return (
    <nav class="toolbar case-of-run" aria-label="Experiments on this run">
      <Link to={list} from={{}}>
        This run is a case in {next ? "many experiments" : counted(rows.length, "experiment")}
      </Link>
      <span>
        In the latest, <b>{latest.name}</b>: {latest.case_scores || "no score"}
      </span>
      {first && (
        <Link to={comparing(first, latest)} from={list}>
          Compare with {first.name}
        </Link>
      )}
    </nav>
  );
}
