// Where a text stands in a story. A message counts where it is said, not each time it is resent.
import { asJson, asText, type Entry, entriesOf, isFields, structured } from "./json";
import { isMessage, type Message, said } from "./messages";
import type { Story } from "./story";
import type { SpanRow } from "./types";

/** The matches in a value: whether one is outside any message, and the messages that have one. */
interface Hits {
  isDirect: boolean;
  messages: string[];
}

const NONE: Hits = { isDirect: false, messages: [] };
const DIRECT: Hits = { isDirect: true, messages: [] };

export class Search {
  readonly pattern: RegExp;
  /** The ids of the spans that count, in the order of the tree. */
  readonly found: string[];
  private readonly marks = new Map<string, "true" | "repeat">();
  private readonly judged = new Map<unknown, Hits>();
  private readonly timesSaid = new Map<string, number>();

  constructor(
    readonly text: string,
    story: Story,
  ) {
    this.pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const { spans, chapters, account } = story.view;
    const read = (packed?: string | null) => this.hitsIn(story.pool.unpack(packed));
    const moments: { at: number; span: SpanRow; hits: Hits; origin?: SpanRow }[] = [];
    for (const span of spans) {
      const { name, kind, status, notes = [], gist, error, marks = [] } = span;
      // Whatever a row or the inspector would highlight must count.
      const labels = [name, status, [kind, ...notes].join(", "), gist];
      if (error) labels.push(`${error.type}: ${error.message}`, error.traceback ?? "");
      if (labels.some((label) => label && this.holds(label))) this.marks.set(span.id, "true");
      const given = [read(span.input), read(span.attrs)];
      for (const mark of marks) given.push(this.hitsIn(mark.name), read(mark.attrs));
      for (const hits of given) if (hits !== NONE) moments.push({ at: span.start_ms, span, hits });
    }
    // Of spans that end in the same instant, the inner one has spoken first.
    for (const span of spans.toReversed()) {
      const hits = read(span.output);
      const origin = span.kind === "model" || span.kind === "tool" ? span : undefined;
      if (hits !== NONE) moments.push({ at: span.end_ms, span, hits, origin });
    }
    for (const { span, hits, origin } of moments.sort((a, b) => a.at - b.at)) {
      const isNew = origin ? this.say(hits, story.pool.unpack(origin.output)) : this.pass(hits);
      if (isNew || !this.marks.has(span.id)) this.marks.set(span.id, isNew ? "true" : "repeat");
    }
    for (const { root_id, run_id, release, user_id, tags, metadata } of chapters) {
      const labels = [run_id, release, user_id, tags, metadata];
      if (labels.some((label) => label && this.holds(label))) this.marks.set(root_id, "true");
    }
    // The summary may spell a value in a way of its own.
    for (const { text, span_id } of this.marks.size ? [] : account) {
      if (this.holds(text)) this.marks.set(span_id ?? (spans[0] as SpanRow).id, "true");
    }
    this.found = spans.map((span) => span.id).filter((id) => this.marks.get(id) === "true");
  }

  /** How many more spans only repeat a message that is counted. */
  get repeats(): number {
    return this.marks.size - this.found.length;
  }

  markOf(spanId: string): "true" | "repeat" | undefined {
    return this.marks.get(spanId);
  }

  /** Whether a key or a value in it has the text, in any case. */
  holds(value: unknown): boolean {
    return this.hits(value) !== NONE;
  }

  /** Whether the text runs from a key into its value, as in `number: 42` or `"number": 42`. */
  straddles([key, item]: Entry): boolean {
    if (!this.text.includes(":") || Array.isArray(item) || isFields(item)) return false;
    const json = asJson(item);
    const spellings = [`${key}: ${asText(item)}`, `${key}: ${json}`, `${asJson(key)}: ${json}`];
    return !this.holds(key) && !this.holds(item) && spellings.some((each) => this.holds(each));
  }

  /** A model or a tool says its output anew, even if it has said the same before. */
  private say({ messages }: Hits, output: unknown): boolean {
    for (const words of messages.length ? messages : [asText(structured(output))]) {
      this.timesSaid.set(words, (this.timesSaid.get(words) ?? 0) + 1);
    }
    return true;
  }

  /** Any other value is news if it holds a message more often than that has been said. */
  private pass({ isDirect, messages }: Hits): boolean {
    const times = new Map<string, number>();
    let isNew = isDirect;
    for (const words of messages) {
      const time = (times.get(words) ?? 0) + 1;
      times.set(words, time);
      if (time > (this.timesSaid.get(words) ?? 0)) {
        this.timesSaid.set(words, time);
        isNew = true;
      }
    }
    return isNew;
  }

  private hitsIn(value: unknown): Hits {
    const hits = this.hits(value);
    return hits === NONE && typeof value === "string" ? this.hits(structured(value)) : hits;
  }

  private hits(value: unknown): Hits {
    if (!Array.isArray(value) && !isFields(value)) {
      return this.pattern.test(asText(value)) ? DIRECT : NONE;
    }
    let hits = this.judged.get(value);
    if (!hits) {
      hits = isMessage(value) ? this.inMessage(value) : this.inItems(value);
      this.judged.set(value, hits);
    }
    return hits;
  }

  private inMessage({ parts }: Message): Hits {
    const words = parts.flatMap(said);
    const asWritten = parts.flatMap((part) => (isFields(part) ? [part.id, part.response] : []));
    const isFound = [...words, ...asWritten].some((each) => this.holds(each));
    return isFound ? { isDirect: false, messages: [words.map(asText).join("\n")] } : NONE;
  }

  private inItems(value: object): Hits {
    const items = Array.isArray(value) ? value : entriesOf(value).flat();
    const all = items.map((item) => this.hits(item)).filter((hits) => hits !== NONE);
    if (isFields(value) && entriesOf(value).some((entry) => this.straddles(entry)))
      all.push(DIRECT);
    if (!all.length) return NONE;
    return {
      isDirect: all.some((hits) => hits.isDirect),
      messages: all.flatMap((hits) => hits.messages),
    };
  }
}
