// Reads the format that spanloom/_stores/pooling.py writes.
import { isFields } from "./json";
import type { Packed } from "./types";

export class Pool {
  private readonly done = new Map<string, unknown>();

  constructor(private readonly texts: Record<string, Packed>) {}

  unpack(value: Packed): unknown {
    if (Array.isArray(value)) return value.map((item) => this.unpack(item));
    if (!isFields(value)) return value;
    const inner = value.$ ?? value;
    if (typeof inner === "string") return this.text(inner);
    return Object.fromEntries(Object.entries(inner).map(([key, item]) => [key, this.unpack(item)]));
  }

  private text(wanted: string): unknown {
    // A long conversation is a long chain, which recursion could not follow.
    const extensions: [string, Packed][] = [];
    let hash = wanted;
    while (!this.done.has(hash)) {
      const body = this.texts[hash];
      if (isFields(body) && typeof body.$ === "string") {
        extensions.unshift([hash, body["+"]]);
        hash = body.$;
      } else {
        this.done.set(hash, this.unpack(body));
      }
    }
    let value = this.done.get(hash);
    for (const [extended, items] of extensions) {
      value = (value as unknown[]).concat(this.unpack(items));
      this.done.set(extended, value);
    }
    return value;
  }
}
