// A status or a kind is always a word or a shape too, and never a colour alone.

const STATUS_SIGNS = new Map(
  Object.entries({ ok: "✓", error: "✕", lost: "✕", blocked: "⊘", paused: "II", running: "●" }),
);

const KIND_PATHS = new Map(
  Object.entries({
    user: "M8 8a2.5 2.5 0 1 0 0-5 2.5 2.5 0 0 0 0 5M3 13.5c1-4 9-4 10 0",
    agent: "M3 5.5h10v7.5H3zM8 5.5V2.5M6 8.5v1.5M10 8.5v1.5",
    model: "M8 2c.7 3.8 2.2 5.3 6 6-3.8.7-5.3 2.2-6 6-.7-3.8-2.2-5.3-6-6 3.8-.7 5.3-2.2 6-6",
    tool: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
    retriever: "M7 11a4 4 0 1 0 0-8 4 4 0 0 0 0 8M10 10l3.5 3.5",
    handoff: "M2.5 8h10.5M9 4l4 4-4 4",
    guardrail: "M8 2l5 2v4c0 3-2 5-5 6-3-1-5-3-5-6V4z",
    node: "M8 2.5l5 2.75v5.5l-5 2.75-5-2.75v-5.5z",
    custom: "M8 10a2 2 0 1 0 0-4 2 2 0 0 0 0 4",
  }),
);
const OTHER_KIND = "M3 4.5h10M3 8h10M3 11.5h6";

export function Status({ of }: { of: string }) {
  return (
    <span class="status" data-status={of}>
      <span aria-hidden="true">{STATUS_SIGNS.get(of) ?? "–"} </span>
      {of}
    </span>
  );
}

export function KindIcon({ of }: { of: string }) {
  return (
    <svg class="icon" data-kind={of} viewBox="0 0 16 16" role="img" aria-label={of}>
      <title>{of}</title>
      <path d={KIND_PATHS.get(of) ?? OTHER_KIND} />
    </svg>
  );
}

export function Cost({ of }: { of: { cost?: string; partial?: boolean } }) {
  return (
    <>
      {of.partial && <small>at least </small>}
      {of.cost}
    </>
  );
}
