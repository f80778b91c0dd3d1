import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** More than the styles ever show of a text that is not opened. */
const FIRST_PART = 4000;

interface Props {
  text: string;
  /** Draws the part of the text that is shown. */
  children(part: string): ComponentChildren;
}

/** The first lines of a text, and a button if there are more. The styles set `--lines`. */
export function Clamped({ text, children }: Props) {
  const ref = useRef<HTMLDivElement>(null);
  const [isOpen, setOpen] = useState(false);
  const [overflows, setOverflows] = useState(false);
  useLayoutEffect(() => {
    const element = ref.current as HTMLDivElement;
    const measure = () => setOverflows(element.scrollHeight > element.clientHeight);
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, [text]);
  return (
    <div class="clamped" data-open={isOpen}>
      <div ref={ref}>{children(isOpen ? text : text.slice(0, FIRST_PART))}</div>
      {(isOpen || overflows || text.length > FIRST_PART) && (
        <button type="button" class="quiet" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          {isOpen ? "Show less" : "Show all"}
        </button>
      )}
    </div>
  );
}
