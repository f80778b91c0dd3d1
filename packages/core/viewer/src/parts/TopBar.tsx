import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { switchTheme } from "./theme";

interface Props {
  /** Names the screen in the browser's tab and history. */
  title?: string;
  children: ComponentChildren;
}

/** Leads the keyboard past a long list. The styles offer it only where its target is. */
function Skip(props: { to: string; focuses: string; children: string }) {
  const skip = () => document.querySelector<HTMLElement>(props.focuses)?.focus();
  return (
    <button type="button" class="skip" data-to={props.to} onClick={skip}>
      {props.children}
    </button>
  );
}

export function TopBar({ title, children }: Props) {
  useLayoutEffect(() => {
    document.title = title ? `${title} · Spanloom` : "Spanloom";
  }, [title]);
  return (
    <header class="top">
      <Skip to="inspector" focuses=".inspector, [data-open=false] button">
        Skip to the inspector
      </Skip>
      <Skip to="paging" focuses=".paging a:last-of-type">
        Skip to the list's pages
      </Skip>
      <svg class="logo" viewBox="0 0 20 20" role="img" aria-label="Spanloom">
        <path d="M3 4h14M6 10h7M10 16h7" />
      </svg>
      {children}
      <button
        type="button"
        class="quiet theme"
        aria-label="Switch between light and dark"
        onClick={switchTheme}
      >
        ◐
      </button>
    </header>
  );
}
