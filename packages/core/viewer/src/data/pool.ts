// Reads the format that spanloom/_stores/texts.py writes.
import { entriesOf, fields, isFields, parseExactly } from "./json";
import { pooled } from "./messages";
import type { Packed } from "./types";

export class Pool {
  private readonly done = new Map<string, unknown>();
  private readonly values = new Map<Packed, unknown>();

  constructor(private readonly texts: Record<string, Packed>) {}

  unpack(packed: Packed | null | undefined): unknown {
    if (packed == null) return undefined;
    if (!this.values.has(packed)) this.values.set(packed, this.resolve(parseExactly(packed)));
    return this.values.get(packed);
  }

  private resolve(value: unknown): unknown {
    if (Array.isArray(value)) return value.map((item) => this.resolve(item));
    if (!isFields(value)) return value;
    const inner = value.$ ?? value;
    if (typeof inner === "string") return this.text(inner);
    return fields(entriesOf(inner).map(([key, item]) => [key, this.resolve(item)]));
  }

  private text(wanted: string): unknown {
    // A long conversation is a long chain, which recursion could not follow.
    const extensions: [string, unknown][] = [];
    let hash = wanted;
    while (!this.done.has(hash)) {
      const body = parseExactly(this.texts[hash] as Packed);
      if (isFields(body) && typeof body.$ === "string") {
        extensions.unshift([hash, body["+"]]);
        hash = body.$;
      } else {
        const value = this.resolve(body);
        if (isFields(value)) pooled.add(value);
        this.done.set(hash, value);
      }
    }
    let value = this.done.get(hash);
    for (const [extended, items] of extensions) {
      value = (value as unknown[]).concat(this.resolve(items));
      this.done.set(extended, value);
    }
    return value;
  }
}
