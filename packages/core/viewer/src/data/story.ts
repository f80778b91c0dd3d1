// A story with the indexes that the views need.
import { isFields } from "./json";
import { Pool } from "./pool";
import type { Span, StoryView } from "./types";

export class Story {
  readonly pool: Pool;
  readonly markers: RegExp;
  private readonly byId = new Map<string, Span>();
  private readonly parents = new Map<Span, Span | undefined>();
  private readonly branches = new Set<Span | undefined>();

  constructor(readonly view: StoryView) {
    this.pool = new Pool(view.pool);
    this.markers = new RegExp(`(${view.markers.masked})|(${view.markers.cut})`, "g");
    const path: Span[] = [];
    for (const span of view.spans) {
      path[span.depth] = span;
      this.byId.set(span.id, span);
      this.parents.set(span, path[span.depth - 1]);
      this.branches.add(path[span.depth - 1]);
    }
  }

  span(id: string | undefined): Span | undefined {
    return this.byId.get(id ?? "");
  }

  hasChildren(span: Span): boolean {
    return this.branches.has(span);
  }

  /** From the parent up to the root. */
  ancestors(span: Span): Span[] {
    const found = [];
    for (let up = this.parents.get(span); up; up = this.parents.get(up)) found.push(up);
    return found;
  }

  /** The ids of the spans that hold `text` anywhere, in any case. */
  search(text: string): Set<string> {
    const wanted = text.toLowerCase();
    const judged = new Map<object, boolean>();
    const holds = (value: unknown): boolean => {
      if (!Array.isArray(value) && !isFields(value)) {
        const shown = typeof value === "string" ? value : JSON.stringify(value ?? "");
        return shown.toLowerCase().includes(wanted);
      }
      const found = judged.get(value) ?? contents(value).some(holds);
      judged.set(value, found);
      return found;
    };
    const matching = this.view.spans.filter(
      (span) =>
        holds([span.name, span.kind, span.status, span.notes, span.error]) ||
        holds(this.pool.unpack([span.input, span.output, span.attrs])) ||
        span.marks?.some((mark) => holds([mark.name, this.pool.unpack(mark.attrs)])),
    );
    return new Set(matching.map((span) => span.id));
  }
}

/** The words of the message shape, and of an error's, stand everywhere and find nothing useful. */
function contents(value: object): unknown[] {
  if (Array.isArray(value)) return value;
  return "parts" in value || "type" in value ? Object.values(value) : Object.entries(value).flat();
}
