import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { SpanRow } from "../data/types";
import { offset, ticks } from "../format";
import { Found } from "../inspector/Text";
import { Cost, KindIcon, Status } from "../parts/badges";
import { moved, useKeys } from "../parts/keys";
import { useRemembered } from "../parts/memory";
import { useRows } from "../parts/viewport";
import { go } from "../route";
import { useShown } from "../story/context";

const ROW = 30;
const DEEPEST_INDENT = 14;

function unfolded(spans: SpanRow[], folded: Set<string>): SpanRow[] {
  let hiddenBelow = Infinity;
  return spans.filter((span) => {
    if (span.depth > hiddenBelow) return false;
    hiddenBelow = folded.has(span.id) ? span.depth : Infinity;
    return true;
  });
}

const NO_FOLDS: string[] = [];

/** A search begins with nothing folded, and leaves the reader's own folds as they were. */
function useFolds(): [Set<string>, (ids: string[]) => void] {
  const { story, search } = useShown();
  const [kept, keep] = useRemembered(`tree ${story.id}`, NO_FOLDS);
  const [during, setDuring] = useState({ text: "", ids: NO_FOLDS });
  const ids = !search ? kept : during.text === search.text ? during.ids : NO_FOLDS;
  const folded = useMemo(() => new Set(ids), [ids]);
  return [folded, search ? (next) => setDuring({ text: search.text, ids: next }) : keep];
}

export function TreeView() {
  const { story, selected, search } = useShown();
  const [folded, setFolded] = useFolds();
  const rows = useMemo(() => unfolded(story.view.spans, folded), [story, folded]);
  const active = rows.indexOf(selected);
  const { ref, places } = useRows(rows.length, ROW, ROW, active);
  const length = story.view.length_ms || 1;

  function setOpen(spans: SpanRow[], isOpen: boolean) {
    const next = new Set(folded);
    for (const span of spans) next[isOpen ? "delete" : "add"](span.id);
    setFolded([...next]);
  }
  useLayoutEffect(() => {
    if (active < 0) setOpen(story.ancestors(selected), true);
  }, [selected.id, search?.text]);

  useKeys((key) => {
    const isBranch = story.hasChildren(selected);
    const isOpen = isBranch && !folded.has(selected.id);
    let next = rows[moved(key, active, rows.length) ?? -1];
    if (key === "ArrowLeft") {
      if (isOpen) setOpen([selected], false);
      else next = story.ancestors(selected)[0];
    } else if (key === "ArrowRight") {
      if (isOpen) next = rows[active + 1];
      else setOpen([selected], true);
    } else if (!next) {
      return false;
    }
    if (next) go({ span: next.id });
    return true;
  });

  return (
    <div
      class="scroller tree"
      ref={ref}
      role="tree"
      tabIndex={0}
      aria-label="Spans"
      aria-activedescendant={active < 0 ? undefined : `row-${active}`}
    >
      <div class="row heading" aria-hidden="true">
        <span>Span</span>
        <span class="number">Time</span>
        <span class="number">Cost</span>
        <span class="track">
          {ticks(length * 0.88, 4).map((ms) => (
            <span key={ms} class="tick" style={{ left: `${(ms / length) * 100}%` }}>
              {offset(ms)}
            </span>
          ))}
        </span>
      </div>
      <div class="rows" style={{ height: `${rows.length * ROW}px` }}>
        {places.map((place) => {
          const span = rows[place] as SpanRow;
          const isOpen = story.hasChildren(span) ? !folded.has(span.id) : undefined;
          const toggle = () => setOpen([span], !isOpen);
          return <Row key={span.id} span={span} place={place} isOpen={isOpen} toggle={toggle} />;
        })}
      </div>
    </div>
  );
}

interface RowProps {
  span: SpanRow;
  place: number;
  isOpen?: boolean;
  toggle(): void;
}

function Row({ span, place, isOpen, toggle }: RowProps) {
  const { story, selected, search } = useShown();
  const share = (ms: number) => `${(ms / (story.view.length_ms || 1)) * 100}%`;
  function onClick(event: MouseEvent) {
    if ((event.target as Element).matches(".twist") && isOpen !== undefined) toggle();
    go({ span: span.id });
  }
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: the tree takes the keys for all its rows
    <div
      id={`row-${place}`}
      class="row"
      role="treeitem"
      tabIndex={-1}
      aria-level={span.depth + 1}
      aria-expanded={isOpen}
      aria-selected={span === selected}
      data-match={search?.markOf(span.id)}
      style={{ top: `${place * ROW}px` }}
      onClick={onClick}
      onFocus={(event) =>
        event.currentTarget.closest<HTMLElement>(".tree")?.focus({ preventScroll: true })
      }
    >
      <span class="label">
        <span class="guides" style={{ width: `${Math.min(span.depth, DEEPEST_INDENT) * 16}px` }} />
        <span class="twist" />
        <KindIcon of={span.kind} />
        <bdi class="name">
          <Found text={span.name} />
        </bdi>
        {span.status !== "ok" && <Status of={span.status} />}
        <span class="gist">
          <Found text={span.notes?.join(", ")} />
          {span.notes && span.gist && " · "}
          <Found text={span.gist} />
        </span>
      </span>
      <span class="number">{span.time}</span>
      <span class={span.is_paid_for ? "number own" : "number"}>
        <Cost of={span} />
      </span>
      <span class="track">
        <span
          class={span.open ? "bar open" : "bar"}
          data-kind={span.kind}
          data-status={span.status === "ok" ? undefined : span.status}
          style={{ left: share(span.start_ms), width: share(span.end_ms - span.start_ms) }}
        />
        {span.marks?.slice(0, 100).map((mark) => (
          <span key={mark} class="mark" title={mark.name} style={{ left: share(mark.at_ms) }} />
        ))}
      </span>
    </div>
  );
}
