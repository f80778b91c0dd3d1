// Which values are messages. `is_message` in spanloom/_schema/values.py agrees.
import { type Fields, isFields, structured } from "./json";

export type Message = Fields & { parts: unknown[] };

const FIELDS = ["role", "parts", "name", "finish_reason"];
const ROLES = ["system", "developer", "user", "assistant", "tool"];
const PART = /^(text|reasoning|media|blob|uri|file|(server_)?tool_call(_response)?)$/;

/** The objects that were stored by their hash, which only an adapter's are. */
export const pooled = new WeakSet<object>();

export function isMessage(value: unknown): value is Message {
  if (!isFields(value) || !("role" in value) || !Array.isArray(value.parts)) return false;
  return (
    pooled.has(value) ||
    (ROLES.includes(value.role as string) &&
      Object.keys(value).every((key) => FIELDS.includes(key)) &&
      value.parts.every(
        (part) => isFields(part) && typeof part.type === "string" && PART.test(part.type),
      ))
  );
}

export function isConversation(value: unknown): value is Message[] {
  return Array.isArray(value) && value.length > 0 && value.every(isMessage);
}

/** What a part says, without the words of its shape, which stand everywhere. */
export function said(part: unknown): unknown[] {
  if (!isFields(part)) return [part];
  if (part.type === "text" || part.type === "reasoning") return [part.content];
  if (part.type === "tool_call") return [part.name, structured(part.arguments)];
  return [part.type === "tool_call_response" ? structured(part.response) : part];
}
