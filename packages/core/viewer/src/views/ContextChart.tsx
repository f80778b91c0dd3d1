// How the prompt grew from call to call.
import type { PromptSize } from "../data/types";
import { count, largest, ticks } from "../format";
import { follow } from "../parts/Link";
import { address } from "../route";
import { useShown } from "../story/context";

const MOST_BARS = 150;
const MOST_LABELS = 12;
const PARTS = [
  ["cache_read", "read from the cache"],
  ["cache_write", "written to the cache"],
  ["uncached", "not cached"],
] as const;

const inputOf = (size: PromptSize) => size.cache_read + size.cache_write + size.uncached;

export function ContextChart() {
  const { story, selected } = useShown();
  const sizes = story.view.prompt_sizes;
  if (!sizes.length) return null;
  const group = Math.ceil(sizes.length / MOST_BARS);
  const bars = Array.from({ length: Math.ceil(sizes.length / group) }, (_, place) =>
    sizes
      .slice(place * group, (place + 1) * group)
      .reduce((a, b) => (inputOf(b) > inputOf(a) ? b : a)),
  );
  const top = largest(bars.map(inputOf)) || 1;
  const stop = bars.find((size) => size.span_id === selected.id) ?? bars[0];
  const height = (tokens: number) => `${(tokens / top) * 100}%`;
  return (
    <section class="context">
      <header>
        <h2>Prompt tokens, call by call</h2>
        {group > 1 && <span class="hint">the largest of every {group} calls</span>}
        {PARTS.map(([part, meaning]) => (
          <span key={part} class={`legend ${part}`}>
            {meaning}
          </span>
        ))}
      </header>
      <div class="chart">
        {ticks(top, 4).map((tokens) => (
          <span key={tokens} class="level" style={{ bottom: height(tokens) }}>
            {count(tokens)}
          </span>
        ))}
        {bars.map((size) => {
          const to = { span: size.span_id };
          const parts = PARTS.map(([part, meaning]) => `${count(size[part])} ${meaning}`);
          const words = `Call ${sizes.indexOf(size) + 1} ${size.owner ?? ""}: ${parts.join(", ")}`;
          return (
            <a
              key={size.span_id}
              class="column"
              href={address(to)}
              // The tree has every call, and so the keyboard stops at only one of them here.
              tabIndex={size === stop ? 0 : -1}
              title={words}
              aria-label={words}
              aria-current={size.span_id === selected.id}
              onClick={(event) => follow(event, to)}
            >
              {PARTS.map(([part]) => (
                <span key={part} class={part} style={{ height: height(size[part]) }} />
              ))}
              {bars.length <= MOST_LABELS && <small>{size.owner}</small>}
            </a>
          );
        })}
      </div>
    </section>
  );
}
