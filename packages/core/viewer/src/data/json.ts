// JSON without losing the digits of a 64-bit id.

declare global {
  interface JSON {
    rawJSON?(text: string): object;
    isRawJSON?(value: unknown): boolean;
  }
}

export type Fields = Record<string, unknown>;

export function isFields(value: unknown): value is Fields {
  return !!value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return (isRounded && context?.source && JSON.rawJSON?.(context.source)) || value;
}

export function parse(text: string): unknown {
  // A reviver is slow, so it is used only where a long integer stands.
  return JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}
