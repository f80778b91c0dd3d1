// The runs of one review, and the reader's place among them.
//
// Runs are only ever added, at the end, and pages follow a cursor. So a run that stops matching or
// one that arrives moves no other. Key presses are used here in their order, whatever has been drawn.
import { recall, remember } from "../../parts/memory";
import type { Route } from "../../route";
import { ask } from "../api";
import { queryOf } from "../filters/query";
import { type Given, save } from "./saves";

const PAGE = "200";
const AHEAD = 50;

export type Press = { score: Given } | "next" | "previous" | "choose";

/** The runs whose question and answer failed to load. They can be passed, but not scored. */
export const unreadable = new Set<string>();

interface Page {
  runs: { id: string }[];
  next: string | null;
}

/** What outlasts a reload, or a look at a run's page. */
interface Progress {
  name: string;
  /** Worked out once, so that no run ages out of "the last hour" meanwhile. */
  query?: Route;
  ids: string[];
  /** One past the last run is the end. */
  place: number;
  /** Where the next page begins, or null after the last. */
  cursor?: string | null;
  chosen: string[];
  /** By run, the last score that this review gave. */
  given: Record<string, Given>;
}

export class Queue {
  readonly progress: Progress;
  /** Presses for runs whose page has not come yet. */
  waiting: Press[] = [];
  /** How many presses found no run, since the last that did. */
  unused = 0;
  /** Runs that matched only after their page was read. They join when the reader asks. */
  late: string[] = [];
  failure?: string;
  private isLoading = false;

  constructor(
    name: string,
    private readonly filters: Route,
    private readonly onChange: () => void,
  ) {
    const last = recall<Progress>("review");
    const first = { name, ids: [], place: 0, chosen: [], given: {} };
    this.progress = last?.name === name ? last : first;
  }

  get current(): string | undefined {
    return this.progress.ids[this.progress.place];
  }

  get isWhole(): boolean {
    return this.progress.cursor === null;
  }

  press(press: Press): void {
    this.waiting.push(press);
    this.advance();
  }

  /** Uses the presses that can be used, and keeps the pages ahead of the reader. */
  advance(): void {
    while (this.waiting.length && (this.current || this.isWhole)) {
      this.use(this.waiting.shift() as Press);
    }
    const { ids, place } = this.progress;
    if (!this.isWhole && !this.isLoading && ids.length - place < AHEAD) this.loadPage();
    remember("review", this.progress);
    this.onChange();
  }

  private use(press: Press): void {
    const { progress, current } = this;
    if (press === "previous") {
      progress.place = Math.max(progress.place - 1, 0);
    } else if (!current && press === "next") {
      this.add(this.late.splice(0));
    } else if (!current || (typeof press === "object" && unreadable.has(current))) {
      this.unused++;
      return;
    } else if (press === "choose") {
      const others = progress.chosen.filter((id) => id !== current);
      progress.chosen = progress.chosen.includes(current) ? others : [...others, current];
    } else {
      if (press !== "next") {
        progress.given[current] = press.score;
        save({ run_id: current, ...press.score });
      }
      progress.place++;
    }
    this.unused = 0;
  }

  private unseen(ids: string[]): string[] {
    const known = new Set(this.progress.ids);
    return [...new Set(ids)].filter((id) => !known.has(id));
  }

  private add(ids: string[]): void {
    this.progress.ids = this.progress.ids.concat(this.unseen(ids));
  }

  private async read(before: string | undefined): Promise<[string[], string | null]> {
    this.progress.query ??= queryOf(this.filters);
    const { runs, next } = await ask<Page>("runs", { ...this.progress.query, before, limit: PAGE });
    return [runs.map((run) => run.id), next];
  }

  private async loadPage(): Promise<void> {
    this.isLoading = true;
    try {
      const [ids, next] = await this.read(this.progress.cursor ?? undefined);
      this.add(ids);
      this.progress.cursor = next;
      this.failure = undefined;
    } catch (error) {
      // Used much later, they would score runs that nobody has read.
      this.unused += this.waiting.splice(0).length;
      this.failure = (error as Error).message;
    }
    this.isLoading = false;
    if (this.failure) this.onChange();
    else this.advance();
  }

  /** Reads the list from its top again, for the runs that are not in the queue. */
  async findLate(): Promise<void> {
    let found: string[] = [];
    let cursor: string | null | undefined;
    while (cursor !== null) {
      const [ids, next] = await this.read(cursor);
      found = found.concat(ids);
      cursor = next;
    }
    this.late = this.unseen(found);
    this.onChange();
  }
}
