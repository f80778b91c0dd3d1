import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { switchTheme } from "./theme";

interface Props {
  /** Names the screen in the browser's tab and history. */
  title?: string;
  children: ComponentChildren;
}

export function TopBar({ title, children }: Props) {
  useLayoutEffect(() => {
    document.title = title ? `${title} · Spanloom` : "Spanloom";
  }, [title]);
  return (
    <header class="top">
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
