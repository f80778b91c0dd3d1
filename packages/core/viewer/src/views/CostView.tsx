import type { CostLine } from "../data/types";
import { count, percent } from "../format";
import { Choice } from "../parts/controls";
import { type Column, SortedTable } from "../parts/SortedTable";
import { go } from "../route";
import { useShown } from "../story/context";
import { ContextChart } from "./ContextChart";

function tokens(title: string, field: "input_tokens" | "output_tokens"): Column<CostLine> {
  return {
    title,
    value: ({ row }) => row.usage?.[field] ?? null,
    cell: ({ row }) => (row.usage ? count(row.usage[field]) : "?"),
  };
}

const METRICS: Column<CostLine>[] = [
  { title: "Cost", value: ({ row }) => row.cost_usd, cell: ({ cost }) => <b>{cost}</b> },
  {
    title: "Share",
    value: ({ row }) => row.cost_share,
    cell: ({ row }) => (
      <span class="share">
        <span>
          <span style={{ width: `${(row.cost_share ?? 0) * 100}%` }} />
        </span>
        {percent(row.cost_share)}
      </span>
    ),
  },
  { title: "Calls", value: ({ row }) => row.calls, cell: ({ row }) => count(row.calls) },
  tokens("Tokens in", "input_tokens"),
  tokens("Out", "output_tokens"),
  {
    title: "Cached",
    value: ({ row }) => row.cached_share,
    cell: (l) => percent(l.row.cached_share),
  },
  { title: "p50", value: ({ row }) => row.p50_ms, cell: ({ p50 }) => p50 },
  { title: "p95", value: ({ row }) => row.p95_ms, cell: ({ p95 }) => p95 },
];

function CostTable({ by, lines }: { by: string; lines: CostLine[] }) {
  const key: Column<CostLine> = {
    title: by,
    isText: true,
    value: ({ row }) => row.key as string | null,
    cell: ({ row }) => row.key ?? <span class="hint">(no {by})</span>,
  };
  return <SortedTable label={`Cost by ${by}`} columns={[key, ...METRICS]} rows={lines} />;
}

export function CostView() {
  const { story, route } = useShown();
  const { costs, calls, graphs } = story.view;
  if (!calls && !story.view.headline.cost_usd)
    return <p class="empty">This run made no model call.</p>;
  const options = Object.keys(costs);
  const telling = graphs[0]?.of === "nodes" ? "node" : "agent";
  const usual = costs[telling]?.some(({ row }) => row.key !== null) ? telling : "model";
  const by = options.find((each) => each === route.by) ?? usual;
  return (
    <>
      <div class="toolbar">
        <Choice label="By" options={options} chosen={by} onChoose={(to) => go({ by: to })} />
      </div>
      <div class="scroller sheet">
        <CostTable by={by} lines={costs[by] ?? []} />
        <ContextChart />
      </div>
    </>
  );
}
