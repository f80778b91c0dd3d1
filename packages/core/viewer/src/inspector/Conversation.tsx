import { asText, type Fields, isFields } from "../data/json";
import { count, counted } from "../format";
import { Copy } from "../parts/controls";
import { Fold } from "./Fold";
import { Text } from "./Text";
import { Value } from "./Value";

const RECENT = 20;

export interface Message {
  role: unknown;
  parts: unknown[];
}

export function isConversation(value: unknown): value is Message[] {
  const isMessage = (each: unknown) =>
    isFields(each) && "role" in each && Array.isArray(each.parts);
  return Array.isArray(value) && value.length > 0 && value.every(isMessage);
}

interface Props {
  messages: Message[];
  /** The places of the messages that the previous call did not send. */
  fresh?: number[];
}

export function Conversation({ messages, fresh }: Props) {
  const isFresh = new Set(fresh);
  // Each stretch of older messages folds away, in its place.
  const stretches: { isOld: boolean; messages: Message[] }[] = [];
  messages.forEach((message, place) => {
    const isOld = fresh ? !isFresh.has(place) : place < messages.length - RECENT;
    if (stretches.at(-1)?.isOld !== isOld) stretches.push({ isOld, messages: [] });
    stretches.at(-1)?.messages.push(message);
  });
  return (
    <div class="conversation">
      {stretches.map(({ isOld, messages: some }, place) => {
        const bubbles = () => some.map((message, n) => <Bubble key={n} message={message} />);
        if (isOld) {
          const summary = `${counted(some.length, "message")} ${fresh ? "sent before" : "earlier"}`;
          return (
            <Fold key={place} summary={summary}>
              {bubbles}
            </Fold>
          );
        }
        return (
          <div key={place} class={fresh ? "fresh" : ""}>
            {fresh && <p class="caption">New since the previous call</p>}
            {bubbles()}
          </div>
        );
      })}
    </div>
  );
}

function Bubble({ message }: { message: Message }) {
  const role = asText(message.role);
  const plain = (part: unknown) =>
    asText(isFields(part) ? (part.content ?? part.response ?? part) : part);
  return (
    <div class="message" data-role={role}>
      <header>
        <span>{role}</span>
        <Copy what="message" text={() => message.parts.map(plain).join("\n")} />
      </header>
      {message.parts.map((part, place) => (
        <div key={place}>{isFields(part) ? <Part of={part} /> : <Value of={part} />}</div>
      ))}
    </div>
  );
}

function Part({ of: part }: { of: Fields }) {
  switch (part.type) {
    case "text":
      return <Text text={asText(part.content)} />;
    case "reasoning":
      return <Fold summary="Reasoning">{() => <Text text={asText(part.content)} />}</Fold>;
    case "tool_call":
      return (
        <>
          <p class="call">→ {asText(part.name)}</p>
          <Value of={part.arguments} />
        </>
      );
    case "tool_call_response":
      return (
        <>
          {part.error === true && <p class="failure">The tool failed</p>}
          <Value of={part.response} />
        </>
      );
    case "media": {
      const size = typeof part.bytes === "number" && `${count(part.bytes)} bytes, not stored`;
      const facts = [part.mime_type ?? part.modality, size, part.uri].filter(Boolean);
      return <mark class="cut">{facts.map(asText).join(", ")}</mark>;
    }
    default:
      return <Value of={part} />;
  }
}
