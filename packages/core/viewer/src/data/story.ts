// A story with the indexes that the views need.
import { Pool } from "./pool";
import { Search } from "./search";
import type { SpanRow, StoryView } from "./types";

export class Story {
  readonly id: string;
  readonly pool: Pool;
  readonly markers: RegExp;
  private readonly byId = new Map<string, SpanRow>();
  private readonly parents = new Map<SpanRow, SpanRow | undefined>();
  private readonly branches = new Set<SpanRow | undefined>();
  private lastSearch?: Search;

  constructor(readonly view: StoryView) {
    this.id = view.headline.run_ids[0] as string;
    this.pool = new Pool(view.pool);
    this.markers = new RegExp(`(${view.markers.masked})|(${view.markers.cut})`, "g");
    const path: SpanRow[] = [];
    for (const span of view.spans) {
      path[span.depth] = span;
      this.byId.set(span.id, span);
      this.parents.set(span, path[span.depth - 1]);
      this.branches.add(path[span.depth - 1]);
    }
  }

  span(id: string | undefined): SpanRow | undefined {
    return this.byId.get(id ?? "");
  }

  hasChildren(span: SpanRow): boolean {
    return this.branches.has(span);
  }

  /** From the parent up to the root. */
  ancestors(span: SpanRow): SpanRow[] {
    const found = [];
    for (let up = this.parents.get(span); up; up = this.parents.get(up)) found.push(up);
    return found;
  }

  search(text: string | undefined): Search | undefined {
    if (!text) return undefined;
    if (this.lastSearch?.text !== text) this.lastSearch = new Search(text, this);
    return this.lastSearch;
  }
}
