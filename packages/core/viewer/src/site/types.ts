// These mirror the structs in spanloom/_viewer/screens.
import type { Headline } from "../data/types";

/** Null for the token, and where the server asks for nothing. */
export type Key = { role: string; project: string } | null;

export interface Sums {
  runs: number;
  count: number;
  errors: number;
  calls: number;
  input_tokens: number | null;
  output_tokens: number | null;
  cost_usd: number | null;
  cost: string;
  partial: boolean;
}

export interface RunRow {
  id: string;
  headline: Headline;
  user_id: string | null;
  error: string;
  error_count: number;
  resumes: string | null;
  is_resumed: boolean;
  excerpt: { place: string; span_id: string | null; pieces: string[] } | null;
}

export interface RunList {
  rows: RunRow[];
  next: string | null;
}

export interface SessionRow {
  id: string;
  project: string;
  user_id: string | null;
  question: string;
  last_at: string;
  sums: Sums;
}

export interface SessionList {
  rows: SessionRow[];
  next: number | null;
}

export interface Totals {
  sums: Sums;
  run_ms: (number | null)[];
  run_times: string[];
  since: string | null;
  until: string | null;
}

export interface Line {
  key: string | null;
  total: Sums;
  points: Sums[];
}

interface ScoreSeries {
  label: string;
  filter: string;
  points: (number | null)[];
}

interface ScoreChart {
  name: string;
  summary: string;
  series: ScoreSeries[];
}

export interface Overview {
  now: Totals;
  before: Totals | null;
  starts: string[];
  step_seconds: number;
  points: Sums[];
  by: string;
  spend: Line[];
  others: Line | null;
  tools: Line[];
  errors: Line[];
  findings: Line[];
  scores: ScoreChart[];
  uninspected: number;
}

/** A value that a filter offers, and how many runs have it, if that is known. */
export type Offer = [string, number | null];
