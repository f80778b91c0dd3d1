import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { inflated } from "../data/source";
import type { Arrow, Lanes, Lifeline } from "../data/types";
import { offset } from "../format";
import { Found } from "../inspector/Text";
import { KindIcon } from "../parts/badges";
import { moved, useKeys } from "../parts/keys";
import { Pending, useLoaded } from "../parts/loading";
import { useRows } from "../parts/viewport";
import { go } from "../route";
import { useShown } from "../story/context";
import { Scrubber } from "./Scrubber";

const ROW = 46;
const HEAD = 44;
const GUTTER = 62;
const NARROWEST = 124;
const LABEL_ROOM = 340;

interface Activity {
  lifeline: number;
  kind: string;
  from: number;
  to: number;
}

/** The stretches, in rows, for which a lifeline is busy. One that never returns runs to the end. */
function activities(arrows: Arrow[]): Activity[] {
  const bySpan = new Map<string, Activity>();
  arrows.forEach(({ opens, returns, span_id, target, kind }, place) => {
    const begun = bySpan.get(span_id);
    if (opens) bySpan.set(span_id, { lifeline: target, kind, from: place, to: arrows.length - 1 });
    else if (returns && begun) begun.to = place;
  });
  return [...bySpan.values()];
}

export function LanesView() {
  const { lanes } = useShown().story.view;
  const loaded = useLoaded(() => inflated(lanes), []);
  const ready = typeof lanes === "string" ? loaded.value : lanes;
  return ready ? <Diagram {...ready} /> : <Pending of={loaded} />;
}

function Diagram({ lifelines, arrows: all }: Lanes) {
  const { route, selected } = useShown();
  const hidden = route.hide?.split(" ") ?? [];
  const kinds = useMemo(() => [...new Set(all.map((arrow) => arrow.kind))], [all]);
  const arrows = useMemo(() => all.filter((a) => !hidden.includes(a.kind)), [all, route.hide]);
  const busy = useMemo(() => activities(arrows), [arrows]);
  const [cursor, setCursor] = useState({ place: -1, isScrubbed: false });
  const active = Math.min(cursor.place, arrows.length - 1);
  const { ref, width, first, last, places } = useRows(arrows.length, ROW, HEAD, active);
  const pitch = Math.max((width - GUTTER) / lifelines.length, NARROWEST);
  const x = (lifeline: number) => GUTTER + (lifeline + 0.5) * pitch;
  const right = GUTTER + lifelines.length * pitch;

  function moveTo(place: number, isScrubbed = false) {
    setCursor({ place, isScrubbed });
    go({ span: arrows[place]?.span_id });
  }
  useLayoutEffect(() => {
    if (arrows[active]?.span_id === selected.id) return;
    setCursor({ place: arrows.findIndex((a) => a.span_id === selected.id), isScrubbed: false });
  }, [selected.id, route.hide]);
  useKeys((key) => {
    const next = moved(key, active, arrows.length);
    if (next !== undefined) moveTo(next);
    return next !== undefined;
  });
  function toggle(kind: string) {
    const next = hidden.includes(kind) ? hidden.filter((each) => each !== kind) : [...hidden, kind];
    go({ hide: next.join(" ") });
  }

  return (
    <>
      <fieldset class="toolbar filters" aria-label="Kinds of arrow">
        {kinds.map((kind) => (
          <button
            key={kind}
            type="button"
            data-kind={kind}
            aria-pressed={!hidden.includes(kind)}
            onClick={() => toggle(kind)}
          >
            {kind}
          </button>
        ))}
      </fieldset>
      <div
        class="scroller lanes"
        ref={ref}
        role="listbox"
        tabIndex={0}
        aria-label="Who said what to whom"
        aria-activedescendant={active < 0 ? undefined : `arrow-${active}`}
      >
        <div class="heading" aria-hidden="true" style={{ width: `${right}px` }}>
          {lifelines.map(({ kind, name }, place) => (
            <span
              key={place}
              class="lifeline"
              title={name}
              style={{ left: `${x(place)}px`, maxWidth: `${pitch - 8}px` }}
            >
              <KindIcon of={kind} />
              <bdi>{name}</bdi>
            </span>
          ))}
        </div>
        <div class="rows" style={{ width: `${right}px`, height: `${arrows.length * ROW + 8}px` }}>
          {lifelines.map((_, place) => (
            <span key={place} class="thread" style={{ left: `${x(place)}px` }} />
          ))}
          {busy
            .filter(({ from, to }) => from < last && to >= first)
            .map(({ lifeline, kind, from, to }) => (
              <span
                key={from}
                class="activity"
                data-kind={kind}
                style={{
                  left: `${x(lifeline)}px`,
                  top: `${from * ROW}px`,
                  height: `${(to - from) * ROW}px`,
                }}
              />
            ))}
          {places.map((place) => (
            <ArrowRow
              key={place}
              arrow={arrows[place] as Arrow}
              {...{ lifelines, place, x, right, total: arrows.length, isActive: place === active }}
              isAhead={cursor.isScrubbed && place > active}
              choose={() => moveTo(place)}
            />
          ))}
        </div>
      </div>
      <Scrubber arrows={arrows} place={active} moveTo={(place) => moveTo(place, true)} />
    </>
  );
}

interface ArrowProps {
  arrow: Arrow;
  lifelines: Lifeline[];
  place: number;
  total: number;
  right: number;
  isActive: boolean;
  isAhead: boolean;
  x(lifeline: number): number;
  choose(): void;
}

function ArrowRow(props: ArrowProps) {
  const { arrow, lifelines, place, total, right, isActive, isAhead, x, choose } = props;
  const { search } = useShown();
  const match = search?.markOf(arrow.span_id);
  // An arrow's own words, such as "Reply", are not searched.
  const shown = (text?: string) => (match ? <Found text={text} /> : text);
  const [source, target] = [arrow.source, arrow.target].map((n) => lifelines[n]);
  const left = x(Math.min(arrow.source, arrow.target));
  const length = Math.abs(x(arrow.target) - x(arrow.source));
  const room = Math.min(Math.max(length - 20, LABEL_ROOM), right - left - 14);
  const words = { left: `${left + 10}px`, maxWidth: `${room}px` };
  const heading = arrow.target > arrow.source ? "right" : length ? "left" : "self";
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: the list takes the keys for all its rows
    <div
      id={`arrow-${place}`}
      class={isAhead ? "arrow ahead" : "arrow"}
      role="option"
      tabIndex={-1}
      aria-selected={isActive}
      aria-posinset={place + 1}
      aria-setsize={total}
      data-kind={arrow.kind}
      data-match={match}
      style={{ top: `${place * ROW}px` }}
      onClick={choose}
      onFocus={(event) =>
        event.currentTarget.closest<HTMLElement>(".lanes")?.focus({ preventScroll: true })
      }
    >
      <span class="at">{offset(arrow.at_ms)}</span>
      <span class="unseen">{length ? `${source?.name} to ${target?.name}` : source?.name}</span>
      <span class="said" style={words}>
        <bdi>{shown(arrow.label)}</bdi> {shown(arrow.detail)}
      </span>
      <span
        class={`shaft ${heading}${arrow.returns ? " returns" : ""}`}
        style={{ left: `${left}px`, width: `${length}px` }}
      />
      <span class="under" style={words}>
        {[!arrow.returns && arrow.node && `in ${arrow.node}`, arrow.metrics]
          .filter(Boolean)
          .join(" · ")}
      </span>
    </div>
  );
}
