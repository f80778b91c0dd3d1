import type { Headline } from "../data/types";
import { localTime } from "../format";
import { Cost, Status } from "./badges";
import { Link } from "./Link";
import { type Column, SortedTable } from "./SortedTable";

const COLUMNS: Column<Headline>[] = [
  {
    title: "Run",
    isText: true,
    value: (run) => run.name,
    cell: (run) => <Link to={{ run: run.run_ids[0] }}>{run.name || "(no name)"}</Link>,
  },
  {
    title: "Status",
    isText: true,
    value: (run) => run.status,
    cell: (run) => <Status of={run.status} />,
  },
  { title: "Question", isText: true, value: (run) => run.question, cell: (run) => run.question },
  { title: "Project", isText: true, value: (run) => run.project, cell: (run) => run.project },
  {
    title: "Started",
    value: (run) => Date.parse(run.started_at),
    cell: (run) => localTime(run.started_at),
  },
  { title: "Time", value: (run) => run.time_ms, cell: (run) => run.time },
  { title: "Cost", value: (run) => run.cost_usd, cell: (run) => <Cost of={run} /> },
];

export function RunTable({ headlines }: { headlines: Headline[] }) {
  return <SortedTable label="Runs" columns={COLUMNS} rows={headlines} />;
}
