import type { ComponentChildren } from "preact";
import { address, go, type Route } from "../route";

interface Props {
  to: Route;
  /** The state to start from. By default, the present one. */
  from?: Route;
  class?: string;
  isCurrent?: boolean;
  children: ComponentChildren;
}

export function follow(event: MouseEvent, to: Route, from?: Route): void {
  if (event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  go(to, "push", from);
}

export function Link({ to, from, isCurrent, ...rest }: Props) {
  return (
    <a
      href={address(to, from)}
      aria-current={isCurrent ? "page" : undefined}
      onClick={(event) => follow(event, to, from)}
      {...rest}
    />
  );
}
