import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

interface Props {
  name: string;
  /** What the button says, if not the name. */
  text?: string;
  isSet?: boolean;
  onClear?(): void;
  children(close: () => void): ComponentChildren;
}

/** A filter's button, and the panel that it opens. */
export function Menu({ name, text, isSet, onClear, children }: Props) {
  const [isOpen, setOpen] = useState(false);
  const ref = useRef<HTMLFieldSetElement>(null);
  const stops = () => [...(ref.current?.querySelectorAll<HTMLElement>(".panel :enabled") ?? [])];
  function close() {
    setOpen(false);
    ref.current?.querySelector("button")?.focus();
  }
  useLayoutEffect(() => {
    if (!isOpen) return;
    const panel = ref.current?.querySelector(".panel") as HTMLElement;
    const beyond = panel.getBoundingClientRect().right + 12 - innerWidth;
    panel.style.left = `${Math.min(-beyond, 0)}px`;
    stops()[0]?.focus();
    const watching = new AbortController();
    const leave = (event: Event) => ref.current?.contains(event.target as Node) || setOpen(false);
    for (const type of ["pointerdown", "focusin"]) addEventListener(type, leave, watching);
    return () => watching.abort();
  }, [isOpen]);
  function onKeyDown(event: KeyboardEvent) {
    const step = Number(event.key === "ArrowDown") - Number(event.key === "ArrowUp");
    if (event.key === "Escape") close();
    if (!step || (event.target as Element).matches(".range input")) return;
    event.preventDefault();
    stops()[stops().indexOf(event.target as HTMLElement) + step]?.focus();
  }
  return (
    <fieldset ref={ref} class="pill" aria-label={name} data-set={isSet} onKeyDown={onKeyDown}>
      <button type="button" aria-expanded={isOpen} title={text} onClick={() => setOpen(!isOpen)}>
        {text ?? name}
      </button>
      {isSet && onClear && <Remove what={text ?? name} onClick={onClear} />}
      {isOpen && <div class="panel">{children(close)}</div>}
    </fieldset>
  );
}

export function Remove({ what, onClick }: { what: string; onClick(): void }) {
  return (
    <button type="button" class="remove" aria-label={`Remove ${what}`} onClick={onClick}>
      ✕
    </button>
  );
}
