import type { ComponentChildren } from "preact";
import { count, localTime, percent } from "../format";
import { Cost } from "../parts/badges";
import { type Column, SortedTable } from "../parts/SortedTable";
import type { Sum } from "./api";

interface Props {
  by: string;
  counts: string;
  sums: Sum[];
  name(sum: Sum): ComponentChildren;
}

export function SumTable({ by, counts, sums, name }: Props) {
  const columns: Column<Sum>[] = [
    { title: by, isText: true, value: (sum) => sum.key, cell: name },
    { title: counts, value: (sum) => sum.count, cell: (sum) => count(sum.count) },
    { title: "Cost", value: (sum) => sum.cost_usd, cell: (sum) => <Cost of={sum} /> },
    { title: "Mean time", value: (sum) => sum.mean_ms, cell: (sum) => sum.mean },
    { title: "Errors", value: (sum) => sum.error_rate, cell: (sum) => percent(sum.error_rate) },
    { title: "Last", value: (sum) => Date.parse(sum.last_at), cell: (s) => localTime(s.last_at) },
  ];
  return <SortedTable label={`By ${by}`} columns={columns} rows={sums} />;
}
