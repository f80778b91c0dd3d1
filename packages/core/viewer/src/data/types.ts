// These mirror the structs in spanloom/_viewer. Every figure is worked out there, in Python.

/** A recorded value as JSON, in which `{"$": hash}` stands for a text of the pool. */
export type Packed = string;

/** In a file, a large value is gzipped and written in base 64. */
export type Large<T> = T | string;

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
  reasoning_tokens: number;
}

export interface Headline {
  run_ids: string[];
  name: string;
  project: string;
  session_id: string | null;
  status: string;
  started_at: string;
  question: string;
  time_ms: number | null;
  time: string;
  usage: Usage | null;
  cost_usd: number | null;
  cost: string;
  partial: boolean;
}

export interface Line {
  label: string;
  text: string;
  place?: string;
  span_id?: string;
  status?: string;
}

interface Chapter {
  session_id: string | null;
  run_id: string;
  root_id: string;
  user_id: string | null;
  tags: string | null;
  metadata: string | null;
}

export interface Span {
  id: string;
  depth: number;
  kind: string;
  name: string;
  status: string;
  start_ms: number;
  end_ms: number;
  time?: string;
  open?: boolean;
  notes?: string[];
  gist?: string;
  cost?: string;
  partial?: boolean;
  usage?: Usage;
  pricing?: string;
  input?: Packed;
  output?: Packed;
  attrs?: Packed;
  error?: { type: string; message: string; traceback: string | null };
  new_messages?: { previous_id: string; places: number[] };
  marks?: { name: string; at_ms: number; attrs: Packed | null }[];
}

export interface Lifeline {
  kind: string;
  name: string;
}

export interface Arrow {
  kind: string;
  source: number;
  target: number;
  span_id: string;
  at_ms: number;
  label: string;
  detail?: string;
  metrics?: string;
  node?: string;
  opens?: boolean;
  returns?: boolean;
}

export interface Lanes {
  lifelines: Lifeline[];
  arrows: Arrow[];
}

export interface Vertex {
  kind: string;
  name: string;
  inside: number | null;
  span_ids: string[];
  status: string | null;
  failures: number;
  cost_usd: number | null;
  cost: string;
  time_ms: number;
  time: string;
}

export interface Edge {
  source: number;
  target: number;
  count: number;
  inferred: boolean;
}

export interface Graph {
  of: string;
  vertices: Vertex[];
  edges: Edge[];
  left_out: number;
}

export interface CostLine {
  row: {
    key: string | null;
    calls: number;
    usage: Usage | null;
    cost_usd: number | null;
    cached_share: number | null;
    cost_share: number | null;
    p50_ms: number | null;
    p95_ms: number | null;
  };
  cost: string;
  p50: string;
  p95: string;
}

export interface PromptSize {
  cache_read: number;
  cache_write: number;
  uncached: number;
  output: number;
  span_id: string;
  owner: string | null;
}

export interface Finding {
  kind: string;
  message: string;
  advice: string;
  total: string;
  calls: { span_id: string; name: string; time: string; cost: string }[];
}

export interface DiffRow {
  depth: number;
  kind: string;
  name: string;
  change: "same" | "changed" | "added" | "removed";
  note: string;
  time: string;
  tokens: string;
  cost: string;
  edits: { field: string; pieces: { change: "same" | "added" | "removed"; text: string }[] }[];
}

export interface DiffView {
  old: Headline;
  new: Headline;
  summary: [string, string][];
  first: number | null;
  rows: DiffRow[];
}

export interface Score {
  name: string;
  value: string;
  comment: string | null;
  span_id: string | null;
  at: string;
  is_replaced: boolean;
}

export interface StoryView {
  headline: Headline;
  chapters: Chapter[];
  account: Line[];
  findings: Finding[];
  calls: number;
  error_count: number;
  length_ms: number;
  spans: Span[];
  lanes: Large<Lanes>;
  graphs: Graph[];
  costs: Record<string, CostLine[]>;
  prompt_sizes: PromptSize[];
  scores: Score[];
  notes: string[];
  prices: string;
  has_content: boolean;
  media: Record<string, string>;
  markers: { masked: string; cut: string };
  pool: Record<string, Packed>;
}

export interface Turn {
  headline: Headline;
  lines: Line[];
}

export interface Conversation {
  id: string;
  users: string[];
  headline: Headline;
  earlier: number;
  turns: Turn[];
}
