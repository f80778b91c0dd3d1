import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { asText, entriesOf, fields } from "../data/json";
import { isConversation } from "../data/messages";
import type { SpanRow, Usage } from "../data/types";
import { count, offset } from "../format";
import { Cost, KindIcon, Status } from "../parts/badges";
import { Copy } from "../parts/controls";
import { Link } from "../parts/Link";
import { useRemembered } from "../parts/memory";
import { address } from "../route";
import { useShown } from "../story/context";
import { Conversation } from "./Conversation";
import { Fold, Within } from "./Fold";
import { Paged } from "./Paged";
import { Found, Text } from "./Text";
import { Traceback } from "./Traceback";
import { Value } from "./Value";

/** Where the inspector stands below the view, and takes its height. narrow.css agrees. */
const NARROW = "(width < 860px)";

export function Inspector() {
  const { selected, route } = useShown();
  const [choice, choose] = useRemembered<boolean | undefined>("inspector", undefined);
  const isOpen = choice ?? (!!(route.span || route.find) || !matchMedia(NARROW).matches);
  return (
    <div class="beside" data-open={isOpen}>
      <button type="button" class="quiet" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
        {isOpen ? "Fold the inspector" : `Inspect ${selected.name || selected.kind}`}
      </button>
      {isOpen && <Pane key={selected.id} span={selected} />}
    </div>
  );
}

function Pane({ span }: { span: SpanRow }) {
  const { story, search } = useShown();
  const ref = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const pane = ref.current as HTMLElement;
    const match = pane.querySelector(".fresh .found") ?? pane.querySelector(".found");
    if (!match) return;
    const [at, box] = [match.getBoundingClientRect(), pane.getBoundingClientRect()];
    if (at.top < box.top || at.bottom > box.bottom)
      pane.scrollTop += at.top - box.top - box.height / 3;
  }, [search?.text]);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it
    <section class="inspector" aria-label="Inspector" tabIndex={0} ref={ref}>
      <p class="crumbs">
        {story
          .ancestors(span)
          .slice(0, 5)
          .toReversed()
          .map((outer) => (
            <Link key={outer.id} to={{ span: outer.id }}>
              {outer.name || outer.kind}
            </Link>
          ))}
      </p>
      <header>
        <KindIcon of={span.kind} />
        <h2>
          <Found text={span.name || span.kind} />
        </h2>
        <Status of={span.status} />
        <Copy what="link" text={() => address({ span: span.id })} />
      </header>
      <Facts span={span} />
      <Within name={span.id}>
        <Values span={span} />
      </Within>
    </section>
  );
}

function Values({ span }: { span: SpanRow }) {
  const { story, search } = useShown();
  const [input, output, all] = [span.input, span.output, span.attrs].map((value) =>
    story.pool.unpack(value),
  );
  const asked = entriesOf(all).find(([key]) => key === "question" && span.status === "paused");
  const attrs = entriesOf(all).filter((entry) => entry !== asked);
  const { error, marks = [] } = span;
  const errorText = error && (error.traceback ?? `${error.type}: ${error.message}`);
  const events = marks.map(({ name, at_ms, attrs }) => ({
    name,
    at_ms,
    attrs: story.pool.unpack(attrs) ?? null,
  }));
  return (
    <>
      <Section title="Error" value={errorText}>
        <p class="failure">
          <Text text={[error?.type, error?.message].filter(Boolean).join(": ")} />
        </p>
        {error?.traceback && <Traceback text={error.traceback} />}
      </Section>
      <Section title="It asks" value={asked?.[1]} />
      <Section title="Input" value={input}>
        {isConversation(input) && (
          <Conversation messages={input} fresh={span.new_messages?.places} />
        )}
      </Section>
      <Section title="Output" value={output} />
      {events.length > 0 && (
        <Section title="Events" value={events.map((event) => fields(Object.entries(event)))}>
          <Paged items={events} isFound={({ name, attrs }) => search?.holds([name, attrs])}>
            {({ name, at_ms, attrs }, place) => (
              <Fold
                key={place}
                name={place}
                summary={
                  <>
                    <Found text={name} /> at {offset(at_ms)}
                  </>
                }
                hides={attrs}
              >
                {() => <Value of={attrs} />}
              </Fold>
            )}
          </Paged>
        </Section>
      )}
      {attrs.length > 0 && <Section title="Attributes" value={fields(attrs)} />}
    </>
  );
}

function Section(props: { title: string; value: unknown; children?: ComponentChildren }) {
  const { title, value, children } = props;
  const [isRaw, setRaw] = useRemembered(`raw ${title}`, false);
  if (value == null) return null;
  const what = title.toLowerCase();
  return (
    <section>
      <header>
        <h3>{title}</h3>
        <button
          type="button"
          class="quiet"
          aria-label={`Raw ${what}`}
          aria-pressed={isRaw}
          onClick={() => setRaw(!isRaw)}
        >
          Raw
        </button>
        <Copy what={what} text={() => asText(value)} />
      </header>
      {isRaw ? (
        <div class="json raw">
          <Text text={asText(value)} />
        </div>
      ) : (
        <Within name={title}>{children || <Value of={value} />}</Within>
      )}
    </section>
  );
}

function tokens(usage: Usage): string {
  const among = (...parts: [number, string][]) => {
    const said = parts.filter(([n]) => n).map(([n, meaning]) => `${count(n)} ${meaning}`);
    return said.length ? ` (${said.join(", ")})` : "";
  };
  const cached = among([usage.cache_read_tokens, "cached"], [usage.cache_write_tokens, "written"]);
  const reasoning = among([usage.reasoning_tokens, "reasoning"]);
  return `${count(usage.input_tokens)} in${cached}, ${count(usage.output_tokens)} out${reasoning}`;
}

function Facts({ span }: { span: SpanRow }) {
  const chapter = useShown().story.view.chapters.find((each) => each.root_id === span.id);
  const previous = span.new_messages?.previous_id;
  // Figures are not searched, so they show no match.
  const found = (text?: string | null) => text && <Found text={text} />;
  const facts: [string, ComponentChildren][] = [
    ["Kind", found([span.kind, ...(span.notes ?? [])].join(", "))],
    [
      "Time",
      `${[span.time, span.open && "not ended"].filter(Boolean).join(", ")}, from ${offset(span.start_ms)}`,
    ],
    ["Tokens", span.usage && tokens(span.usage)],
    ["Cost", span.cost && <Cost key="cost" of={span} />],
    ["Price", span.pricing],
    [
      "Follows",
      previous && (
        <Link key="previous" to={{ span: previous }}>
          the previous call
        </Link>
      ),
    ],
    ["Run", found(chapter?.run_id)],
    ["Release", found(chapter?.release)],
    ["User", found(chapter?.user_id)],
    ["Tags", found(chapter?.tags)],
    ["Metadata", found(chapter?.metadata)],
  ];
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
